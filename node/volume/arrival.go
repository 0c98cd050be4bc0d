package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

// lostInodes is more than a volume can have used without a copy. Mounts may remember those
// numbers, so they are skipped.
const lostInodes = 1 << 30

// An arrival brings a volume from the store to this node. It fetches ahead while the volume has
// another home, so that little is left to fetch once nobody serves it.
type arrival struct {
	home    *Home
	fetcher fetcher
	cancel  context.CancelFunc
	done    chan struct{}
	wake    chan struct{}

	// record is the volume as the leader last described it.
	record    atomic.Pointer[volumepb.Volume]
	fetchedNs atomic.Int64
	problem   atomic.Pointer[string]

	claimedEpoch uint64
	claimedAt    time.Time
}

// startArrival is called with the home's mu held.
func (h *Home) startArrival(record *volumepb.Volume) *arrival {
	ctx, cancel := context.WithCancel(h.ctx)
	a := &arrival{
		home: h, fetcher: fetcher{dir: h.path(record.Id + scratchInfix + ids.Random()), store: h.target.store},
		cancel: cancel, done: make(chan struct{}), wake: make(chan struct{}, 1),
	}
	a.record.Store(record)
	go func() {
		defer close(a.done)
		defer cancel()
		a.run(ctx)
		h.mu.Lock()
		if h.arrivals[record.Id] == a {
			delete(h.arrivals, record.Id)
		}
		h.mu.Unlock()
		h.removeAll(a.fetcher.dir)
	}()
	return a
}

func (a *arrival) update(record *volumepb.Volume) {
	if old := a.record.Swap(record); old.Arriving != record.Arriving {
		select {
		case a.wake <- struct{}{}:
		default:
		}
	}
}

func (a *arrival) run(ctx context.Context) {
	for ctx.Err() == nil {
		record := a.record.Load()
		var err error
		if record.Arriving {
			err = a.takeOver(ctx, record)
		} else {
			err = a.fetchAhead(ctx, record)
		}
		switch {
		case err == nil && record.Arriving:
			return
		case err == nil:
			a.problem.Store(nil)
		default:
			isNews := a.problem.Swap(new(describeProblem(err))) == nil
			if isNews && ctx.Err() == nil {
				a.home.logger.Warn("fetching a volume from the store; it is tried again", "volume", record.Id, "error", err)
			}
		}
		select {
		case <-ctx.Done():
		case <-a.wake:
		case <-time.After(a.home.timing.retry):
		}
	}
}

func (a *arrival) fetchAhead(ctx context.Context, record *volumepb.Volume) error {
	m, err := a.fetcher.store.Volumes().Latest(ctx, record)
	if err != nil {
		return err
	}
	if err := a.fetcher.fetch(ctx, m); err != nil {
		return err
	}
	a.fetchedNs.Store(m.Copy.UnixNs)
	return nil
}

// takeOver returns nil once this node serves the volume.
func (a *arrival) takeOver(ctx context.Context, record *volumepb.Volume) error {
	if a.claimedEpoch != record.Epoch {
		if err := a.fetcher.store.Volumes().Claim(ctx, record); err != nil {
			return err
		}
		a.claimedEpoch = record.Epoch
		a.claimedAt = time.Now()
	}
	if !record.HandedOver {
		// A tenth more allows for clocks whose rates differ.
		term := a.home.timing.lease
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Until(a.claimedAt.Add(term + term/10))):
		}
	}
	m, err := a.adoptCopy(ctx, record)
	if err != nil {
		return err
	}
	if err := a.fetcher.fetch(ctx, m); err != nil {
		return err
	}
	if err := a.fetcher.complete(m.Copy); err != nil {
		return err
	}
	if err := a.home.install(ctx, record.Id, a.fetcher.dir); err != nil {
		return err
	}
	origin := m.Copy.Origin
	a.home.logger.Info("a volume has arrived", "volume", record.Id,
		"copy", time.Unix(0, origin.CopyUnixNs).UTC(), "mayLackWrites", origin.MayLackWrites)
	return nil
}

// adoptCopy commits the latest copy under the new epoch, where no earlier home can replace it.
func (a *arrival) adoptCopy(ctx context.Context, record *volumepb.Volume) (*storepb.VolumeManifest, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	volumes := a.fetcher.store.Volumes()
	draft, err := volumes.Begin(ctx, record)
	if err != nil {
		return nil, err
	}
	defer draft.Close(ctx)
	m, err := volumes.Latest(ctx, record)
	if err != nil {
		return nil, err
	}
	if epoch := m.Copy.GetVolume().GetEpoch(); epoch > record.Epoch {
		return nil, fmt.Errorf("the store has it under a later epoch, %d, than the region's record", epoch)
	}

	about := proto.CloneOf(m.Copy)
	about.Volume = identityOf(record)
	if !about.Settled {
		about.HistoryId = newHistoryID()
		about.LastInode += lostInodes
	}
	// An earlier arrival may have ended before the leader heard what it had found.
	mayLackWrites := !about.Settled || about.Origin.GetMayLackWrites()
	about.Settled = true
	about.Origin = &volumepb.Origin{CopyUnixNs: about.UnixNs, MayLackWrites: mayLackWrites}
	draft.StartFrom(m)
	return draft.Commit(ctx, about)
}

func newHistoryID() uint64 { return uint64(time.Now().UnixNano()) }

// identityOf leaves out what changes within an epoch.
func identityOf(record *volumepb.Volume) *volumepb.Volume {
	return &volumepb.Volume{
		Id: record.Id, Tenant: record.Tenant, Name: record.Name,
		LimitBytes: record.LimitBytes, CreatedUnixMs: record.CreatedUnixMs, Epoch: record.Epoch,
	}
}

func (a *arrival) status() *volumepb.Status {
	record := a.record.Load()
	status := &volumepb.Status{VolumeId: record.Id, Epoch: record.Epoch, CopyUnixNs: a.fetchedNs.Load()}
	if problem := a.problem.Load(); problem != nil {
		status.Problem = *problem
	}
	switch {
	case record.Arriving:
		status.State = volumepb.Status_STATE_ARRIVING
	case status.CopyUnixNs != 0:
		status.State = volumepb.Status_STATE_FETCHED
	default:
		status.State = volumepb.Status_STATE_FETCHING
	}
	return status
}

// install makes a complete directory the volume's, once any earlier one has been set aside.
func (h *Home) install(ctx context.Context, id, dir string) error {
	if old := h.volume(id); old != nil {
		old.supersede()
		if err := awaitDone(ctx, old.done); err != nil {
			return err
		}
	}
	h.dirMu.Lock()
	defer h.dirMu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	// Without a header it is half made, or half erased.
	if _, err := readHeader(h.path(id)); !errors.Is(err, os.ErrNotExist) {
		return errors.Join(fmt.Errorf("%s is in the way; move it elsewhere", h.path(id)), err)
	}
	if err := os.RemoveAll(h.path(id)); err != nil {
		return err
	}
	if err := h.rename(dir, h.path(id)); err != nil {
		return err
	}
	return h.load(id)
}
