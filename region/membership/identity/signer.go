package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/url"
	"time"

	"skerry.dev/skerry/proto/ids"
)

const (
	authorityLifetime = 20 * 365 * 24 * time.Hour
	// backdating is for hosts whose clocks are behind.
	backdating = time.Hour
)

// A Signer is a root certificate with its key.
type Signer struct{ pair tls.Certificate }

// ParseSigner reads the text in Authority.SignerPEM.
func ParseSigner(text []byte) (*Signer, error) {
	pair, err := tls.X509KeyPair(text, text)
	return &Signer{pair}, err
}

// newRoot returns a new Signer, as PEM.
func newRoot(name string, intermediates int) ([]byte, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name + " " + ids.Random()}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLen: intermediates, MaxPathLenZero: intermediates == 0,
	}
	self := Signer{tls.Certificate{Leaf: template, PrivateKey: key}}
	certificate, err := self.sign(template, key.Public(), authorityLifetime)
	if err != nil {
		return nil, err
	}
	return encodePair(certificate, key)
}

func (s *Signer) sign(template *x509.Certificate, key crypto.PublicKey, lifetime time.Duration) ([]byte, error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-backdating), time.Now().Add(lifetime)
	return x509.CreateCertificate(rand.Reader, template, s.pair.Leaf, key, s.pair.PrivateKey)
}

// Sign returns a process's certificate.
func (s *Signer) Sign(id ID, key crypto.PublicKey, lifetime time.Duration) ([]byte, error) {
	if err := id.Check(); err != nil {
		return nil, err
	}
	return s.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: id.Name},
		URIs:        []*url.URL{id.uri()},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}, key, lifetime)
}

// CheckRenewal returns whose a Renewal is, and when its certificate expires. That may
// have passed, since a host that has been off for long is still a member.
func (s *Signer) CheckRenewal(r Renewal) (id ID, expires time.Time, _ error) {
	cert, err := x509.ParseCertificate(r.Certificate)
	if err != nil {
		return id, expires, err
	}
	if id, err = verify(cert, s.pair.Leaf, cert.NotAfter); err != nil {
		return id, expires, err
	}
	key, ok := cert.PublicKey.(*ecdsa.PublicKey)
	if !ok || !ecdsa.VerifyASN1(key, renewalDigest(r.PublicKey), r.Signature) {
		return id, expires, errors.New("the request is not signed with its certificate's key")
	}
	return id, cert.NotAfter, nil
}

func renewalDigest(publicKey []byte) []byte {
	sum := sha256.Sum256(append([]byte("skerry renewal v1\x00"), publicKey...))
	return sum[:]
}

// verify returns who a certificate names, if root has signed it and it is valid at that time.
func verify(cert, root *x509.Certificate, at time.Time) (ID, error) {
	options := x509.VerifyOptions{
		Roots:       x509.NewCertPool(),
		CurrentTime: at,
		KeyUsages:   []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	options.Roots.AddCert(root)
	if _, err := cert.Verify(options); err != nil {
		return ID{}, err
	}
	return idOf(cert)
}
