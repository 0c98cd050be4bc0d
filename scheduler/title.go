package scheduler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/state"
)

// The federation's title says whose a sandbox is, and which one region may take it.
// Before a leader asks for a change, it marks the record as unsettled or leaving. If it
// never hears the answer, any leader claims the title again: that bars the change if
// it has not been made, and tells if it has.

// auditEvery is how often replicas and traces are compared with their titles, in case
// word of a change was lost.
const auditEvery = 15 * time.Second

var errNoTitles = unavailable("the federation is unavailable, and it decides where a sandbox belongs; try again")

// titleKey is held in busy while a sandbox's title or replica changes.
func titleKey(id string) string { return "title " + id }

func (l *leader) standing(region string) *directorypb.LeaseStatus {
	return l.directory.Current().LeaseStatuses[region]
}

// withTitle calls fn with a sandbox as it is once its titleKey is held.
func (l *leader) withTitle(ctx context.Context, id string, fn func(*state.Sandbox) error) error {
	if err := l.busy.lock(ctx, titleKey(id)); err != nil {
		return err
	}
	defer l.busy.unlock(titleKey(id))
	if s := l.record.Get(id); s != nil {
		return fn(s)
	}
	return state.ErrNotFound
}

// mayAskFederation is false while its titles do not show a forced failover yet.
func (l *leader) mayAskFederation() bool {
	return !l.tenure.get().alone && !l.fault.IsCut() && l.tenure.lapsedFor(l.clock()) < lease.Term/2
}

func (l *leader) retitle(ctx context.Context, change *directorypb.OwnershipChange) (*directorypb.Ownership, error) {
	if !l.mayAskFederation() {
		return nil, errNoTitles
	}
	title, err := l.directory.Retitle(ctx, change)
	if err != nil && !connect.IsWireError(err) {
		return nil, errNoTitles
	}
	return title, err
}

// needsClaim reports whether a sandbox's title has to be made or confirmed, and can be.
func (l *leader) needsClaim(s *state.Sandbox) bool {
	h := l.tenure.get()
	unsure := s.Ownership.GetLeaving() || s.Ownership.GetUnsettled() && !l.busy.isHeld(copyKey(s.Id))
	return !h.alone && l.clock() < h.until && (unsure || s.Durable() && (s.Ownership == nil || s.Ownership.Generation < h.generation))
}

func (l *leader) reclaim(id string) {
	if s := l.record.Get(id); s != nil && l.needsClaim(s) && l.claim(l.ctx, s) == nil && !s.Paused() && s.Durable() {
		l.lendNow(s.Node)
	}
}

// claim makes or confirms a sandbox's title as the record has it. The caller holds titleKey.
func (l *leader) claim(ctx context.Context, s *state.Sandbox) error {
	_, err := l.changeTitle(ctx, s, l.cfg.Region.Name, s.Ownership.GetStandby())
	return err
}

// changeTitle makes the record agree with whatever the title is afterwards. It returns
// the sandbox, or state.ErrNotFound if that is not this region's any more.
func (l *leader) changeTitle(ctx context.Context, s *state.Sandbox, owner, standby string) (*state.Sandbox, error) {
	known := s.Ownership.GetSerial()
	title, err := l.retitle(ctx, &directorypb.OwnershipChange{Id: s.Id, Serial: known, Owner: owner, Standby: standby})
	switch {
	case err != nil:
		return nil, err
	case title.Serial == known:
		return nil, unavailable("region %s has no lease from the federation; try again", owner)
	case title.Owner != l.cfg.Region.Name:
		if err := l.depart(s.Id, known, title); err != nil {
			return nil, err
		}
		return nil, state.ErrNotFound
	}
	updated, err := l.setCustody(&statepb.SetOwnership{Id: s.Id, Ownership: custodyOf(title)})
	if old := s.Ownership.GetStandby(); err == nil && old != title.Standby {
		l.notify(old, s.Id)
	}
	return updated, err
}

func custodyOf(title *directorypb.Ownership) *schedulerpb.OwnershipState {
	return &schedulerpb.OwnershipState{Serial: title.Serial, Generation: title.Generation, Standby: title.Standby}
}

func (l *leader) setCustody(set *statepb.SetOwnership) (*state.Sandbox, error) {
	return l.update(&statepb.Entry{Kind: &statepb.Entry_SetOwnership{SetOwnership: set}})
}

// depart discards what this region has of a sandbox whose title is another's, or has ended.
func (l *leader) depart(id string, known uint64, title *directorypb.Ownership) error {
	depart := &statepb.Depart{Id: id, Serial: title.GetSerial(), KnownSerial: known}
	removed, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Depart{Depart: depart}})
	for _, s := range removed {
		if !s.Ownership.GetLeaving() {
			l.cfg.Logger.Warn("discarding a stale copy of a sandbox", "sandbox", id, "owner", title.GetOwner())
		}
		l.garbage.notice()
		if s.Node != "" {
			go l.stop(s.Node, stopOf(s))
		}
	}
	return err
}

// endTitle ends that of a sandbox which has been removed here, unless another region has taken it.
func (l *leader) endTitle(ctx context.Context, trace *statepb.Tombstone) error {
	title, err := l.retitle(ctx, &directorypb.OwnershipChange{Id: trace.Id})
	if err != nil {
		return err
	}
	l.notify(trace.Standby, trace.Id)
	return l.depart(trace.Id, trace.Serial, title)
}

// checkEnded returns nil if a sandbox that is not on record can be nowhere else either,
// and otherwise an error with that code.
func (l *leader) checkEnded(ctx context.Context, id string, code connect.Code) error {
	trace := l.record.Tombstone(id)
	if trace != nil && !trace.Left && !trace.Certain {
		if err := l.endTitle(ctx, trace); err != nil {
			return connect.NewError(code, errors.New("it has been ended here, but the federation has not confirmed that its standby will not take it"))
		}
		trace = l.record.Tombstone(id)
	}
	if trace.GetLeft() || l.record.Get(id) != nil {
		return elsewhere("it has moved")
	}
	return nil
}

// watchTraces ends the titles of removed sandboxes, and drops the traces that have none.
func (l *leader) watchTraces() {
	ends := l.newChores(maxCommands)
	defer ends.finish()
	for audited := time.Now(); l.sleep(tick); {
		if !l.mayAskFederation() {
			continue
		}
		left := map[string]*statepb.Tombstone{}
		for _, trace := range l.record.Tombstones() {
			if trace.Left {
				left[trace.Id] = trace
			} else {
				ends.try(titleKey(trace.Id), func() { _ = l.endTitle(l.ctx, trace) })
			}
		}
		if time.Since(audited) < auditEvery {
			continue
		}
		audited = time.Now()
		titles, err := l.directory.Ownerships(l.ctx, slices.Collect(maps.Keys(left)))
		for id, trace := range left {
			if err == nil && titles[id] == nil {
				err = l.depart(id, trace.Serial, nil)
			}
		}
	}
}
