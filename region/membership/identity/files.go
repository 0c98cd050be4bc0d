package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"skerry.dev/skerry/proto/stored"
)

const (
	secretLength = 32
	// secretBlock is the PEM type of a secret's file, and carries its format version.
	secretBlock = "SKERRY SECRET V1"
)

// Files are the contents of a credentials directory or of an authority's, by their names.
type Files map[string][]byte

// readFiles returns none if there is no such directory.
func readFiles(dir string) (Files, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	files := Files{}
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext == ".pem" || ext == ".key" || ext == ".pub" || ext == ".sha256" {
			if files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name())); err != nil {
				return nil, err
			}
		}
	}
	return files, nil
}

// Write adds the files to dir, where only its owner can read them.
func (f Files) Write(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, data := range f {
		if !filepath.IsLocal(name) || name != filepath.Base(name) {
			return fmt.Errorf("%.80q is not a plain file name", name)
		}
		if err := renameio.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return stored.Sync(dir)
}

func (f Files) secret(name string) ([]byte, error) {
	return parseFile(f, name, func(block *pem.Block) ([]byte, error) {
		if block.Type != secretBlock || len(block.Bytes) != secretLength {
			return nil, fmt.Errorf("it is not a %s of %d bytes; if a later release wrote it, run that",
				secretBlock, secretLength)
		}
		return block.Bytes, nil
	})
}

func (f Files) pair(name string) (*tls.Certificate, error) {
	return parseFile(f, name, func(*pem.Block) (*tls.Certificate, error) {
		pair, err := tls.X509KeyPair(f[name], f[name])
		return &pair, err
	})
}

func parseKey[Key any](f Files, name string, parse func([]byte) (Key, error)) (Key, error) {
	return parseFile(f, name, func(block *pem.Block) (Key, error) { return parse(block.Bytes) })
}

// parseFile gives os.ErrNotExist for a file that is missing.
func parseFile[T any](f Files, name string, parse func(*pem.Block) (T, error)) (value T, err error) {
	if f[name] == nil {
		return value, fmt.Errorf("%s: %w", name, os.ErrNotExist)
	}
	block, _ := pem.Decode(f[name])
	if block == nil {
		return value, fmt.Errorf("%s: it is not PEM", name)
	}
	value, err = parse(block)
	if err != nil {
		return value, fmt.Errorf("%s: %w", name, err)
	}
	return value, nil
}

func encodePEM(kind string, data []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data})
}

// NewKey makes a key for a certificate.
func NewKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// encodePair puts a certificate and its key in one file, so that both change at once.
func encodePair(certificate []byte, key *ecdsa.PrivateKey) ([]byte, error) {
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	return append(encodePEM("CERTIFICATE", certificate), encodePEM("PRIVATE KEY", keyDER)...), err
}

// AddCertificate adds a certificate and its key to the files that Vault.For has returned.
func (f Files) AddCertificate(certificate []byte, key *ecdsa.PrivateKey) (err error) {
	f[certificateFile], err = encodePair(certificate, key)
	return err
}
