// Package parts copies a node's stock image, guest image and runtime to its region's store,
// and fetches those of other nodes, so that any node can restore any snapshot.
package parts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/node/instance/kept"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
)

const (
	digestsDir  = "digests"
	incomingDir = "incoming"
	// maxPartBytes bounds what a manifest, which is not trusted, can make a node write and hash.
	maxPartBytes = 64 << 30
	// seenLasts can be long, since a store keeps a part while a node has it.
	seenLasts = 10 * time.Minute
)

// ErrDamaged means that the store's copy of a part is missing, or is not what the record says.
var ErrDamaged = errors.New("the store's copy is damaged")

// A Host is where a node has its parts. *kept.Set is one.
type Host interface {
	// PartFiles returns the paths of a part's files by their names, or fs.ErrNotExist.
	PartFiles(parts.Key) (map[string]string, error)
	// AddPart takes those files from a folder on its own filesystem.
	AddPart(key parts.Key, dir string) error
}

// Config describes a Keeper.
type Config struct {
	Host  Host
	Store *store.Store
	// Stock names the image that is stored as a layer from the start, since most templates are built on it.
	Stock string
	// Dir is the keeper's own, on the filesystem of the host's parts.
	Dir string
	// MakeRoom fails unless the disk can take so many bytes.
	MakeRoom func(bytes int64) error
}

// A Keeper is safe for concurrent use.
type Keeper struct {
	cfg     Config
	digests digests
	// One part goes each way at a time. Whoever waits usually wants the same one.
	storing, fetching, converting *semaphore.Weighted
	// seen has the time.Time at which the store was last seen to have each part, by its ID there.
	seen sync.Map
}

// Open removes what a fetch that was cut short has left.
func Open(cfg Config) (*Keeper, error) {
	k := &Keeper{
		cfg: cfg, digests: digests(filepath.Join(cfg.Dir, digestsDir)),
		storing: semaphore.NewWeighted(1), fetching: semaphore.NewWeighted(1), converting: semaphore.NewWeighted(1),
	}
	if err := os.RemoveAll(filepath.Join(cfg.Dir, incomingDir)); err != nil {
		return nil, err
	}
	return k, os.MkdirAll(string(k.digests), 0o700)
}

// A Check says what shows that the store has a part already.
type Check int

// The checks.
const (
	// Exists is cheap enough for every snapshot.
	Exists Check = iota
	// Lately also believes what was seen in the last minutes, and so costs most checkpoints nothing.
	Lately
	// Readable also reads the part's manifest.
	Readable
	// Rewrite believes nothing that is there.
	Rewrite
)

// Store returns once the store has those of the parts that this node has, and describes them.
func (k *Keeper) Store(ctx context.Context, keys []parts.Key, check Check) ([]*nodepb.Part, error) {
	var stored []*nodepb.Part
	for _, key := range keys {
		files, err := k.cfg.Host.PartFiles(key)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		part, err := k.store(ctx, key, files, check, key == parts.Key{Name: k.cfg.Stock})
		if err != nil {
			return nil, fmt.Errorf("storing %s, which snapshots need: %w", key, err)
		}
		stored = append(stored, part)
	}
	return stored, nil
}

func (k *Keeper) store(
	ctx context.Context, key parts.Key, files map[string]string, check Check, asLayer bool,
) (*nodepb.Part, error) {
	if part := k.findStored(ctx, key, check); part != nil {
		return part, nil
	}
	if err := k.storing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer k.storing.Release(1)
	if part := k.findStored(ctx, key, check); part != nil {
		return part, nil
	}

	// Hashed anew, so that a file which has changed is never stored under its old digest.
	digest, err := digestOf(ctx, files)
	if err != nil {
		return nil, err
	}
	if err := k.digests.set(key, digest); err != nil {
		return nil, err
	}
	if part := k.findStored(ctx, key, check); part != nil {
		return part, nil // another node has stored the same build
	}
	flat := store.Files{}
	for name, path := range files {
		flat[url.PathEscape(name)] = []string{path}
	}
	part := describe(key, digest)
	opts := store.PutOptions{Rewrite: check == Rewrite, Coarse: true}
	if asLayer {
		flat = store.Files{parts.LayerName(key.Name): {files[kept.ImagePartFile]}}
		opts.Layers = sharedLayer(parts.LayerName(key.Name))
	}
	_, err = k.cfg.Store.Put(ctx, refOf(part), &nodepb.Snapshot{Format: nodepb.Format}, flat, opts)
	return part, err
}

