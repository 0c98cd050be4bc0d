package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// A chunk that no manifest names may still be wanted: an upload may have seen it,
// and be about to name it. So garbage goes in two steps.
//
// First it is moved into a batch in the trash. Readers look there, and uploads do
// not, so later ones write the chunk again. The batch is then sealed with a list
// of the uploads under way. Once those have ended, the manifests tell the truth:
// chunks that they name go back, and the rest are deleted.
//
// Each step may be cut short, repeated, or taken by two nodes at once.

const sealName = "seal"

// A chunkCollector frees the chunks of snapshots, or those of volumes.
type chunkCollector struct {
	objects *objectStore
	// live returns the chunks that manifests name, and underWay the uploads that may name more.
	live     func(context.Context) (*nameSet, error)
	underWay func(context.Context) ([]*nodepb.StoredRef, error)
}

func (c chunkCollector) collect(ctx context.Context) (waiting bool, err error) {
	// Batches that an earlier call left are emptied even if no more can be made.
	spared, trashErr := c.moveToTrash(ctx)
	waiting, err = c.emptyTrash(ctx)
	return waiting || spared, errors.Join(trashErr, err)
}

// moveToTrash makes a batch of the chunks that no manifest names. It spares those
// that an upload under way may have written, only to save them the trip.
func (c chunkCollector) moveToTrash(ctx context.Context) (spared bool, err error) {
	live, err := c.live(ctx)
	if err != nil {
		return false, err
	}
	recent, err := c.oldestUpload(ctx)
	if err != nil {
		return false, err
	}
	batch := fmt.Sprintf("%s%d-%s/", trashPrefix, time.Now().Unix(), ids.Random())
	var anyMoved, anySpared atomic.Bool
	jobs := c.objects.newJobs(ctx)
	err = jobs.finish(c.objects.bucket.List(ctx, chunksPrefix, func(name string) error {
		if live.has(name) {
			return nil
		}
		return jobs.do(func(ctx context.Context) error {
			if !recent.IsZero() && c.isWrittenSince(ctx, name, recent) {
				anySpared.Store(true)
				return nil
			}
			anyMoved.Store(true)
			return c.move(ctx, name, batch+name)
		})
	}))
	if err != nil || !anyMoved.Load() { // after an error, a move may still be on its way
		return anySpared.Load(), err
	}
	err = c.seal(ctx, batch)
	if errors.Is(err, fs.ErrNotExist) { // another collector has emptied it
		return true, nil
	}
	return anySpared.Load(), err
}

func (c chunkCollector) isWrittenSince(ctx context.Context, name string, since time.Time) bool {
	written, _ := c.objects.bucket.Stat(ctx, name) // after an error, it counts as old
	return !written.Before(since)
}

// seal ends a batch with a list of the uploads that it has to wait for.
func (c chunkCollector) seal(ctx context.Context, batch string) error {
	uploads, err := c.underWay(ctx)
	if err != nil {
		return err
	}
	_, err = c.objects.writeMessage(ctx, batch+sealName, &storepb.Seal{Format: Format, Uploads: uploads})
	return err
}

// oldestUpload returns when it began, or zero if there is none.
func (c chunkCollector) oldestUpload(ctx context.Context) (oldest time.Time, _ error) {
	uploads, err := c.underWay(ctx)
	for _, ref := range uploads {
		began, err := c.objects.bucket.Stat(ctx, uploadsPrefix+refPath(ref))
		if err != nil {
			continue
		}
		if oldest.IsZero() || began.Before(oldest) {
			oldest = began
		}
	}
	return oldest, err
}

// trashBatches returns the prefixes of those in the trash.
func trashBatches(ctx context.Context, b bucket.Bucket) ([]string, error) {
	found := map[string]bool{}
	err := b.List(ctx, trashPrefix, func(name string) error {
		batch, _, _ := strings.Cut(strings.TrimPrefix(name, trashPrefix), "/")
		found[trashPrefix+batch+"/"] = true
		return nil
	})
	return slices.Collect(maps.Keys(found)), err
}

func (c chunkCollector) move(ctx context.Context, from, to string) error {
	if err := c.objects.bucket.Move(ctx, from, to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // another collector was first
}

// emptyTrash deals with each batch that it safely can.
func (c chunkCollector) emptyTrash(ctx context.Context) (waiting bool, _ error) {
	batches, err := trashBatches(ctx, c.objects.bucket)
	if err != nil {
		return false, err
	}
	var ready []string
	for _, batch := range batches {
		state, err := c.stateOf(ctx, batch)
		if err != nil {
			return false, err
		}
		switch state {
		case batchReady:
			ready = append(ready, batch)
		case batchWaiting:
			waiting = true
		case batchAbandoned:
			if err := c.empty(ctx, batch, func(string) bool { return true }); err != nil {
				return false, err
			}
			waiting = true // the next round moves its garbage to the trash again
		}
	}
	if len(ready) == 0 {
		return waiting, nil
	}
	live, err := c.live(ctx)
	if err != nil {
		return waiting, err
	}
	for _, batch := range ready {
		if err := c.empty(ctx, batch, live.has); err != nil {
			return waiting, err
		}
	}
	return waiting, nil
}

type batchState int

const (
	batchOpen batchState = iota // its collector may still be at work
	batchAbandoned
	batchWaiting
	batchReady
)

func (c chunkCollector) stateOf(ctx context.Context, batch string) (batchState, error) {
	seal := &storepb.Seal{}
	err := c.objects.readMessage(ctx, batch+sealName, seal, Format)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		// A remote move is a copy and a delete. If we put the chunk back between the
		// two, the delete would take the only one.
		if !c.objects.bucket.Remote() || time.Since(batchTime(batch)) > abandonedAfter {
			return batchAbandoned, nil
		}
		return batchOpen, nil
	}
	if err != nil {
		return 0, err
	}
	open, err := c.underWay(ctx)
	for _, ref := range open {
		if slices.ContainsFunc(seal.Uploads, func(then *nodepb.StoredRef) bool { return compareRefs(ref, then) == 0 }) {
			return batchWaiting, nil
		}
	}
	return batchReady, err
}

// batchTime reads from a batch's name when it was begun.
func batchTime(batch string) time.Time {
	began, _, _ := strings.Cut(strings.TrimPrefix(batch, trashPrefix), "-")
	seconds, _ := strconv.ParseInt(began, 10, 64)
	return time.Unix(seconds, 0)
}

// empty puts back the chunks of a batch that are wanted, and deletes the rest.
func (c chunkCollector) empty(ctx context.Context, batch string, wanted func(name string) bool) error {
	jobs := c.objects.newJobs(ctx)
	err := jobs.finish(c.objects.bucket.List(ctx, batch+chunksPrefix, func(trashed string) error {
		return jobs.do(func(ctx context.Context) error {
			name := strings.TrimPrefix(trashed, batch)
			if !wanted(name) {
				return c.objects.bucket.Delete(ctx, trashed)
			}
			return c.move(ctx, trashed, name)
		})
	}))
	if err == nil {
		err = c.objects.bucket.Delete(ctx, batch+sealName)
	}
	c.objects.bucket.Prune(batch)
	return err
}
