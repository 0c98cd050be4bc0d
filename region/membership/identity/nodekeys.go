package identity

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/stored"
)

// A node has no key of the deployment's that opens a secret or signs a token. Its schedulers
// seal each secret anew for a key of its own, and sign the tokens of its sandboxes.

const nodeSealKeyFile = "node-seal.key"

// MakeNodeSealKey gives a node its own key, unless it has one.
func (c *Credentials) MakeNodeSealKey() error {
	h := &c.keys
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nodeSeed != nil {
		return nil
	}
	seed := randomBytes(secretLength)
	if err := (Files{nodeSealKeyFile: encodePEM(secretBlock, seed)}).Write(c.dir); err != nil {
		return err
	}
	h.nodeSeed = seed
	return h.rebuild(h.view)
}

// NodeSealKey returns the public half, or nil.
func (c *Credentials) NodeSealKey() []byte { return c.keys.get().nodeKey }

// OriginalKeys returns the private ones that release 33eca20 gave every node, or nil if it has none.
func (c *Credentials) OriginalKeys() *keyringpb.OriginalKeys {
	h := &c.keys
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.original.GetSealKey())+len(h.original.GetSigningKey()) == 0 {
		return nil
	}
	return &keyringpb.OriginalKeys{SealKey: h.original.SealKey, SigningKey: h.original.SigningKey}
}

// DropOriginalKeys deletes those, from the disk and from memory.
func (c *Credentials) DropOriginalKeys() error {
	h := &c.keys
	h.mu.Lock()
	defer h.mu.Unlock()
	// The sealing key last: it is what a scheduler goes by, if this is cut short.
	for _, name := range []string{workloadKeyFile, sealKeyFile} {
		if err := os.Remove(filepath.Join(c.dir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	h.original.SealKey, h.original.SigningKey = nil, nil
	return errors.Join(h.rebuild(h.view), stored.Sync(c.dir))
}

// A Minter gets the identity token of that name for a sandbox.
type Minter func(ctx context.Context, name string, claims *keyringpb.Claims) (string, error)

// SetMinter says how a node's sandboxes get their tokens.
func (c *Credentials) SetMinter(mint Minter) { c.minter.Store(&mint) }

// Mint calls the Minter.
func (c *Credentials) Mint(ctx context.Context, name string, claims *keyringpb.Claims) (string, error) {
	mint := c.minter.Load()
	if mint == nil {
		return "", errors.New("this node has no scheduler to ask for it")
	}
	return (*mint)(ctx, name, claims)
}
