package scheduler

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

const (
	maxPlacements = 8
	// nodeWait is how long a sandbox that can go nowhere else waits for a node to come back,
	// unless that is known to be restarting.
	nodeWait = 2 * time.Second
	// startingTimeout replaces commandTimeout once a node has taken the sandbox:
	// by then, moving on would throw away its place in the node's queue.
	startingTimeout = 3 * time.Second
)

// An offer takes one sandbox from node to node until one starts it.
type offer struct {
	*leader
	place  *nodepb.Place // all but the ID and the epoch
	tenant *directorypb.Tenant
	// label is the sandbox's, which its node keeps.
	label []byte
	// lastResort says that no other region can take it.
	lastResort bool
	// patient says that passing over a slow node would cost more than waiting for it.
	patient  bool
	draining []string

	refused  map[string]bool
	refusals []string
	nodeBusy bool
	// turnedAway says that a node which is stopping has done so.
	turnedAway bool
}

func (l *leader) newOffer(place *nodepb.Place) *offer {
	return &offer{
		leader: l, place: place, tenant: l.directory.Current().Tenants[place.Tenant], lastResort: true,
		draining: l.record.OperatorState().DrainingNodes, refused: map[string]bool{},
	}
}

// checkTenant is ahead of the log, which decides. It saves starting a sandbox in vain.
func (o *offer) checkTenant(id string, shape *directorypb.MachineSpec) error {
	if o.tenant == nil { // without its settings, a sandbox could go where it must not
		return unavailable("tenant %s has not reached this region yet", o.place.Tenant)
	}
	return o.explainQuota(o.place.Tenant, o.record.CheckQuota(o.place.Tenant, quotaOf(o.tenant), id, state.ShareOf(shape.GetCpus(), shape.GetMemoryMb())))
}

func (o *offer) reserve(ctx context.Context) (*placement.Reservation, error) {
	for began := time.Now(); ; {
		reservation, err := o.parts().reserve(placement.Request{
			Template: o.place.PoolKey(), Built: o.place.Built, BypassPool: o.place.BypassPool, From: o.place.From,
			StoreID: o.record.StoreID(), Refused: o.refused, Draining: o.draining, MicroVMOnly: o.tenant.GetMicrovmOnly(),
			TryHome: o.patient && !o.turnedAway, Displaced: o.place.Displaced,
		})
		noRoom, _ := errors.AsType[*placement.NoRoomError](err)
		if noRoom == nil {
			return reservation, err
		}
		patience := nodeWait
		if noRoom.Soon {
			patience = nodepb.RestartWait
		}
		if !noRoom.Passing() || !o.lastResort || time.Since(began) > patience || ctx.Err() != nil {
			return nil, o.noRoom(err)
		}
		if !o.sleep(restartPoll) {
			return nil, raftlog.ErrNotLeader // the next one waits on
		}
	}
}

// findNode returns one that could restore a snapshot now, or "".
func (l *leader) findNode(tenant string, from *nodepb.Saved) string {
	node, _ := l.newOffer(&nodepb.Place{Tenant: tenant, From: from}).probe()
	return node
}

// probe is reserve, with no wait and nothing to release.
func (o *offer) probe() (node string, _ error) {
	o.lastResort = false
	reservation, err := o.reserve(o.ctx)
	if err != nil {
		return "", err
	}
	reservation.Release()
	return reservation.Node, nil
}

// ask asks one node until the sandbox runs there. It returns neither a reply nor
// an error if another placement should be tried. A copy that is left behind is an
// orphan for reconcile.
func (o *offer) ask(ctx context.Context, id string, epoch uint64, node string, reservation *placement.Reservation) (*nodepb.Reply, error) {
	if err := o.parts().equip(ctx, node, o.place.From); err != nil {
		reservation.Release()
		if ctx.Err() != nil {
			return nil, err
		}
		o.refused[node] = true
		o.refusals = append(o.refusals, failure.Message(err))
		return nil, nil
	}
	place := proto.CloneOf(o.place)
	place.SandboxId, place.Epoch = id, epoch
	command, timeout := &nodepb.Command{Kind: &nodepb.Command_Place{Place: place}, Label: o.label}, commandTimeout
	if o.patient {
		timeout = startingTimeout
	}
	for ; ; timeout = startingTimeout {
		reply, err := o.sendFor(ctx, node, command, timeout)
		reservation.Release()
		if errors.Is(err, raftlog.ErrNotLeader) {
			return nil, err
		}
		if err != nil {
			o.refusals = append(o.refusals, node+" did not answer")
			return nil, nil
		}
		if isTurnedAway(reply) { // no refusal, since its successor may be asked
			o.turnedAway = true
			return nil, nil
		}
		switch reply.Outcome {
		case nodepb.Outcome_OUTCOME_DONE:
			return reply, nil
		case nodepb.Outcome_OUTCOME_STARTING:
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
		case nodepb.Outcome_OUTCOME_STALE: // the same node may take a higher epoch
			return nil, nil
		default:
			o.refused[node] = true
			o.nodeBusy = o.nodeBusy || reply.Outcome == nodepb.Outcome_OUTCOME_BUSY
			o.refusals = append(o.refusals, node+": "+reply.Detail)
			return nil, nil
		}
	}
}

func (o *offer) noRoom(cause error) error {
	code := connect.CodeUnavailable
	if o.nodeBusy {
		code = connect.CodeResourceExhausted
	}
	return connect.NewError(code, errors.New(strings.Join(append([]string{cause.Error()}, o.refusals...), ", ")))
}

func (o *offer) gaveUp() error { return o.noRoom(fmt.Errorf("%d placements failed", maxPlacements)) }
