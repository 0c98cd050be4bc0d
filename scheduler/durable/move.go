package durable

import (
	"context"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/volumes"
)

const (
	// moveTimeout is as long as a node gives a job, and less than a gateway waits.
	moveTimeout = 20 * time.Minute
	// While a pre-copy takes longer than quickCopy, what has changed meanwhile is sent too, up
	// to maxCatchUps times.
	quickCopy   = time.Second
	maxCatchUps = 2
)

// ThisRegion stands for another node of this region, among the regions that a move may go to.
const ThisRegion = ""

// A Mover moves sandboxes, durable or not, with a short pause. It copies one while it runs, pauses
// it, and copies the little that has changed. Whatever fails from then on, the record has the
// sandbox in transit, and the region that owns it resumes it.
type Mover struct {
	term      *term.Term
	peers     *peers.Peers
	lease     *leases.Region
	store     *storage.Store
	placer    *copies.Placer
	saver     *copies.Saver
	ownership *Ownership
	transit   *transit
	protector *Protector
}

// A destination is another region, or else a node of this one.
type destination struct {
	region string
	node   string
	// base is the latest snapshot that has been sent, as it is known there.
	base *nodepb.Saved
}

// Migrate returns once a sandbox is another region's, and runs there unless it was paused.
func (m *Mover) Migrate(ctx context.Context, req *schedulerpb.MigrateRequest) (*schedulerpb.ResumeResponse, error) {
	s, err := m.lease.FindAvailable(req.Ref)
	switch {
	case err != nil:
		return nil, err
	case req.Region == m.term.Region: // perhaps by an earlier attempt of this call
		return m.confirmHere(ctx, s)
	case s.Gpus > 0:
		return nil, copies.CheckNoGPUs(s, "migrate")
	case len(s.Mounts) > 0:
		return nil, failure.Errorf(failure.Conflict, "the sandbox cannot migrate: %v", volumes.ErrMounted)
	case !m.peers.Allows(s, req.Region):
		return nil, failure.Errorf(failure.Conflict,
			"the sandbox may not be in region %s: see its skerry.regions, and its tenant's regions", req.Region)
	case !m.lease.MayAskFederation():
		return nil, ErrNoFederation
	}
	s, unlock, err := m.saver.Acquire(ctx, s.Id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return m.move(ctx, s, []string{req.Region}, false)
}

func (m *Mover) confirmHere(ctx context.Context, s *state.Sandbox) (*schedulerpb.ResumeResponse, error) {
	if err := m.term.Log.Verify(); err != nil {
		return nil, err
	}
	s, err := m.protector.Acknowledge(ctx, s)
	if err != nil {
		return nil, err
	}
	return &schedulerpb.ResumeResponse{Sandbox: s}, nil
}

// Evacuate moves a sandbox to the first of some regions that takes it, whatever its tenant's
// quota is there. The caller holds the Sandbox lock.
func (m *Mover) Evacuate(s *state.Sandbox, regions []string) error {
	_, err := m.move(m.term.Context(), s, regions, true)
	return err
}

// move does not stop halfway for a caller who has left.
func (m *Mover) move(
	caller context.Context, s *state.Sandbox, regions []string, ignoreQuota bool,
) (*schedulerpb.ResumeResponse, error) {
	ctx, cancel := context.WithTimeout(telemetry.Carry(m.term.Context(), caller), moveTimeout)
	defer cancel()
	began := time.Now()
	first, err := m.saver.Capture(ctx, s, &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_CHECKPOINT})
	if err != nil {
		return nil, err
	}
	defer first.Pin.Release()
	to, err := m.chooseDestination(ctx, s, first.Saved, regions, ignoreQuota)
	if err != nil {
		return nil, err
	}
	if s.Paused() {
		return m.transit.handOver(ctx, s, to.region, to.base)
	}
	if to.region != ThisRegion && s.Ownership.GetSerial() == 0 { // now, and not during the pause
		if err := m.ownership.lockAndClaim(ctx, s.Id); err != nil {
			return nil, err
		}
	}

	for i := 0; i < maxCatchUps && time.Since(began) > quickCopy; i++ {
		began = time.Now()
		later, err := m.saver.Capture(ctx, s, &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_CHECKPOINT, TrustChunks: true})
		if err != nil {
			return nil, err
		}
		defer later.Pin.Release()
		if err := m.send(ctx, s, later.Saved, to, true); err != nil {
			return nil, err
		}
	}
	return m.pauseAndFinish(ctx, s, to)
}

// chooseDestination sends a snapshot to the first of some regions that takes it.
func (m *Mover) chooseDestination(
	ctx context.Context, s *state.Sandbox, saved *nodepb.Saved, regions []string, ignoreQuota bool,
) (*destination, error) {
	err := ErrNoDestination
	for _, region := range regions {
		to := &destination{region: region}
		if err = m.send(ctx, s, saved, to, ignoreQuota); err == nil {
			return to, nil
		}
	}
	return nil, err
}

func (m *Mover) pauseAndFinish(
	ctx context.Context, s *state.Sandbox, to *destination,
) (*schedulerpb.ResumeResponse, error) {
	defer m.transit.resume(s.Id) // it runs here again, unless it has left
	s, err := m.saver.BeginPause(s, &nodepb.Capture{TrustChunks: true}, &statepb.BeginPause{Transit: true})
	if err != nil {
		return nil, err
	}
	s, err = m.saver.FinishPause(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := m.send(ctx, s, s.Saved, to, true); err != nil {
		return nil, err
	}
	if to.region == ThisRegion {
		return m.transit.runOn(ctx, s, to.node)
	}
	return m.transit.handOver(ctx, s, to.region, to.base)
}

// send makes a snapshot ready to restore at a destination, and makes it the destination's base.
func (m *Mover) send(
	ctx context.Context, s *state.Sandbox, saved *nodepb.Saved, to *destination, ignoreQuota bool,
) error {
	if to.region == ThisRegion {
		return m.sendToNode(ctx, s, saved, to)
	}
	there, err := copyToRegion(ctx, m.store, m.peers, to.region, &schedulerpb.ReceiveRequest{
		Sandbox:     s,
		Saved:       saved,
		ToRun:       !s.Asleep(),
		Base:        to.base,
		TrustChunks: to.base != nil,
		IgnoreQuota: ignoreQuota,
	})
	to.base = there
	return err
}

func (m *Mover) sendToNode(ctx context.Context, s *state.Sandbox, saved *nodepb.Saved, to *destination) error {
	if to.node == "" {
		node, err := m.placer.FindNode(s.Tenant, saved)
		if err != nil {
			return failure.Errorf(failure.Unavailable, "no other node of region %s can take it", m.term.Region)
		}
		to.node = node
	}
	if err := m.store.Parts.Install(ctx, to.node, saved); err != nil {
		return err
	}
	err := m.store.Unpack(ctx, to.node, &nodepb.StoredRef{Tenant: s.Tenant, Id: saved.Id}, to.base.GetId())
	to.base = saved
	return err
}