// findStored returns nil unless the store is seen to have this node's build of a part.
func (k *Keeper) findStored(ctx context.Context, key parts.Key, check Check) *nodepb.Part {
	digest := k.digests.get(key)
	if digest == nil || check == Rewrite {
		return nil
	}
	part := describe(key, digest)
	if check == Lately && k.wasSeenLately(part) {
		return part
	}
	if !k.cfg.Store.Has(ctx, refOf(part)) {
		return nil
	}
	k.seen.Store(refOf(part).Id, time.Now())
	if check == Readable {
		if _, err := k.cfg.Store.Manifest(ctx, refOf(part)); err != nil {
			return nil
		}
	}
	return part
}

func (k *Keeper) wasSeenLately(part *nodepb.Part) bool {
	seen, ok := k.seen.Load(refOf(part).Id)
	return ok && time.Since(seen.(time.Time)) < seenLasts
}

func describe(key parts.Key, digest []byte) *nodepb.Part {
	return &nodepb.Part{Kind: key.Kind, Name: key.Name, Digest: digest, Architecture: runtime.GOARCH}
}

func refOf(part *nodepb.Part) *nodepb.StoredRef { return nodepb.RefOf(parts.Image(part)) }

// Install gives the host a part that it lacks. The node runs that as root, and others can
// write the store. So nothing is used before all of it has matched the part's digest, which
// the caller must have from the region's record.
func (k *Keeper) Install(ctx context.Context, part *nodepb.Part) error {
	if !parts.IsWhole(part) {
		return errors.New("the part has no name or no digest")
	}
	if err := k.fetching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.fetching.Release(1)
	key := parts.KeyOf(part)
	if _, err := k.cfg.Host.PartFiles(key); !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	incoming := filepath.Join(k.cfg.Dir, incomingDir)
	defer os.RemoveAll(incoming)
	err := k.install(ctx, part, incoming)
	if errors.Is(err, store.ErrCorrupt) {
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if err != nil {
		return fmt.Errorf("fetching %s from %s/%s: %w", key, refOf(part).Tenant, refOf(part).Id, err)
	}
	return nil
}

func (k *Keeper) install(ctx context.Context, part *nodepb.Part, incoming string) error {
	files, err := k.fetch(ctx, part, filepath.Join(incoming, "flat"))
	if err != nil {
		return err
	}
	digest, err := digestOf(ctx, files)
	if err != nil {
		return err
	}
	if !bytes.Equal(digest, part.Digest) {
		return fmt.Errorf("%w: its digest is %x, and the region's record has %x", ErrDamaged, digest, part.Digest)
	}
	whole := filepath.Join(incoming, "whole")
	for name, path := range files {
		if err := place(path, whole, name); err != nil {
			return err
		}
	}
	key := parts.KeyOf(part)
	if err := k.digests.set(key, digest); err != nil {
		return err
	}
	return k.cfg.Host.AddPart(key, whole)
}

// fetch returns the paths of a part's files in dir, by their names.
func (k *Keeper) fetch(ctx context.Context, part *nodepb.Part, dir string) (map[string]string, error) {
	manifest, err := k.cfg.Store.Manifest(ctx, refOf(part))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if err != nil {
		return nil, err
	}
	files, room := map[string]string{}, int64(maxPartBytes)
	for stored, size := range manifest.Sizes() {
		name, err := url.PathUnescape(stored)
		if stored == parts.LayerName(part.Name) {
			name = kept.ImagePartFile
		}
		if err != nil || !filepath.IsLocal(name) || size < 0 || size > room {
			return nil, fmt.Errorf("%w: it has a file %.80q of %d bytes", ErrDamaged, stored, size)
		}
		room -= size
		files[name] = filepath.Join(dir, stored)
	}
	if err := k.cfg.MakeRoom(manifest.Bytes()); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return files, k.cfg.Store.Fetch(ctx, manifest, dir, store.Base{})
}

// place moves a file to its name under dir.
func place(path, dir, name string) error {
	target := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.Rename(path, target)
}
