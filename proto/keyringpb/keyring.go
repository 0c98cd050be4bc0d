// Package keyringpb is the deployment's keys that can be replaced.
package keyringpb

import (
	"slices"
	"time"
)

const (
	// Format is the version of Keyring that this build writes.
	Format = 1

	// TokenLifetime is how long an identity token is valid.
	TokenLifetime = 10 * time.Minute
)

// OrOriginal returns the keyring. If that is nil or empty, it returns the keyring of a deployment
// that has only its original keys.
func (k *Keyring) OrOriginal() *Keyring {
	if len(k.GetGenerations()) == 0 {
		return &Keyring{Format: Format, Generations: []*Generation{{Used: true}}}
	}
	return k
}

// Current returns the generation that members act with.
func (k *Keyring) Current() *Generation {
	all := k.OrOriginal().Generations
	for _, g := range slices.Backward(all) {
		if g.Used {
			return g
		}
	}
	return all[0]
}

// Newest returns the last generation, which may not be in use yet.
func (k *Keyring) Newest() *Generation {
	all := k.OrOriginal().Generations
	return all[len(all)-1]
}

// SealKeys returns all of the keyring's private sealing keys.
func (k *Keyring) SealKeys() [][]byte {
	keys := slices.Clone(k.GetFormerSealKeys())
	for _, g := range k.GetGenerations() {
		if len(g.SealKey) > 0 {
			keys = append(keys, g.SealKey)
		}
	}
	return keys
}

// KeepSealKeys adds the sealing keys that it lacks, since values may still be sealed for them.
func (k *Keyring) KeepSealKeys(keys [][]byte) {
	for _, key := range keys {
		if !slices.ContainsFunc(k.SealKeys(), func(known []byte) bool { return slices.Equal(known, key) }) {
			k.FormerSealKeys = append(k.FormerSealKeys, key)
		}
	}
}

// IsRetired reports whether a later generation has replaced it.
func (g *Generation) IsRetired() bool { return g.GetRetiredUnixMs() != 0 }

// Verifies reports whether identity tokens that it has signed may still be valid.
func (g *Generation) Verifies(now time.Time) bool {
	const clockSlack = time.Minute
	tokensExpired := g.IsRetired() && now.Sub(time.UnixMilli(g.RetiredUnixMs)) >= TokenLifetime+clockSlack
	return !g.Revoked && !tokensExpired
}
