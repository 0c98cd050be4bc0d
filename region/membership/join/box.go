package join

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
)

// These are the purposes for which keys are derived from the admin key and from a token's secret.
const (
	forVault   = "skerry vault v1"
	forSecrets = "skerry token secrets v1"
	forProof   = "skerry token proof v1"
)

func derive(secret []byte, purpose string) ([]byte, error) {
	return hkdf.Key(sha256.New, secret, nil, purpose, sha256.Size)
}

func newBox(secret []byte, purpose string) (cipher.AEAD, error) {
	key, err := derive(secret, purpose)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func seal(secret []byte, purpose string, m proto.Message) ([]byte, error) {
	box, err := newBox(secret, purpose)
	if err != nil {
		return nil, err
	}
	data, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	return box.Seal(nil, nil, data, nil), nil
}

func unseal(secret []byte, purpose string, sealed []byte, m proto.Message) error {
	box, err := newBox(secret, purpose)
	if err != nil {
		return err
	}
	data, err := box.Open(nil, nil, sealed, nil)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}

// ErrWrongKey means that a vault was not sealed under the key that was given.
var ErrWrongKey = errors.New("that is not this deployment's admin key")

// OpenVault returns the secrets that roles share. Success also proves that the admin key is right.
func OpenVault(registry *joinpb.Registry, adminKey string) (identity.Vault, error) {
	vault := &joinpb.Files{}
	if unseal([]byte(adminKey), forVault, registry.GetVault(), vault) != nil {
		return nil, ErrWrongKey
	}
	return vault.Files, nil
}

// RestoreAuthority gives a host the authority that a registry holds.
func (h Host) RestoreAuthority(registry *joinpb.Registry, adminKey string) (*identity.Authority, error) {
	vault, err := OpenVault(registry, adminKey)
	if err != nil {
		return nil, err
	}
	return identity.RestoreAuthority(h.AuthorityDir(), registry.Signer, vault)
}
