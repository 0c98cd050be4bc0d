package identity

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"

	"skerry.dev/skerry/proto/keyringpb"
)

const markLength = 16

func randomBytes(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

// NewGeneration makes a set of keys.
func NewGeneration(number uint32) (*keyringpb.Generation, error) {
	g := &keyringpb.Generation{
		Number: number, Mark: randomBytes(markLength),
		SealKey: randomBytes(secretLength), TokenKey: randomBytes(secretLength), GossipKey: randomBytes(secretLength),
	}
	opener, err := sealKEM.DeriveKeyPair(g.SealKey)
	if err != nil {
		return nil, err
	}
	signer, err := rsa.GenerateKey(rand.Reader, workloadKeyBits)
	if err != nil {
		return nil, err
	}
	g.SealPublicKey = opener.PublicKey().Bytes()
	g.SigningKey = x509.MarshalPKCS1PrivateKey(signer)
	g.SigningPublicKey = x509.MarshalPKCS1PublicKey(&signer.PublicKey)
	return g, nil
}

// CheckOriginalKeys keeps out of the keyring what its members could not read.
func CheckOriginalKeys(keys *keyringpb.OriginalKeys) error {
	if len(keys.GetSealKey()) != secretLength {
		return errors.New("the sealing key has the wrong length")
	}
	if _, err := x509.ParsePKCS1PrivateKey(keys.SigningKey); err != nil {
		return fmt.Errorf("the signing key: %w", err)
	}
	return nil
}

// ViewOf returns what a gateway or a scheduler may have of the whole keyring, or nil for nil.
// It names each field that it gives, so that a new one starts out hidden.
func ViewOf(whole *keyringpb.Keyring, member ID, isReserved bool) *keyringpb.Keyring {
	if whole == nil {
		return nil
	}
	view := outline(whole)
	for i, g := range whole.Generations {
		shown := view.Generations[i]
		switch member.Role {
		case Gateway:
			shown.SealPublicKey = g.SealPublicKey
			shown.SigningPublicKey = g.SigningPublicKey
			shown.TokenKey = g.TokenKey
		case Scheduler:
			shown.SealKey = g.SealKey
			shown.SealPublicKey = g.SealPublicKey
			shown.GossipKey = regionKey(g.GossipKey, member.Region)
			if !isReserved {
				shown.SigningKey = g.SigningKey
			}
		}
	}
	if member.Role == Scheduler {
		view.FormerSealKeys = whole.FormerSealKeys
	}
	return view
}

// NodeViewOf returns what a node may have of its scheduler's view: the region's gossip keys.
func NodeViewOf(scheduler *keyringpb.Keyring) *keyringpb.Keyring {
	view := outline(scheduler)
	for i, g := range scheduler.Generations {
		view.Generations[i].GossipKey = g.GossipKey
	}
	return view
}

// outline returns a keyring without its keys.
func outline(ring *keyringpb.Keyring) *keyringpb.Keyring {
	view := &keyringpb.Keyring{Format: ring.Format, Version: ring.Version, HasVaultKeys: ring.HasVaultKeys}
	for _, g := range ring.Generations {
		view.Generations = append(view.Generations, &keyringpb.Generation{
			Number: g.Number, Used: g.Used, RetiredUnixMs: g.RetiredUnixMs, Revoked: g.Revoked, Mark: g.Mark,
		})
	}
	return view
}

func regionKey(whole []byte, region string) []byte {
	if len(whole) == 0 {
		return nil
	}
	key, _ := hkdf.Key(sha256.New, whole, nil, "gossip/"+region, secretLength) // fails only for a key that is too long
	return key
}
