package identity

import (
	"cmp"
	"crypto/hpke"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/stored"
)

// A process starts with the original keys of its role, which it was given when it joined.
// Those that replace them come from the federation, as its view of the keyring.

const keyringFile = "keyring"

// A keyHolder has a process's keys. The zero value has none.
type keyHolder struct {
	current atomic.Pointer[keySet]

	mu       sync.Mutex // orders changes
	original *keyringpb.Generation
	nodeSeed []byte
	view     *keyringpb.Keyring // nil until the federation has one
	changed  chan struct{}
}

// A keySet is never modified.
type keySet struct {
	// ring is the view, with the original keys filled in.
	ring           *keyringpb.Keyring
	sealTo         sealTarget
	openers        map[string]hpke.PrivateKey // by how their values start
	originalOpener hpke.PrivateKey
	signer         *jose.JSONWebKey           // nil unless this process may sign
	verifiers      map[uint32]jose.JSONWebKey // by generation
	nodeKey        []byte                     // public
}

var noKeys = &keySet{}

func (h *keyHolder) get() *keySet { return cmp.Or(h.current.Load(), noKeys) }

func (c *Credentials) loadKeys(files Files) (err error) {
	h := &c.keys
	if h.original, err = files.originalKeys(); err != nil {
		return err
	}
	h.original.TokenKey, h.original.GossipKey = c.TokenKey, c.GossipKey
	if files[nodeSealKeyFile] != nil {
		if h.nodeSeed, err = files.secret(nodeSealKeyFile); err != nil {
			return err
		}
	}
	view := &keyringpb.Keyring{}
	if err := stored.Read(filepath.Join(c.dir, keyringFile), view, keyringpb.Format); errors.Is(err, os.ErrNotExist) {
		view = nil
	} else if err != nil {
		return err
	}
	return h.rebuild(view)
}

// rebuild changes nothing if it fails. The caller holds mu, or is the only one with h.
func (h *keyHolder) rebuild(view *keyringpb.Keyring) error {
	set := &keySet{
		ring: proto.CloneOf(view.OrOriginal()), openers: map[string]hpke.PrivateKey{}, verifiers: map[uint32]jose.JSONWebKey{},
	}
	if h.original != nil {
		proto.Merge(set.ring.Generations[0], h.original)
	}
	if err := errors.Join(set.parseSealKeys(h.nodeSeed), set.parseSigningKeys()); err != nil {
		return err
	}
	h.view = view
	h.current.Store(set)
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
	return nil
}

func (s *keySet) parseSealKeys(nodeSeed []byte) error {
	for _, seed := range append(s.ring.SealKeys(), nodeSeed) {
		if len(seed) == 0 {
			continue
		}
		key, err := sealKEM.DeriveKeyPair(seed)
		if err != nil {
			return err
		}
		s.openers[string(sealHeader(key.PublicKey()))] = key
		if slices.Equal(seed, s.ring.Generations[0].SealKey) {
			s.originalOpener = key
		}
		if slices.Equal(seed, nodeSeed) {
			s.nodeKey = key.PublicKey().Bytes()
		}
	}
	current := s.ring.Current()
	s.sealTo.header = []byte{originalSeal}
	if len(current.SealPublicKey) == 0 {
		return nil
	}
	key, err := sealKEM.NewPublicKey(current.SealPublicKey)
	if err != nil {
		return err
	}
	s.sealTo.key = key
	if current.Number > 0 {
		s.sealTo.header = sealHeader(key)
	}
	return nil
}

func (s *keySet) parseSigningKeys() error {
	for _, g := range s.ring.Generations {
		if len(g.SigningPublicKey) == 0 {
			continue
		}
		key, err := x509.ParsePKCS1PublicKey(g.SigningPublicKey)
		if err != nil {
			return fmt.Errorf("the public signing key: %w", err)
		}
		web, err := webKey(key)
		if err != nil {
			return err
		}
		s.verifiers[g.Number] = *web
	}
	der := s.ring.Current().SigningKey
	if len(der) == 0 {
		return nil
	}
	key, err := x509.ParsePKCS1PrivateKey(der)
	if err != nil {
		return fmt.Errorf("the signing key: %w", err)
	}
	s.signer, err = webKey(key)
	return err
}

