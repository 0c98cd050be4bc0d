package identity

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

var errNoCertificate = errors.New("the peer sent no certificate")

// Peers are known by role and name, not by host name, so both ends turn the usual
// checks off and make their own.

// TLS returns a configuration, for either end of a connection, that accepts
// only peers that match one of the patterns, and have not been locked out.
func (c *Credentials) TLS(patterns ...ID) *tls.Config {
	return c.config(func(*x509.Certificate) time.Time { return time.Now() }, patterns)
}

// RenewalTLS returns a client's configuration that also accepts a scheduler whose certificate has
// expired, as all have if the deployment has been off for long. That is safe because a renewal has
// no secret in it, and carries its own proof.
func (c *Credentials) RenewalTLS() *tls.Config {
	return c.config(func(cert *x509.Certificate) time.Time { return cert.NotAfter }, []ID{{Role: Scheduler}})
}

// Identify returns whose a certificate of this deployment is, expired or not.
func (c *Credentials) Identify(certificate []byte) (ID, error) {
	cert, err := x509.ParseCertificate(certificate)
	if err != nil {
		return ID{}, err
	}
	return verify(cert, c.root, cert.NotAfter)
}

func (c *Credentials) config(validAt func(*x509.Certificate) time.Time, patterns []ID) *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS13,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.certificate.Load(), nil },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return c.certificate.Load(), nil
		},
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return errNoCertificate
			}
			cert := state.PeerCertificates[0]
			peer, err := verify(cert, c.root, validAt(cert))
			switch {
			case err != nil:
				return err
			case c.Lockout.Has(peer):
				return fmt.Errorf("%s has been removed from the deployment", peer)
			case !slices.ContainsFunc(patterns, peer.Matches):
				return fmt.Errorf("%s is not welcome on this connection", peer)
			}
			return nil
		},
	}
}

// Fingerprint identifies the deployment's authority.
func (c *Credentials) Fingerprint() []byte { return fingerprint(c.root) }

func fingerprint(root *x509.Certificate) []byte {
	sum := sha256.Sum256(root.Raw)
	return sum[:]
}

// OpenTLS returns a server's configuration for clients that have no certificate, and
// know only the Fingerprint.
func (c *Credentials) OpenTLS() *tls.Config {
	withRoot := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		chain := *c.certificate.Load()
		chain.Certificate = [][]byte{chain.Leaf.Raw, c.root.Raw}
		return &chain, nil
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: withRoot}
}

// ErrStranger means that a server is not of the deployment that was expected.
var ErrStranger = errors.New("it belongs to another deployment")

// PinnedTLS returns the configuration for a client of OpenTLS. It accepts only the schedulers of
// the authority with that fingerprint.
func PinnedTLS(authority []byte) *tls.Config {
	check := func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		if len(chain) != 2 || !bytes.Equal(fingerprint(chain[1]), authority) {
			return ErrStranger
		}
		peer, err := verify(chain[0], chain[1], time.Now())
		if err == nil && peer.Role != Scheduler {
			return fmt.Errorf("%s is not a scheduler", peer)
		}
		return err
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, VerifyConnection: check}
}
