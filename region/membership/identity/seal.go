package identity

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/sha256"
	"errors"
	"slices"
)

// A sealed value is one byte of format, and then HPKE (RFC 9180) with X25519, HKDF-SHA256
// and AES-256-GCM. From format 2 on, the ID of the key comes between the two.
const (
	sealFormat = 2
	// originalSeal is still written for the original key, since release 33eca20 reads no other.
	originalSeal = 1

	sealIDLength = 8
)

var sealKEM = hpke.DHKEM(ecdh.X25519())

var (
	// ErrOldCredentials is what a process says when it lacks a key that it needs.
	ErrOldCredentials = errors.New(
		"its credentials have no keys for secrets; issue them again with `skerry credentials issue`")

	errOtherSealKey = errors.New("it is sealed for a key that this process lacks; if that lasts, set the value again")
)

// sealHeader is how the values for a key of format 2 start.
func sealHeader(key hpke.PublicKey) []byte {
	sum := sha256.Sum256(key.Bytes())
	return append([]byte{sealFormat}, sum[:sealIDLength]...)
}

// A sealTarget is a key that values are sealed for.
type sealTarget struct {
	key    hpke.PublicKey
	header []byte
}

func (t sealTarget) seal(use string, value []byte) ([]byte, error) {
	if t.key == nil {
		return nil, ErrOldCredentials
	}
	sealed, err := hpke.Seal(t.key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(use), value)
	return slices.Concat(t.header, sealed), err
}

// Seal encrypts a tenant's value for one use. Gateways can seal, and only schedulers can open.
func (k *Keys) Seal(use, value string) ([]byte, error) {
	return k.get().sealTo.seal(use, []byte(value))
}

// IsSealedForCurrentKey is false for a value from before a rotation.
func (k *Keys) IsSealedForCurrentKey(sealed []byte) bool {
	return bytes.HasPrefix(sealed, k.get().sealTo.header)
}

// Unseal undoes Seal for the same use, or on a node, SealForNode.
func (k *Keys) Unseal(use string, sealed []byte) (string, error) {
	if len(sealed) == 0 || sealed[0] > sealFormat {
		return "", errors.New("it was sealed by a later release")
	}
	openers := k.get().openers
	if sealed[0] != originalSeal {
		cut := min(len(sealed), 1+sealIDLength)
		return open(openers[string(sealed[:cut])], use, sealed[cut:])
	}
	if value, err := open(k.get().originalOpener, use, sealed[1:]); err == nil {
		return value, nil
	}
	for _, key := range openers { // after a restore, the original may be any of them
		if value, err := open(key, use, sealed[1:]); err == nil {
			return value, nil
		}
	}
	return "", errOtherSealKey
}

func open(key hpke.PrivateKey, use string, sealed []byte) (string, error) {
	if key == nil {
		return "", errOtherSealKey
	}
	value, err := hpke.Open(key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(use), sealed)
	return string(value), err
}

// SealKeyCount returns how many keys this process can unseal with. A caller can retry when it changes.
func (k *Keys) SealKeyCount() int { return len(k.get().openers) }

// Reseal returns the same value, sealed for the current key.
func (k *Keys) Reseal(use string, sealed []byte) ([]byte, error) {
	value, err := k.Unseal(use, sealed)
	if err != nil {
		return nil, err
	}
	return k.Seal(use, value)
}

// SealForNode returns the same value, which only the node with that NodeSealKey can open.
func (k *Keys) SealForNode(nodeKey []byte, use string, sealed []byte) ([]byte, error) {
	key, err := sealKEM.NewPublicKey(nodeKey)
	if err != nil {
		return nil, err
	}
	value, err := k.Unseal(use, sealed)
	if err != nil {
		return nil, err
	}
	return sealTarget{key, sealHeader(key)}.seal(use, []byte(value))
}
