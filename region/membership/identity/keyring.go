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

const keyringFile = "keyring"

// Keys are a process's share of the deployment's keys, for gossip, tokens and secrets. A process
// starts with the original keys of its role, which it was given when it joined. Those that
// replace them come from the federation, as the process's view of the keyring.
//
// The zero value has no keys. Keys are safe for concurrent use.
type Keys struct {
	dir     string
	current atomic.Pointer[keySet]

	mu       sync.Mutex // orders changes
	original *keyringpb.Generation
	nodeSeed []byte
	view     *keyringpb.Keyring // nil until the federation has one
	changed  chan struct{}
}

// A keySet is the keys of one moment, parsed for use. It is never modified.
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

func (k *Keys) get() *keySet { return cmp.Or(k.current.Load(), noKeys) }

// load reads the keys in dir. files are those of dir, and the other two keys have been read from them.
func (k *Keys) load(dir string, files Files, tokenKey, gossipKey []byte) (err error) {
	k.dir = dir
	if k.original, err = files.originalKeys(); err != nil {
		return err
	}
	k.original.TokenKey = tokenKey
	k.original.GossipKey = gossipKey
	if files[nodeSealKeyFile] != nil {
		if k.nodeSeed, err = files.secret(nodeSealKeyFile); err != nil {
			return err
		}
	}
	view := &keyringpb.Keyring{}
	if err := stored.Read(filepath.Join(k.dir, keyringFile), view, keyringpb.Format); errors.Is(err, os.ErrNotExist) {
		view = nil
	} else if err != nil {
		return err
	}
	return k.rebuild(view)
}

// rebuild changes nothing if it fails. The caller holds mu, or is the only one with k.
func (k *Keys) rebuild(view *keyringpb.Keyring) error {
	set := &keySet{
		ring:      proto.CloneOf(view.OrOriginal()),
		openers:   map[string]hpke.PrivateKey{},
		verifiers: map[uint32]jose.JSONWebKey{},
	}
	if k.original != nil {
		proto.Merge(set.ring.Generations[0], k.original)
	}
	if err := errors.Join(set.parseSealKeys(k.nodeSeed), set.parseSigningKeys()); err != nil {
		return err
	}
	k.view = view
	k.current.Store(set)
	if k.changed != nil {
		close(k.changed)
		k.changed = nil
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
func (k *Keys) UseKeyring(view *keyringpb.Keyring) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if view.GetVersion() <= k.view.GetVersion() {
		return nil
	}
	if err := stored.CheckFormat(view.Format, keyringpb.Format); err != nil {
		return err
	}
	// A federation that has been restored lacks the later keys, which sandboxes here may need.
	view = proto.CloneOf(view)
	view.KeepSealKeys(k.view.SealKeys())
	if err := k.rebuild(view); err != nil {
		return err
	}
	return stored.Write(filepath.Join(k.dir, keyringFile), view)
}

// Keyring returns this process's view, or nil. It must not be modified.
func (k *Keys) Keyring() *keyringpb.Keyring {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.view
}

// Version returns the version of Keyring, or zero.
func (k *Keys) Version() uint64 { return k.get().ring.GetVersion() }

// Changed returns a channel that is closed by the next change of the keys.
func (k *Keys) Changed() <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.changed == nil {
		k.changed = make(chan struct{})
	}
	return k.changed
}

// GossipKeys returns the key that a scheduler or node encrypts with, and all that it accepts.
func (k *Keys) GossipKeys() (current []byte, accepted [][]byte) {
	ring := k.get().ring
	for _, g := range ring.GetGenerations() {
		if !g.IsRetired() && len(g.GossipKey) > 0 {
			accepted = append(accepted, g.GossipKey)
		}
	}
	return ring.Current().GossipKey, accepted
}

// NewID returns an ID for a new sandbox or volume. It carries the current generation's mark, so
// tokens made with an earlier key do not open it.
func (k *Keys) NewID(region string) string {
	return ids.NewMarked(region, k.get().ring.Current().Mark)
}

// CurrentTokenKey returns the key with which a gateway makes tokens for an ID, which may be empty.
// The ID may come from a member that began to use the next generation a moment before this one.
func (k *Keys) CurrentTokenKey(id string) []byte {
	ring := k.get().ring
	if next := ring.Newest(); !next.Used && ids.HasMark(id, next.Mark) {
		return next.TokenKey
	}
	return ring.Current().TokenKey
}

// TokenKeys returns the keys whose tokens open a sandbox or volume, newest first. Those
// that were replaced before it was made are not among them.
func (k *Keys) TokenKeys(id string) (keys [][]byte) {
	for _, g := range slices.Backward(k.get().ring.GetGenerations()) {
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
func (k *Keys) RecentTokenKeys(lifetime time.Duration) (keys [][]byte) {
	for _, g := range slices.Backward(k.get().ring.GetGenerations()) {
		isRecent := !g.IsRetired() || time.Since(time.UnixMilli(g.RetiredUnixMs)) < lifetime
		if isRecent && !g.Revoked && len(g.TokenKey) > 0 {
			keys = append(keys, g.TokenKey)
		}
	}
	return keys
}

// SigningKey returns the key of identity tokens, or nil if this process may not sign them.
func (k *Keys) SigningKey() *jose.JSONWebKey { return k.get().signer }

// VerifyingKeys returns the public keys that a gateway publishes, newest first.
func (k *Keys) VerifyingKeys(now time.Time) (keys []jose.JSONWebKey) {
	set := k.get()
	for _, g := range slices.Backward(set.ring.GetGenerations()) {
		if key, ok := set.verifiers[g.Number]; ok && g.Verifies(now) {
			keys = append(keys, key)
		}
	}
	return keys
}
