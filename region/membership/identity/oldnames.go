package identity

import (
	"crypto/tls"
	"time"

	"github.com/go-jose/go-jose/v4"

	"skerry.dev/skerry/proto/keyringpb"
)

// UseKeyring is the old name of Keys.UseKeyring.
func (c *Credentials) UseKeyring(view *keyringpb.Keyring) error {
	return c.Keys.UseKeyring(view)
}

// Keyring is the old name of Keys.Keyring.
func (c *Credentials) Keyring() *keyringpb.Keyring {
	return c.Keys.Keyring()
}

// KeysVersion is the old name of Keys.Version.
func (c *Credentials) KeysVersion() uint64 {
	return c.Keys.Version()
}

// KeysChanged is the old name of Keys.Changed.
func (c *Credentials) KeysChanged() <-chan struct{} {
	return c.Keys.Changed()
}

// GossipKeys is the old name of Keys.GossipKeys.
func (c *Credentials) GossipKeys() (current []byte, accepted [][]byte) {
	return c.Keys.GossipKeys()
}

// NewID is the old name of Keys.NewID.
func (c *Credentials) NewID(region string) string {
	return c.Keys.NewID(region)
}

// CurrentTokenKey is the old name of Keys.CurrentTokenKey.
func (c *Credentials) CurrentTokenKey(id string) []byte {
	return c.Keys.CurrentTokenKey(id)
}

// TokenKeys is the old name of Keys.TokenKeys.
func (c *Credentials) TokenKeys(id string) (keys [][]byte) {
	return c.Keys.TokenKeys(id)
}

// RecentTokenKeys is the old name of Keys.RecentTokenKeys.
func (c *Credentials) RecentTokenKeys(lifetime time.Duration) (keys [][]byte) {
	return c.Keys.RecentTokenKeys(lifetime)
}

// SigningKey is the old name of Keys.SigningKey.
func (c *Credentials) SigningKey() *jose.JSONWebKey {
	return c.Keys.SigningKey()
}

// VerifyingKeys is the old name of Keys.VerifyingKeys.
func (c *Credentials) VerifyingKeys(now time.Time) (keys []jose.JSONWebKey) {
	return c.Keys.VerifyingKeys(now)
}

// MakeNodeSealKey is the old name of Keys.MakeNodeSealKey.
func (c *Credentials) MakeNodeSealKey() error {
	return c.Keys.MakeNodeSealKey()
}

// NodeSealKey is the old name of Keys.NodeSealKey.
func (c *Credentials) NodeSealKey() []byte {
	return c.Keys.NodeSealKey()
}

// OriginalKeys is the old name of Keys.OriginalKeys.
func (c *Credentials) OriginalKeys() *keyringpb.OriginalKeys {
	return c.Keys.OriginalKeys()
}

// DropOriginalKeys is the old name of Keys.DropOriginalKeys.
func (c *Credentials) DropOriginalKeys() error {
	return c.Keys.DropOriginalKeys()
}

// Seal is the old name of Keys.Seal.
func (c *Credentials) Seal(use, value string) ([]byte, error) {
	return c.Keys.Seal(use, value)
}

// IsSealedForCurrentKey is the old name of Keys.IsSealedForCurrentKey.
func (c *Credentials) IsSealedForCurrentKey(sealed []byte) bool {
	return c.Keys.IsSealedForCurrentKey(sealed)
}

// Unseal is the old name of Keys.Unseal.
func (c *Credentials) Unseal(use string, sealed []byte) (string, error) {
	return c.Keys.Unseal(use, sealed)
}

// SealKeyCount is the old name of Keys.SealKeyCount.
func (c *Credentials) SealKeyCount() int {
	return c.Keys.SealKeyCount()
}

// Reseal is the old name of Keys.Reseal.
func (c *Credentials) Reseal(use string, sealed []byte) ([]byte, error) {
	return c.Keys.Reseal(use, sealed)
}

// SealForNode is the old name of Keys.SealForNode.
func (c *Credentials) SealForNode(nodeKey []byte, use string, sealed []byte) ([]byte, error) {
	return c.Keys.SealForNode(nodeKey, use, sealed)
}

// LockOut is the old name of Lockout.Set.
func (c *Credentials) LockOut(keys []string) {
	c.Lockout.Set(keys)
}

// LockoutChanged is the old name of Lockout.Changed.
func (c *Credentials) LockoutChanged() <-chan struct{} {
	return c.Lockout.Changed()
}

// IsLockedOut is the old name of Lockout.Has.
func (c *Credentials) IsLockedOut(id ID) bool {
	return c.Lockout.Has(id)
}

// Track is the old name of Lockout.Track.
func (c *Credentials) Track(conn *tls.Conn) {
	c.Lockout.Track(conn)
}

// Grant is the old name of NewCredentialFiles.
func (a *Authority) Grant(id ID, lifetime time.Duration) (Files, error) {
	return a.NewCredentialFiles(id, lifetime)
}
