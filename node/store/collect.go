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

const (
	sealName = "seal"
	// collectTimeout is far less than abandonedAfter, whatever the hosts' clocks say.
	collectTimeout = 20 * time.Minute
	abandonedAfter = time.Hour
)

// A collector frees the chunks of snapshots, or those of volumes.
type collector struct {
	*Store
	// live returns the chunks that manifests name, and underWay the uploads that may name more.
	live     func(context.Context) (*chunkSet, error)
	underWay func(context.Context) ([]*nodepb.StoredRef, error)
}

// Collect frees the chunks and packs that no snapshot or volume has. It reports whether some have to
// wait for uploads, and so for another call.
func (s *Store) Collect(ctx context.Context) (waiting bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	if err := s.present(ctx); err != nil {
		return false, s.explain(err)
	}
	volumes := s.Volumes()
	snapshotsWait, snapshotsErr := collector{s, s.liveChunks, s.uploads}.collect(ctx)
	volumesWait, volumesErr := collector{volumes.objects, volumes.liveChunks, volumes.drafts}.collect(ctx)
	packsWait, packsErr := s.collectPacks(ctx)
	err = errors.Join(snapshotsErr, volumesErr, packsErr, s.bucket.Tidy(ctx, abandonedAfter))
	return snapshotsWait || volumesWait || packsWait, s.explain(err)
}

func (s collector) collect(ctx context.Context) (waiting bool, err error) {
	// Batches that an earlier call left are emptied even if no more can be made.
	spared, condemnErr := s.condemn(ctx)
	waiting, err = s.emptyTrash(ctx)
	return waiting || spared, errors.Join(condemnErr, err)
}

// condemn makes a batch of the chunks that no manifest names. It spares those
// that an upload under way may have written, only to save them the trip.
func (s collector) condemn(ctx context.Context) (spared bool, err error) {
	live, err := s.live(ctx)
	if err != nil {
		return false, err
	}
	recent, err := s.oldestUpload(ctx)
	if err != nil {
		return false, err
	}
	batch := fmt.Sprintf("%s%d-%s/", trashPrefix, time.Now().Unix(), ids.Random())
	var anyMoved, anySpared atomic.Bool
	crew := s.newCrew(ctx)
	err = crew.finish(s.bucket.List(ctx, chunksPrefix, func(name string) error {
		if live.has(name) {
			return nil
		}
		return crew.do(func(ctx context.Context) error {
			if !recent.IsZero() {
				if written, _ := s.bucket.Stat(ctx, name); !written.Before(recent) {
					anySpared.Store(true)
					return nil
				}
			}
			anyMoved.Store(true)
			return s.move(ctx, name, batch+name)
		})
	}))
	if err != nil || !anyMoved.Load() { // after an error, a move may still be on its way
		return anySpared.Load(), err
	}
	seal := &storepb.Seal{Format: Format}
	if seal.Uploads, err = s.underWay(ctx); err == nil {
		_, err = s.writeMessage(ctx, batch+sealName, seal)
	}
	if errors.Is(err, fs.ErrNotExist) { // another collector has emptied it
		return true, nil
	}
	return anySpared.Load(), err
}

// oldestUpload returns when it began, or zero if there is none.
func (s collector) oldestUpload(ctx context.Context) (oldest time.Time, _ error) {
	uploads, err := s.underWay(ctx)
	for _, ref := range uploads {
		if began, err := s.bucket.Stat(ctx, uploadsPrefix+refPath(ref)); err == nil && (oldest.IsZero() || began.Before(oldest)) {
			oldest = began
		}
	}
	return oldest, err
}

// batches returns the prefixes of those in the trash.
func (s *Store) batches(ctx context.Context) ([]string, error) {
	found := map[string]bool{}
	err := s.bucket.List(ctx, trashPrefix, func(name string) error {
		batch, _, _ := strings.Cut(strings.TrimPrefix(name, trashPrefix), "/")
		found[trashPrefix+batch+"/"] = true
		return nil
	})
	return slices.Collect(maps.Keys(found)), err
}

func (s *Store) move(ctx context.Context, from, to string) error {
	if err := s.bucket.Move(ctx, from, to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // another collector was first
}

// uploads returns those that are under way.
func (s *Store) uploads(ctx context.Context) (open []*nodepb.StoredRef, _ error) {
	marked, err := s.refsUnder(ctx, uploadsPrefix)
	if err != nil {
		return nil, err
	}
	for _, ref := range marked {
		// A marker can outlast its upload, if the node ended between two requests.
		if _, err := s.bucket.Stat(ctx, snapshotsPrefix+refPath(ref)); errors.Is(err, fs.ErrNotExist) {
			open = append(open, ref)
		} else if err != nil {
			return nil, err
		}
	}
	return open, nil
}

// emptyTrash deals with each batch that it safely can.
func (s collector) emptyTrash(ctx context.Context) (waiting bool, err error) {
	batches, err := s.batches(ctx)
	if err != nil {
		return false, err
	}
	var ready []string
	for _, batch := range batches {
		switch state, err := s.stateOf(ctx, batch); {
		case err != nil:
			return false, err
		case state == batchReady:
			ready = append(ready, batch)
		case state == batchWaiting:
			waiting = true
		case state == batchAbandoned:
			if err := s.empty(ctx, batch, func(string) bool { return true }); err != nil {
				return false, err
			}
			waiting = true // they are condemned anew
		}
	}
	if len(ready) == 0 {
		return waiting, nil
	}
	live, err := s.live(ctx)
	for _, batch := range ready {
		if err == nil {
			err = s.empty(ctx, batch, live.has)
		}
	}
	return waiting, err
}

type batchState int

const (
	batchOpen batchState = iota // its collector may still be at work
	batchAbandoned
	batchWaiting
	batchReady
)

func (s collector) stateOf(ctx context.Context, batch string) (batchState, error) {
	seal := &storepb.Seal{}
	err := s.readMessage(ctx, batch+sealName, seal, Format)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		// A remote move is a copy and a delete. If we put the chunk back between the
		// two, the delete would take the only one.
		began, _, _ := strings.Cut(strings.TrimPrefix(batch, trashPrefix), "-")
		if seconds, _ := strconv.ParseInt(began, 10, 64); !s.bucket.Remote() || time.Since(time.Unix(seconds, 0)) > abandonedAfter {
			return batchAbandoned, nil
		}
		return batchOpen, nil
	}
	if err != nil {
		return 0, err
	}
	open, err := s.underWay(ctx)
	for _, ref := range open {
		if slices.ContainsFunc(seal.Uploads, func(then *nodepb.StoredRef) bool { return compareRefs(ref, then) == 0 }) {
			return batchWaiting, nil
		}
	}
	return batchReady, err
}

// empty puts back the chunks of a batch that are wanted, and deletes the rest.
func (s *Store) empty(ctx context.Context, batch string, wanted func(name string) bool) error {
	crew := s.newCrew(ctx)
	err := crew.finish(s.bucket.List(ctx, batch+chunksPrefix, func(trashed string) error {
		return crew.do(func(ctx context.Context) error {
			name := strings.TrimPrefix(trashed, batch)
			if !wanted(name) {
				return s.bucket.Delete(ctx, trashed)
			}
			return s.move(ctx, trashed, name)
		})
	}))
	if err == nil {
		err = s.bucket.Delete(ctx, batch+sealName)
	}
	s.bucket.Prune(batch)
	return err
}
