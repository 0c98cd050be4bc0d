// Package identity says who a process is. Each has a certificate from the
// deployment's authority that names its role, region and name, and every
// connection between processes checks those on both sides.
package identity

import (
	"crypto/hpke"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"skerry.dev/skerry/proto/ids"
)

// A Role is what a process may do.
type Role string

// The roles.
const (
	Gateway   Role = "gateway"
	Scheduler Role = "scheduler"
	Node      Role = "node"
)

// An ID names a process. As a pattern, an empty field matches anything.
type ID struct {
	Role   Role
	Region string // empty for a gateway
	Name   string
}

// Check returns an error unless id can name a process.
func (id ID) Check() error {
	switch {
	case id.Role == Gateway && id.Region != "":
		return errors.New("a gateway belongs to no region")
	case id.Role == Gateway:
		return ids.CheckName(string(id.Role), id.Name)
	case id.Role == Scheduler, id.Role == Node:
		return errors.Join(ids.CheckName(string(id.Role), id.Name), ids.CheckRegion(id.Region))
	default:
		return fmt.Errorf("the role must be gateway, scheduler or node, not %.80q", id.Role)
	}
}

// Matches reports whether id fits the pattern.
func (id ID) Matches(pattern ID) bool {
	return (pattern.Role == "" || pattern.Role == id.Role) &&
		(pattern.Region == "" || pattern.Region == id.Region) &&
		(pattern.Name == "" || pattern.Name == id.Name)
}

// uri is the form in a certificate: skerry://ROLE/REGION/NAME.
func (id ID) uri() *url.URL {
	return &url.URL{Scheme: "skerry", Host: string(id.Role), Path: "/" + id.Region + "/" + id.Name}
}

func (id ID) String() string { return id.uri().String() }

func idOf(cert *x509.Certificate) (ID, error) {
	for _, uri := range cert.URIs {
		if parts := strings.Split(uri.Path, "/"); uri.Scheme == "skerry" && len(parts) == 3 && parts[2] != "" {
			return ID{Role(uri.Host), parts[1], parts[2]}, nil
		}
	}
	return ID{}, errors.New("the certificate names no Skerry role")
}

// Peer returns who is at the other end of a connection that used one of our
// TLS configurations.
func Peer(state *tls.ConnectionState) (ID, error) {
	if state == nil || len(state.PeerCertificates) == 0 {
		return ID{}, errors.New("the peer sent no certificate")
	}
	return idOf(state.PeerCertificates[0])
}

// Files in a credentials directory.
const (
	authorityFile   = "ca.pem"
	certificateFile = "identity.pem" // with its private key, so that both change at once
	gossipKeyFile   = "gossip.key"
	tokenKeyFile    = "token.key"
	adminKeyFile    = "admin.key"
)

// Dir is where a process keeps its credentials, given its own directory.
func Dir(processDir string) string { return filepath.Join(processDir, "credentials") }

// Credentials are one process's certificate, and the secrets of its role.
type Credentials struct {
	ID
	GossipKey []byte // schedulers and nodes: encrypts their region's gossip
	TokenKey  []byte // gateways: derives each sandbox's tokens
	AdminKey  string // gateways: what operators present

	// These are nil in credentials that were issued without them.
	WorkloadKey  *jose.JSONWebKey // of identity tokens: private for nodes, public for gateways
	EgressIssuer *tls.Certificate // nodes: signs the certificates of the hosts that rules name
	EgressRoot   []byte           // nodes: its root, as PEM
	sealTo       hpke.PublicKey
	unsealWith   hpke.PrivateKey

	certificate tls.Certificate
	roots       *x509.CertPool
}

// IsAdminKey reports whether a gateway has been shown the operator's key.
func (c *Credentials) IsAdminKey(key string) bool {
	return c.AdminKey != "" && subtle.ConstantTimeCompare([]byte(key), []byte(c.AdminKey)) == 1
}

// Load reads the credentials that Authority.Issue wrote to dir, which must be
// for the given role.
func Load(dir string, role Role) (*Credentials, error) {
	c, err := load(dir)
	if err != nil {
		return nil, fmt.Errorf("loading credentials from %s: %w", dir, err)
	}
	if c.Role != role {
		return nil, fmt.Errorf("the credentials in %s are a %s's, not a %s's", dir, c.Role, role)
	}
	return c, nil
}

func load(dir string) (*Credentials, error) {
	c := &Credentials{roots: x509.NewCertPool()}
	authority, err := os.ReadFile(filepath.Join(dir, authorityFile))
	if err != nil {
		return nil, err
	}
	if !c.roots.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("%s holds no certificate", authorityFile)
	}
	path := filepath.Join(dir, certificateFile)
	if c.certificate, err = tls.LoadX509KeyPair(path, path); err != nil {
		return nil, err
	}
	if c.ID, err = c.verify(c.certificate.Leaf); err != nil {
		return nil, err
	}
	if err := c.loadWorkloadKeys(dir); err != nil {
		return nil, err
	}
	if c.Role != Gateway {
		c.GossipKey, err = readSecret(filepath.Join(dir, gossipKeyFile))
		return c, err
	}
	if c.TokenKey, err = readSecret(filepath.Join(dir, tokenKeyFile)); err != nil {
		return nil, err
	}
	admin, err := readSecret(filepath.Join(dir, adminKeyFile))
	c.AdminKey = adminKey(admin)
	return c, err
}

func (c *Credentials) verify(cert *x509.Certificate) (ID, error) {
	options := x509.VerifyOptions{Roots: c.roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	if _, err := cert.Verify(options); err != nil {
		return ID{}, err
	}
	return idOf(cert)
}

// TLS returns a configuration, for either end of a connection, that accepts
// only peers that match one of the patterns.
func (c *Credentials) TLS(patterns ...ID) *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{c.certificate},
		// Peers are known by role and name, not by host name, so both ends turn
		// the usual checks off and make their own.
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return errors.New("the peer sent no certificate")
			}
			peer, err := c.verify(state.PeerCertificates[0])
			if err != nil {
				return err
			}
			for _, pattern := range patterns {
				if peer.Matches(pattern) {
					return nil
				}
			}
			return fmt.Errorf("%s is not welcome on this connection", peer)
		},
	}
}
