// Package drain empties a node or a region: because an operator drains it, or because it is no
// longer a place for some tenant.
package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/volumes"
)

// maxMoves is low, since moves that share a CPU pause their sandboxes for longer.
const maxMoves = 4

// A Drainer moves the sandboxes that a drain, a reservation or their tenant's list of regions
// sends away. It is safe for concurrent use.
type Drainer struct {
	Term     *term.Term
	Nodes    *nodes.Client
	Peers    *peers.Peers
	Lease    *leases.Region
	Mover    *durable.Mover
	Statuses *durable.Statuses
}

// Set begins or ends the drain of a node, or of the region.
func (d *Drainer) Set(ctx context.Context, req *schedulerpb.SetDrainRequest) error {
	if req.Node != "" {
		return d.setNode(ctx, req.Node, req.Drain)
	}
	return d.Term.ChangeOperatorState(ctx, func(o *schedulerpb.OperatorState) {
		isOpenEnded := o.Draining && o.DrainingUntilUnixMs == 0
		switch {
		case req.DurationMs == 0:
			o.Draining = req.Drain
			o.DrainingUntilUnixMs = 0
		case !isOpenEnded: // a drill does not end an operator's drain
			o.Draining = req.Drain
			o.DrainingUntilUnixMs = time.Now().UnixMilli() + req.DurationMs
		}
	})
}

func (d *Drainer) setNode(ctx context.Context, node string, drain bool) error {
	if d.Nodes.Fleet.Node(node).Report == nil && !slices.Contains(d.Term.Record.OperatorState().DrainingNodes, node) {
		return state.ErrNotFound
	}
	return d.Term.ChangeOperatorState(ctx, func(o *schedulerpb.OperatorState) {
		o.DrainingNodes = slices.DeleteFunc(o.DrainingNodes, func(other string) bool { return other == node })
		if drain {
			o.DrainingNodes = append(o.DrainingNodes, node)
		}
	})
}

// Run moves sandboxes until the term ends.
func (d *Drainer) Run() {
	workers := d.Term.NewWorkers(maxMoves)
	for d.Term.Sleep(term.Tick) {
		d.endIfTimeIsUp()
		for _, s := range d.candidates() {
			if s.Confirmed && d.canMove(s) && d.Statuses.Get(s.Id).Moving.IsOver(time.Now()) {
				workers.TryLocked(&d.Term.Locks.Sandbox, s.Id, func() { d.Statuses.NoteMove(s.Id, d.moveOut(s.Id)) })
			}
		}
	}
}

func (d *Drainer) endIfTimeIsUp() {
	until := d.Term.Record.OperatorState().DrainingUntilUnixMs
	if until == 0 || time.Now().UnixMilli() <= until {
		return
	}
	_ = d.Term.ChangeOperatorState(d.Term.Context(), func(o *schedulerpb.OperatorState) { // or the next leader does
		if o.DrainingUntilUnixMs == until {
			o.Draining = false
			o.DrainingUntilUnixMs = 0
		}
	})
}

// candidates finds those of which IsSentAway may be true, without going through all.
func (d *Drainer) candidates() (all []*state.Sandbox) {
	record := d.Term.Record
	operator := record.OperatorState()
	if operator.Draining {
		return record.All()
	}
	for _, node := range operator.DrainingNodes {
		all = append(all, record.OnNode(node)...)
	}
	directory := d.Term.Directory.Current()
	for tenant := range directory.Tenants {
		if !directory.Allows(tenant, nil, d.Term.Region) {
			all = append(all, record.OfTenant(tenant)...)
		}
	}
	return all
}

// IsSentAway reports whether a sandbox has to leave its node or its region.
func (d *Drainer) IsSentAway(s *state.Sandbox) bool {
	isNodeDraining := !s.Paused() && slices.Contains(d.Term.Record.OperatorState().DrainingNodes, s.Node)
	return isNodeDraining || d.mustLeaveRegion(s)
}

func (d *Drainer) mustLeaveRegion(s *state.Sandbox) bool {
	return d.Term.Record.OperatorState().Draining || !d.Peers.Allows(s, d.Term.Region)
}

func (d *Drainer) canMove(s *state.Sandbox) bool {
	return s.Pausing == nil && d.Lease.CheckAvailable(s) == nil
}

// moveOut is called with the Sandbox lock held.
func (d *Drainer) moveOut(id string) error {
	s := d.Term.Record.Get(id)
	if s == nil || !d.canMove(s) || !d.IsSentAway(s) {
		return nil
	}
	if s.Gpus > 0 {
		return errors.New("it has GPUs, and so cannot move; wait for it to end, or kill it")
	}
	var regions []string
	draining := d.Term.Record.OperatorState().DrainingNodes
	isOpen := func(node string) bool { return !slices.Contains(draining, node) }
	if !d.mustLeaveRegion(s) && slices.ContainsFunc(d.Nodes.WithStore(), isOpen) {
		regions = []string{durable.ThisRegion}
	}
	if d.Lease.MayAskFederation() {
		regions = append(regions, d.Peers.Destinations(s)...)
	}
	switch {
	case len(regions) > 0:
		return d.Mover.Evacuate(s, regions)
	case len(s.Mounts) > 0:
		return volumes.ErrMounted
	case !d.Peers.AllowsAnyOther(s):
		return errors.New("it may be in no other region")
	case !d.Lease.MayAskFederation():
		return durable.ErrNoFederation
	default:
		return durable.ErrNoDestination
	}
}
