package identity

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"
)

// Files in a credentials directory.
const (
	authorityFile   = "ca.pem"
	certificateFile = "identity.pem" // with its private key
	gossipKeyFile   = "gossip.key"
	tokenKeyFile    = "token.key"
	adminKeyFile    = "admin.key"
	adminHashFile   = "admin.sha256"
)

// Dir is where a process keeps its credentials, given its own directory.
func Dir(processDir string) string { return filepath.Join(processDir, "credentials") }

// Credentials are one process's certificate, and the secrets of its role. They are
// safe for concurrent use.
type Credentials struct {
	ID
	// Keys are the deployment's keys, as far as this role may have them.
	Keys Keys
	// Lockout lists the members that this process's connections refuse.
	Lockout Lockout

	// These two are the original keys, which may have been replaced; see Keys.GossipKeys and Keys.TokenKeys.
	GossipKey []byte // schedulers and nodes
	TokenKey  []byte // gateways
	AdminKey  string // only gateways whose credentials were issued by hand; see IsAdminKey
	adminHash []byte

	// These are nil in credentials that were issued without them.
	EgressIssuer *tls.Certificate // nodes: signs the certificates of the hosts that rules name
	EgressRoot   []byte           // nodes: its root, as PEM

	minter      atomic.Pointer[Minter]
	dir         string
	certificate atomic.Pointer[tls.Certificate]
	root        *x509.Certificate
}

// Load reads the credentials in dir, which must be for the given role. Their
// certificate may have expired.
func Load(dir string, role Role) (*Credentials, error) {
	c := &Credentials{dir: dir}
	if err := c.load(); err != nil {
		return nil, fmt.Errorf("loading credentials from %s: %w", dir, err)
	}
	if c.Role != role {
		return nil, fmt.Errorf("the credentials in %s are a %s's, not a %s's", dir, c.Role, role)
	}
	return c, nil
}

func (c *Credentials) load() error {
	files, err := readFiles(c.dir)
	if err != nil {
		return err
	}
	if c.root, err = parseKey(files, authorityFile, x509.ParseCertificate); err != nil {
		return err
	}
	pair, err := files.pair(certificateFile)
	if err != nil {
		return err
	}
	if c.ID, err = verify(pair.Leaf, c.root, pair.Leaf.NotAfter); err != nil {
		return err
	}
	c.certificate.Store(pair)
	if err := c.loadSecrets(files); err != nil {
		return err
	}
	if err := c.loadEgressKeys(files); err != nil {
		return err
	}
	return c.Keys.load(c.dir, files, c.TokenKey, c.GossipKey)
}

func (c *Credentials) loadSecrets(files Files) (err error) {
	if c.Role != Gateway {
		c.GossipKey, err = files.secret(gossipKeyFile)
		return err
	}
	c.TokenKey, err = files.secret(tokenKeyFile)
	if err != nil {
		return err
	}
	if files[adminKeyFile] == nil {
		c.adminHash, err = files.secret(adminHashFile)
		return err
	}
	admin, err := files.secret(adminKeyFile)
	c.AdminKey = adminKey(admin)
	c.adminHash = hashAdminKey(c.AdminKey)
	return err
}

// IsAdminKey reports whether a gateway has been shown the operator's key.
func (c *Credentials) IsAdminKey(key string) bool {
	return subtle.ConstantTimeCompare(hashAdminKey(key), c.adminHash) == 1
}

// Certificate returns the present certificate, without its key.
func (c *Credentials) Certificate() []byte { return c.certificate.Load().Leaf.Raw }

// Expires returns when the present certificate expires.
func (c *Credentials) Expires() time.Time { return c.certificate.Load().Leaf.NotAfter }

// RenewalDue is a third of the way to Expires, which leaves time to repair whatever makes a renewal fail.
func (c *Credentials) RenewalDue() time.Time {
	issued := c.certificate.Load().Leaf.NotBefore.Add(backdating)
	return issued.Add(c.Expires().Sub(issued) / 3)
}

// A Renewal asks for a certificate for a new key, and is signed with the old key.
type Renewal struct{ Certificate, PublicKey, Signature []byte }

// Renew replaces the key and the certificate, on disk and for new connections. ask
// returns the new certificate.
func (c *Credentials) Renew(ask func(Renewal) ([]byte, error)) error {
	old := c.certificate.Load()
	oldKey, ok := old.PrivateKey.(*ecdsa.PrivateKey)
	if !ok {
		return errors.New("only an ECDSA key can be renewed")
	}
	key, err := NewKey()
	if err != nil {
		return err
	}
	r := Renewal{Certificate: old.Leaf.Raw}
	if r.PublicKey, err = x509.MarshalPKIXPublicKey(key.Public()); err != nil {
		return err
	}
	if r.Signature, err = ecdsa.SignASN1(rand.Reader, oldKey, renewalDigest(r.PublicKey)); err != nil {
		return err
	}
	certificate, err := ask(r)
	if err != nil {
		return err
	}
	files := Files{}
	if err := files.AddCertificate(certificate, key); err != nil {
		return err
	}
	pair, err := files.pair(certificateFile)
	if err != nil {
		return err
	}
	id, err := verify(pair.Leaf, c.root, time.Now())
	if err != nil {
		return fmt.Errorf("the new certificate is of no use; check this host's clock: %w", err)
	}
	if id != c.ID {
		return fmt.Errorf("the new certificate is for %s", id)
	}
	// It is used even if the disk is full: the one that is saved can be renewed again.
	c.certificate.Store(pair)
	return files.Write(c.dir)
}
