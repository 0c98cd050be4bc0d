package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"skerry.dev/skerry/proto/ids"
)

const (
	authorityLifetime   = 20 * 365 * 24 * time.Hour
	certificateLifetime = 5 * 365 * 24 * time.Hour

	authorityKeyFile = "authority.pem"

	secretLength = 32
	// secretBlock is the PEM type of a secret's file, and carries its format version.
	secretBlock = "SKERRY SECRET V1"
)

// An Authority issues the credentials of one deployment.
type Authority struct {
	dir  string
	pair tls.Certificate
}

// OpenAuthority opens the authority in dir, and makes it first if need be.
func OpenAuthority(dir string) (*Authority, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	pair, err := openRoot(filepath.Join(dir, authorityKeyFile), "Skerry", 0)
	if err != nil {
		return nil, err
	}
	return &Authority{dir, pair}, nil
}

// openRoot reads a root certificate and its key, and makes them first if need be.
func openRoot(path, name string, intermediates int) (pair tls.Certificate, err error) {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		template := &x509.Certificate{
			Subject:               pkix.Name{CommonName: name + " " + ids.Random()},
			IsCA:                  true,
			BasicConstraintsValid: true,
			MaxPathLen:            intermediates,
			MaxPathLenZero:        intermediates == 0,
			KeyUsage:              x509.KeyUsageCertSign,
		}
		if err := writeCertificate(path, template, authorityLifetime, nil); err != nil {
			return pair, err
		}
	}
	if pair, err = tls.LoadX509KeyPair(path, path); err != nil {
		return pair, fmt.Errorf("reading %s: %w", path, err)
	}
	return pair, nil
}

// Issue writes fresh credentials for id to dir, where Load finds them.
func (a *Authority) Issue(id ID, dir string) error {
	if err := id.Check(); err != nil {
		return err
	}
	// From the name in dir to the name in the authority's own directory.
	secrets := map[string]string{tokenKeyFile: tokenKeyFile, adminKeyFile: adminKeyFile}
	if id.Role != Gateway {
		secrets = map[string]string{gossipKeyFile: id.Region + "." + gossipKeyFile}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, source := range secrets {
		secret, err := a.secret(source)
		if err != nil {
			return err
		}
		if err := writePEM(filepath.Join(dir, name), &pem.Block{Type: secretBlock, Bytes: secret}); err != nil {
			return err
		}
	}
	if err := a.issueWorkloadKeys(id, dir); err != nil {
		return err
	}
	if err := writePEM(filepath.Join(dir, authorityFile), &pem.Block{Type: "CERTIFICATE", Bytes: a.pair.Leaf.Raw}); err != nil {
		return err
	}
	return writeCertificate(filepath.Join(dir, certificateFile), &x509.Certificate{
		Subject:     pkix.Name{CommonName: id.Name},
		URIs:        []*url.URL{id.uri()},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}, certificateLifetime, &a.pair)
}

// Credentials issues credentials for id to dir, and loads them.
func (a *Authority) Credentials(id ID, dir string) (*Credentials, error) {
	if err := a.Issue(id, dir); err != nil {
		return nil, err
	}
	return Load(dir, id.Role)
}

// AdminKey returns the key that opens the gateways' admin routes.
func (a *Authority) AdminKey() (string, error) {
	secret, err := a.secret(adminKeyFile)
	return adminKey(secret), err
}

func adminKey(secret []byte) string { return "skerry_admin_" + hex.EncodeToString(secret) }

// secret returns one of the deployment's secrets, made on first use.
func (a *Authority) secret(name string) ([]byte, error) {
	path := filepath.Join(a.dir, name)
	secret, err := readSecret(path)
	if !errors.Is(err, os.ErrNotExist) {
		return secret, err
	}
	secret = make([]byte, secretLength)
	rand.Read(secret)
	return secret, writePEM(path, &pem.Block{Type: secretBlock, Bytes: secret})
}

func readSecret(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil || block.Type != secretBlock || len(block.Bytes) != secretLength {
		return nil, fmt.Errorf("%s is not a %s of %d bytes", path, secretBlock, secretLength)
	}
	return block.Bytes, nil
}

// writeCertificate makes a key, and writes it with a certificate that issuer
// has signed, or the key itself if issuer is nil.
func writeCertificate(path string, template *x509.Certificate, lifetime time.Duration, issuer *tls.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-time.Hour) // for hosts whose clocks are behind
	template.NotAfter = time.Now().Add(lifetime)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return writePEM(path, &pem.Block{Type: "CERTIFICATE", Bytes: certDER}, &pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}

func writePEM(path string, blocks ...*pem.Block) error {
	var text []byte
	for _, block := range blocks {
		text = append(text, pem.EncodeToMemory(block)...)
	}
	return renameio.WriteFile(path, text, 0o600)
}
