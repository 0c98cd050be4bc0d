package identity

import (
	"crypto/ecdh"
	"crypto/hpke"
	"errors"
)

// sealFormat is the first byte of a sealed value. The rest is HPKE (RFC 9180) with
// X25519, HKDF-SHA256 and AES-256-GCM.
const sealFormat = 1

var sealKEM = hpke.DHKEM(ecdh.X25519())

// ErrOldCredentials is what a process says when it lacks a key that it needs.
var ErrOldCredentials = errors.New("its credentials have no keys for secrets; issue them again with `skerry credentials issue`")

// Seal encrypts a tenant's value for one use. Gateways can seal, and only nodes can open.
func (c *Credentials) Seal(use, value string) ([]byte, error) {
	if c.sealTo == nil {
		return nil, ErrOldCredentials
	}
	sealed, err := hpke.Seal(c.sealTo, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(use), []byte(value))
	return append([]byte{sealFormat}, sealed...), err
}

// Unseal undoes Seal, for the same use.
func (c *Credentials) Unseal(use string, sealed []byte) (string, error) {
	if c.unsealWith == nil {
		return "", ErrOldCredentials
	} else if len(sealed) == 0 || sealed[0] != sealFormat {
		return "", errors.New("it was sealed by a later release")
	}
	value, err := hpke.Open(c.unsealWith, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(use), sealed[1:])
	return string(value), err
}
