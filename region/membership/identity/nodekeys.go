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
func (k *Keys) MakeNodeSealKey() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.nodeSeed != nil {
		return nil
	}
	seed := randomBytes(secretLength)
	if err := (Files{nodeSealKeyFile: encodePEM(secretBlock, seed)}).Write(k.dir); err != nil {
		return err
	}
	k.nodeSeed = seed
	return k.rebuild(k.view)
}

// NodeSealKey returns the public half of the node's own key, or nil.
func (k *Keys) NodeSealKey() []byte { return k.get().nodeKey }

// OriginalKeys returns the private keys that release 33eca20 gave every node, or nil.
func (k *Keys) OriginalKeys() *keyringpb.OriginalKeys {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.original.GetSealKey())+len(k.original.GetSigningKey()) == 0 {
		return nil
	}
	return &keyringpb.OriginalKeys{SealKey: k.original.SealKey, SigningKey: k.original.SigningKey}
}

// DropOriginalKeys deletes the OriginalKeys, from the disk and from memory.
func (k *Keys) DropOriginalKeys() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	// The sealing key goes last. If this is cut short, a scheduler needs that to accept the next hand-over.
	for _, name := range []string{workloadKeyFile, sealKeyFile} {
		if err := os.Remove(filepath.Join(k.dir, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	k.original.SealKey, k.original.SigningKey = nil, nil
	return errors.Join(k.rebuild(k.view), stored.Sync(k.dir))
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
