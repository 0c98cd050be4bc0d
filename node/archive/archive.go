// Package archive moves users' snapshots between a node's machines, its cache and
// its region's store.
package archive

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/node/arrival"
	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/host/bootdir"
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/instance"
	nodeparts "skerry.dev/skerry/node/parts"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/region/telemetry"
)

const (
	checkTimeout = 10 * time.Second
	maxTemplates = 32
	// These are in the folder of layers.
	wholeDir    = "whole"
	arrivingDir = "arriving"
	// arrivalRetry is how long a running sandbox waits for a store that fails.
	arrivalRetry = 30 * time.Second
)

// Config describes an Archive.
type Config struct {
	Host *instance.Host
	// Location and Key are the store's.
	Location string
	Key      []byte
	CacheDir string
	// LayersDir is on the filesystem of the cache and the machines.
	LayersDir string
	CacheMB   int64
	Logger    *slog.Logger
	// Telemetry is told of what the store is asked.
	Telemetry telemetry.Outputs
}

// An Archive is safe for concurrent use.
type Archive struct {
	Store    *store.Store
	Parts    *nodeparts.Keeper
	host     *instance.Host
	cache    *cache.Cache
	arrivals *arrival.Fetcher
	// fetchingLayers has a channel for each layer of an image that is being fetched, by its ID.
	fetchingLayers sync.Map
	naming         sync.Mutex // held while a new layer of an image gets its name

	reading   sync.Mutex                         // held while a template is read
	templates *lru.Cache[string, store.Template] // by the names of their snapshots
}

