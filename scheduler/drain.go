package scheduler

import (
	"context"
	"errors"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// maxMoves is low, since moves that share a CPU pause their sandboxes for longer.
const maxMoves = 4

// changeOrders commits an edit of the operator's orders.
func (l *leader) changeOrders(ctx context.Context, edit func(*schedulerpb.OperatorState)) error {
	const key = "the orders"
	if err := l.busy.lock(ctx, key); err != nil {
		return err
	}
	defer l.busy.unlock(key)
	orders := proto.CloneOf(l.record.OperatorState())
	edit(orders)
	_, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_SetOperatorState{SetOperatorState: orders}})
	return rpcError(err)
}

func (s *scheduler) SetDrain(ctx context.Context, req *schedulerpb.SetDrainRequest) (*schedulerpb.SetDrainResponse, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	if req.Node != "" && s.fleet.Node(req.Node).Report == nil && !slices.Contains(s.record.OperatorState().DrainingNodes, req.Node) {
		return nil, connect.NewError(connect.CodeNotFound, nil)
	}
	return &schedulerpb.SetDrainResponse{}, l.changeOrders(ctx, func(o *schedulerpb.OperatorState) {
		switch {
		case req.Node != "":
			o.DrainingNodes = slices.DeleteFunc(o.DrainingNodes, func(node string) bool { return node == req.Node })
			if req.Drain {
				o.DrainingNodes = append(o.DrainingNodes, req.Node)
			}
		case req.DurationMs == 0:
			o.Draining, o.DrainingUntilUnixMs = req.Drain, 0
		case !o.Draining || o.DrainingUntilUnixMs != 0: // a drill does not end an operator's drain
			o.Draining, o.DrainingUntilUnixMs = req.Drain, time.Now().UnixMilli()+req.DurationMs
		}
	})
}

// evacuate moves the sandboxes that a drain, a reservation or their tenant's list of regions sends away.
func (l *leader) evacuate() {
	moves := l.newChores(maxMoves)
	defer moves.finish()
	for l.sleep(tick) {
		if until := l.record.OperatorState().DrainingUntilUnixMs; until != 0 && time.Now().UnixMilli() > until {
			_ = l.changeOrders(l.ctx, func(o *schedulerpb.OperatorState) { // or the next leader does
				if o.DrainingUntilUnixMs == until {
					o.Draining, o.DrainingUntilUnixMs = false, 0
				}
			})
		}
		for _, s := range l.evacuees() {
			if s.Confirmed && s.Pausing == nil && l.checkSettled(s) == nil && l.cares.get(s.Id).moving.isOver() {
				moves.try(s.Id, func() {
					err := l.moveOut(s.Id)
					l.cares.edit(s.Id, func(c *care) { c.moving = setbackOf(err) })
				})
			}
		}
	}
}

func (l *leader) evacuees() (all []*state.Sandbox) {
	orders := l.record.OperatorState()
	if orders.Draining {
		return l.record.All()
	}
	for _, node := range orders.DrainingNodes {
		all = append(all, l.record.OnNode(node)...)
	}
	directory := l.directory.Current()
	for id := range directory.Tenants {
		if !directory.Allows(id, nil, l.cfg.Region.Name) {
			all = append(all, l.record.OfTenant(id)...)
		}
	}
	return all
}

// moveOut is called with the sandbox held in busy.
func (l *leader) moveOut(id string) error {
	s, orders := l.record.Get(id), l.record.OperatorState()
	if s == nil || s.Pausing != nil || l.checkSettled(s) != nil || !l.isSentAway(s) {
		return nil
	}
	var regions []string
	isOpen := func(node string) bool { return !slices.Contains(orders.DrainingNodes, node) }
	if !orders.Draining && l.allows(s, l.cfg.Region.Name) && slices.ContainsFunc(l.members(), isOpen) {
		regions = []string{""}
	}
	if l.mayAskFederation() {
		regions = append(regions, l.destinations(s)...)
	}
	switch {
	case len(regions) > 0:
	case len(s.Mounts) > 0:
		return errVolumesStay
	case len(l.otherAllowed(s)) == 0:
		return errors.New("it may be in no other region")
	case !l.mayAskFederation():
		return errNoTitles
	default:
		return errors.New("every other region that it may be in is down or draining")
	}
	_, err := l.move(s, regions, true)
	return err
}

// addProgress adds what an operator watches during a drain or a failover.
func (l *leader) addProgress(status *schedulerpb.StatusResponse) {
	assigned := map[string]uint32{}
	status.Stuck, status.Replicas = map[string]string{}, uint32(len(l.record.Replicas()))
	for _, s := range l.record.All() {
		status.Sandboxes++
		if s.Durable() {
			status.Durable++
		}
		if !s.Paused() || s.InTransit {
			assigned[s.Node]++
		}
		if problem := l.cares.get(s.Id).moving.problem; problem != "" && len(status.Stuck) < api.MaxStuck && (s.InTransit || l.isSentAway(s)) {
			status.Stuck[s.Id] = problem
		}
	}
	l.addRemains(status)
	l.addLosses(status, "")
	status.Problems = l.problems()
	for _, node := range status.Nodes {
		node.Assigned = assigned[node.Report.Node]
	}
	l.addVolumeProgress(status)
}

func (l *leader) isSentAway(s *state.Sandbox) bool {
	orders := l.record.OperatorState()
	return orders.Draining || !l.allows(s, l.cfg.Region.Name) || !s.Paused() && slices.Contains(orders.DrainingNodes, s.Node)
}