// UseKeyring takes this process's view of the keyring, unless that is nil or no newer than
// the one that it has. The keys are used even if they cannot be saved.
func (c *Credentials) UseKeyring(view *keyringpb.Keyring) error {
	h := &c.keys
	h.mu.Lock()
	defer h.mu.Unlock()
	if view.GetVersion() <= h.view.GetVersion() {
		return nil
	}
	if err := stored.CheckFormat(view.Format, keyringpb.Format); err != nil {
		return err
	}
	// A federation that has been restored lacks the later keys, which sandboxes here may need.
	view = proto.CloneOf(view)
	view.KeepSealKeys(h.view.SealKeys())
	if err := h.rebuild(view); err != nil {
		return err
	}
	return stored.Write(filepath.Join(c.dir, keyringFile), view)
}

// Keyring returns this process's view, or nil. It must not be modified.
func (c *Credentials) Keyring() *keyringpb.Keyring {
	c.keys.mu.Lock()
	defer c.keys.mu.Unlock()
	return c.keys.view
}

// KeysVersion is that of Keyring, or zero.
func (c *Credentials) KeysVersion() uint64 { return c.keys.get().ring.GetVersion() }

// KeysChanged returns a channel that is closed by the next change of the keys.
func (c *Credentials) KeysChanged() <-chan struct{} {
	h := &c.keys
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.changed == nil {
		h.changed = make(chan struct{})
	}
	return h.changed
}

// GossipKeys returns the key that a scheduler or node encrypts with, and all that it accepts.
func (c *Credentials) GossipKeys() (current []byte, accepted [][]byte) {
	ring := c.keys.get().ring
	for _, g := range ring.GetGenerations() {
		if !g.IsRetired() && len(g.GossipKey) > 0 {
			accepted = append(accepted, g.GossipKey)
		}
	}
	return ring.Current().GossipKey, accepted
}

// NewID returns the ID of a new sandbox or volume. No key from before the current one makes
// a token for it.
func (c *Credentials) NewID(region string) string {
	return ids.NewMarked(region, c.keys.get().ring.Current().Mark)
}

// CurrentTokenKey is the one that a gateway makes tokens with. The ID, which may be empty,
// can be from a member that has begun to use the next key a moment sooner.
func (c *Credentials) CurrentTokenKey(id string) []byte {
	ring := c.keys.get().ring
	if next := ring.Newest(); !next.Used && ids.HasMark(id, next.Mark) {
		return next.TokenKey
	}
	return ring.Current().TokenKey
}

// TokenKeys returns the keys whose tokens open a sandbox or volume, newest first. Those
// that were replaced before it was made are not among them.
func (c *Credentials) TokenKeys(id string) (keys [][]byte) {
	for _, g := range slices.Backward(c.keys.get().ring.GetGenerations()) {
		if !g.Revoked && len(g.TokenKey) > 0 {
			keys = append(keys, g.TokenKey)
		}
		if ids.HasMark(id, g.Mark) {
			break
		}
	}
	return keys
}

// RecentTokenKeys is TokenKeys, for a token that has no ID and lasts only so long.
func (c *Credentials) RecentTokenKeys(lifetime time.Duration) (keys [][]byte) {
	for _, g := range slices.Backward(c.keys.get().ring.GetGenerations()) {
		isRecent := !g.IsRetired() || time.Since(time.UnixMilli(g.RetiredUnixMs)) < lifetime
		if isRecent && !g.Revoked && len(g.TokenKey) > 0 {
			keys = append(keys, g.TokenKey)
		}
	}
	return keys
}

// SigningKey returns the key of identity tokens, or nil if this process may not sign them.
func (c *Credentials) SigningKey() *jose.JSONWebKey { return c.keys.get().signer }

// VerifyingKeys returns the public keys that a gateway publishes, newest first.
func (c *Credentials) VerifyingKeys(now time.Time) (keys []jose.JSONWebKey) {
	set := c.keys.get()
	for _, g := range slices.Backward(set.ring.GetGenerations()) {
		if key, ok := set.verifiers[g.Number]; ok && g.Verifies(now) {
			keys = append(keys, key)
		}
	}
	return keys
}