// Open does not reach for the store yet.
func Open(ctx context.Context, cfg Config) (*Archive, error) {
	b, err := bucket.Open(ctx, cfg.Location)
	if err != nil {
		return nil, err
	}
	b = diskspace.Guard(b)
	a := &Archive{host: cfg.Host}
	a.templates, _ = lru.New[string, store.Template](maxTemplates) // fails only for a size below one
	if a.Store, err = store.New(bucket.Measure(b, cfg.Telemetry), cfg.Key); err != nil {
		return nil, err
	}
	layersDir, err := bootdir.Open(cfg.LayersDir)
	if err != nil {
		return nil, err
	}
	a.cache, err = cache.Open(cache.Config{
		Dir: cfg.CacheDir, LayersDir: filepath.Join(layersDir, wholeDir),
		LimitBytes: cfg.CacheMB << 20, Disk: cfg.Host.Disk(), Logger: cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	a.host.SetImageSource(a.image)
	a.Parts, err = nodeparts.Open(nodeparts.Config{
		Host: a.host.Kept(), Store: a.Store, Dir: a.host.Kept().PartsDir(), MakeRoom: a.cache.MakeRoom,
		Stock: a.host.Kept().Installed().Root,
	})
	if err != nil {
		return nil, err
	}
	a.arrivals, err = arrival.Open(arrival.Config{
		Store: a.Store, Dir: filepath.Join(layersDir, arrivingDir), Whole: a.cache.Layers.Record,
		RetryFor: arrivalRetry, Logger: cfg.Logger,
	})
	return a, err
}

// Close empties the cache. The next Archive goes on with the layers that are on their way.
func (a *Archive) Close() {
	a.arrivals.Close()
	a.cache.Close()
}

// Drop removes a snapshot from the cache.
func (a *Archive) Drop(id string) { a.cache.Drop(id) }

// Bounded returns when ctx ends even if work has not, as on a network filesystem
// whose server has gone.
func Bounded[Result any](ctx context.Context, work func() (Result, error)) (Result, error) {
	type outcome struct {
		result Result
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := work()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-ctx.Done():
	}
	select {
	case o := <-done: // its own error says more
		return o.result, o.err
	case <-time.After(time.Second):
		return *new(Result), errors.Join(errors.New("the store did not answer"), ctx.Err())
	}
}

// BoundedErr is Bounded for work that has no result.
func BoundedErr(ctx context.Context, work func() error) error {
	_, err := Bounded(ctx, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

// Check returns nil if the store answers.
func (a *Archive) Check(ctx context.Context) error { return check(ctx, a.Store.Check) }

// CheckLately is as in store.Store.
func (a *Archive) CheckLately(ctx context.Context) error { return check(ctx, a.Store.CheckLately) }

func check(ctx context.Context, ask func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return BoundedErr(ctx, func() error { return ask(ctx) })
}

// A Machine can be captured. *instance.Instance is one.
type Machine interface {
	SnapshotBytes(machine.SnapshotOptions) int64
	Save(ctx context.Context, dir string, opts instance.SaveOptions) (*nodepb.Snapshot, error)
}

// Capture snapshots an instance into the cache. before, if not nil, is called once
// it is known that there is room.
func (a *Archive) Capture(
	ctx context.Context, id string, in Machine, opts instance.SaveOptions, before func(),
) (*cache.Pinned, error) {
	a.cache.Drop(id) // what a pause that failed has left
	return a.cache.Get(ctx, id, func(dir string) (*nodepb.Snapshot, error) {
		isPauseOrCheckpoint := opts.Freeze || opts.KeepLog
		release, err := a.cache.Claim(dir, in.SnapshotBytes(opts.SnapshotOptions), isPauseOrCheckpoint)
		if err != nil {
			return nil, err
		}
		defer release()
		if before != nil {
			before()
		}
		return in.Save(ctx, dir, opts)
	})
}

// Upload puts a snapshot in the store, after the parts that it needs. It fills in what opts says of this node.
func (a *Archive) Upload(
	ctx context.Context, ref *nodepb.StoredRef, snapshot *instance.Snapshot, opts store.PutOptions,
) (store.Sizes, error) {
	files, err := a.host.Files(snapshot)
	if err != nil {
		return store.Sizes{}, err
	}
	if len(arrival.Changing(slices.Collect(maps.Keys(files)))) > 0 {
		return store.Sizes{}, errors.New("the snapshot's layers have not all arrived")
	}
	if store.Files(files).HasLayers() {
		opts.Layers = a.layersFor(snapshot.Spec)
	} else {
		opts.Template = a.template(snapshot.Spec)
	}
	partsCheck := nodeparts.Exists
	if opts.TrustChunks {
		partsCheck = nodeparts.Lately
	}
	return Bounded(ctx, func() (store.Sizes, error) {
		if _, err := a.Parts.Store(ctx, parts.Of(snapshot.Needs()), partsCheck); err != nil {
			return store.Sizes{}, err
		}
		return a.Store.Put(ctx, ref, snapshot.Snapshot, files, opts)
	})
}

// template returns nil if there is no template of that spec, which costs only room.
// A tenant's own template is its secret, and shares no chunks with others.
func (a *Archive) template(spec *directorypb.MachineSpec) store.Template {
	if spec.GetImage() != nil || spec.IsIsolate() {
		return nil
	}
	a.reading.Lock()
	defer a.reading.Unlock()
	name := a.host.SnapshotName(spec)
	if template, ok := a.templates.Get(name); ok {
		return template
	}
	snapshot, err := a.host.FindSnapshot(spec)
	if err != nil {
		return nil
	}
	files, err := a.host.Files(snapshot)
	if err != nil {
		return nil
	}
	template, err := store.ReadTemplate(files)
	if err == nil {
		a.templates.Add(name, template)
	}
	return template
}

// Manifest looks a snapshot up in the store.
func (a *Archive) Manifest(ctx context.Context, ref *nodepb.StoredRef) (store.Manifest, error) {
	return Bounded(ctx, func() (store.Manifest, error) { return a.Store.Manifest(ctx, ref) })
}

// ManifestToSend is as in store.Store.
func (a *Archive) ManifestToSend(ctx context.Context, ref *nodepb.StoredRef) (store.Manifest, error) {
	return Bounded(ctx, func() (store.Manifest, error) { return a.Store.ManifestToSend(ctx, ref) })
}
