package identity

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"time"
)

const (
	// handLifetime is long, since nothing renews a certificate that is issued by hand.
	handLifetime = 5 * 365 * 24 * time.Hour

	authorityKeyFile = "authority.pem"
)

// An Authority issues the credentials of one deployment.
type Authority struct {
	*Signer
	// SignerPEM and Vault are all that its directory holds.
	SignerPEM []byte
	Vault     Vault
}

// A Vault holds the secrets that roles share, and the authority's certificate without its key.
type Vault Files

// OpenAuthority opens the authority in dir, and first makes whatever it lacks.
func OpenAuthority(dir string) (*Authority, error) {
	files, err := readFiles(dir)
	if err != nil {
		return nil, err
	}
	made := Files{}
	for name, create := range map[string]func() ([]byte, error){
		authorityKeyFile:  func() ([]byte, error) { return newRoot("Skerry", 0) },
		egressRootKeyFile: func() ([]byte, error) { return newRoot("Skerry sandbox egress", 1) },
		workloadKeyFile:   newWorkloadKey,
		tokenKeyFile:      newSecret,
		adminKeyFile:      newSecret,
		sealKeyFile:       newSecret,
	} {
		if files[name] == nil {
			if made[name], err = create(); err != nil {
				return nil, err
			}
		}
	}
	if len(made) > 0 {
		if err := made.Write(dir); err != nil {
			return nil, err
		}
	}
	maps.Copy(files, made)
	a := &Authority{SignerPEM: files[authorityKeyFile], Vault: Vault(files)}
	if a.Signer, err = ParseSigner(a.SignerPEM); err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", authorityKeyFile, dir, err)
	}
	delete(files, authorityKeyFile)
	files[authorityFile] = encodePEM("CERTIFICATE", a.pair.Leaf.Raw)
	return a, nil
}

// RestoreAuthority writes the parts of an authority to dir, and opens it.
func RestoreAuthority(dir string, signerPEM []byte, vault Vault) (*Authority, error) {
	files := Files{authorityKeyFile: signerPEM}
	maps.Copy(files, vault)
	if err := files.Write(dir); err != nil {
		return nil, err
	}
	return OpenAuthority(dir)
}

func newSecret() ([]byte, error) {
	secret := make([]byte, secretLength)
	rand.Read(secret)
	return encodePEM(secretBlock, secret), nil
}

// For returns the secrets of a role. A gateway gets only a hash of the admin key.
func (v Vault) For(role Role, region string) (Files, error) {
	files := Files{authorityFile: v[authorityFile]}
	admin, err := Files(v).secret(adminKeyFile)
	if err != nil {
		return nil, err
	}
	switch savedKey := v[region+"."+gossipKeyFile]; {
	case role == Gateway:
		files[tokenKeyFile] = v[tokenKeyFile]
		files[adminHashFile] = encodePEM(secretBlock, hashAdminKey(adminKey(admin)))
	case savedKey != nil:
		files[gossipKeyFile] = savedKey
	default:
		// The key is derived, so that a new region changes nothing in the vault.
		key, err := hkdf.Key(sha256.New, admin, nil, "gossip/"+region, secretLength)
		if err != nil {
			return nil, err
		}
		files[gossipKeyFile] = encodePEM(secretBlock, key)
	}
	return files, v.addWorkloadKeys(role, files)
}

// NewCredentialFiles returns all the files of a new credentials directory for id.
func (a *Authority) NewCredentialFiles(id ID, lifetime time.Duration) (Files, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	certificate, err := a.Sign(id, key.Public(), lifetime)
	if err != nil {
		return nil, err
	}
	files, err := a.Vault.For(id.Role, id.Region)
	if err != nil {
		return nil, err
	}
	return files, files.AddCertificate(certificate, key)
}

// Issue writes credentials for id to dir, for a deployment that is put together by hand.
func (a *Authority) Issue(id ID, dir string) error {
	files, err := a.NewCredentialFiles(id, handLifetime)
	if err != nil {
		return err
	}
	if id.Role == Gateway {
		files[adminKeyFile] = a.Vault[adminKeyFile]
	}
	return files.Write(dir)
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
	secret, err := Files(a.Vault).secret(adminKeyFile)
	return adminKey(secret), err
}

func adminKey(secret []byte) string { return "skerry_admin_" + hex.EncodeToString(secret) }

func hashAdminKey(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:]
}
