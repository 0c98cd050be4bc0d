// Package certstest makes certificates for tests of the public endpoint.
package certstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// A CA is a private authority.
type CA struct {
	// File has its certificate, and so does Roots.
	File  string
	Roots *x509.CertPool

	t    testing.TB
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// A Leaf is a server's certificate, with its chain and key also in two files.
type Leaf struct {
	tls.Certificate
	CertFile, KeyFile string
}

// NewCA returns one whose files last as long as the test.
func NewCA(t testing.TB) *CA {
	ca := &CA{t: t, Roots: x509.NewCertPool()}
	ca.cert, ca.key = ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "A test's authority"}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
	ca.Roots.AddCert(ca.cert)
	ca.File = ca.write("CERTIFICATE", ca.cert.Raw)
	return ca
}

// Issue makes a certificate for names or addresses, which is valid for a time from now.
func (ca *CA) Issue(life time.Duration, names ...string) Leaf {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, NotAfter: time.Now().Add(life),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	cert, key := ca.sign(template)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	ca.check(err)
	return Leaf{
		Certificate: tls.Certificate{Certificate: [][]byte{cert.Raw, ca.cert.Raw}, PrivateKey: key, Leaf: cert},
		CertFile:    ca.write("CERTIFICATE", cert.Raw, ca.cert.Raw), KeyFile: ca.write("PRIVATE KEY", keyDER),
	}
}

func (ca *CA) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.check(err)
	parent := ca.cert
	signer := ca.key
	if parent == nil {
		parent = template
		signer = key
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	ca.check(err)
	cert, err := x509.ParseCertificate(der)
	ca.check(err)
	return cert, key
}

func (ca *CA) write(kind string, blocks ...[]byte) (path string) {
	var text []byte
	for _, der := range blocks {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
	}
	path = filepath.Join(ca.t.TempDir(), "file.pem")
	ca.check(os.WriteFile(path, text, 0o600))
	return path
}

func (ca *CA) check(err error) {
	if err != nil {
		ca.t.Fatal(err)
	}
}
