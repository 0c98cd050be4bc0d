package inject

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/region/membership/identity"
)

const (
	maxCertificates     = 1024
	certificateLifetime = 7 * 24 * time.Hour
)

// Certificates are what a node shows to guests, in place of the hosts that rules name.
type Certificates struct {
	issuer *tls.Certificate
	byName *lru.Cache[string, *tls.Certificate]
}

// NewCertificates takes a nil issuer, and then makes none.
func NewCertificates(issuer *tls.Certificate) *Certificates {
	byName, _ := lru.New[string, *tls.Certificate](maxCertificates) // fails only for a size below one
	return &Certificates{issuer, byName}
}

// For returns a certificate with at least half its life left.
func (c *Certificates) For(name string) (*tls.Certificate, error) {
	if cached, ok := c.byName.Get(name); ok && time.Until(cached.Leaf.NotAfter) > certificateLifetime/2 {
		return cached, nil
	}
	if c.issuer == nil {
		return nil, identity.ErrOldCredentials
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Skerry sandbox egress"}}, DNSNames: []string{name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(certificateLifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, c.issuer.Leaf, key.Public(), c.issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	certificate := &tls.Certificate{Certificate: [][]byte{der, c.issuer.Leaf.Raw}, PrivateKey: key}
	if certificate.Leaf, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	c.byName.Add(name, certificate)
	return certificate, nil
}
