// Package copies has the steps that every operation on a sandbox is made of. A copy is one run of
// a sandbox on a node, and is named by the sandbox's ID and an epoch.
//
//   - The Placer finds a node that will start a copy.
//   - The Replacer starts a new copy of a sandbox, and makes it the sandbox's own.
//   - The Saver captures a copy, and pauses it.
//   - The Recoverer keeps what is left of a sandbox whose copy has ended unasked.
package copies

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// MaxAttempts bounds the nodes that are asked to start one copy.
	MaxAttempts = 8
	// nodeWait is how long a sandbox that can go nowhere else waits for a node to come back,
	// unless that is known to be restarting.
	nodeWait = 2 * time.Second
)

// ErrNotStarted means that a node has not started a copy, and that another attempt should be
// made under a higher epoch.
var ErrNotStarted = errors.New("the node has not started the sandbox")

// ErrSilent is ErrNotStarted, from a node that has not answered. It may have started the copy.
var ErrSilent = fmt.Errorf("%w, as far as is known", ErrNotStarted)

// Parts gives nodes what they need to restore a snapshot.
type Parts interface {
	// Reserve is Fleet.Reserve, but also takes a node that has to Install something first.
	Reserve(req placement.Request) (*placement.Reservation, error)
	Install(ctx context.Context, node string, saved *nodepb.Saved) error
}

// A Placer is one term's. It is safe for concurrent use.
type Placer struct {
	term  *term.Term
	nodes *nodes.Client
	parts Parts
}

// NewPlacer returns a Placer.
func NewPlacer(t *term.Term, client *nodes.Client, installer Parts) *Placer {
	return &Placer{term: t, nodes: client, parts: installer}
}

// FindNode returns a node that could restore a snapshot now, or says why there is none.
func (p *Placer) FindNode(tenant string, from *nodepb.Saved, avoided ...string) (string, error) {
	search := p.Begin(&nodepb.Place{Tenant: tenant, From: from})
	search.LastResort = false
	for _, node := range avoided {
		search.refused[node] = true
	}
	reservation, err := search.Reserve(p.term.Context())
	if err != nil {
		return "", err
	}
	reservation.Release()
	return reservation.Node, nil
}

// HasRoomFor reports whether FindNode finds one.
func (p *Placer) HasRoomFor(tenant string, from *nodepb.Saved, avoided ...string) bool {
	_, err := p.FindNode(tenant, from, avoided...)
	return err == nil
}

// A Placement takes one copy from node to node until one starts it. Each attempt is a Reserve
// and then a Start.
type Placement struct {
	// Place has all of the command but the sandbox's ID and the epoch.
	Place *nodepb.Place
	// Tenant is nil if the directory lacks it.
	Tenant *directorypb.Tenant
	// Label is the sandbox's, which its node keeps.
	Label []byte
	// LastResort says that no other region can take the sandbox, so a node is worth waiting for.
	LastResort bool
	// PreferSource says that leaving the node that has the snapshot costs more than waiting for it.
	PreferSource bool

	placer   *Placer
	draining []string
	refused  map[string]bool
	refusals []string
	// sawBusy and sawStopping say that some node has refused for that reason.
	sawBusy, sawStopping bool
}

// Begin returns a Placement that has asked no node yet.
func (p *Placer) Begin(place *nodepb.Place) *Placement {
	return &Placement{
		Place:      place,
		Tenant:     p.term.Directory.Current().Tenants[place.Tenant],
		LastResort: true,
		placer:     p,
		draining:   p.term.Record.OperatorState().DrainingNodes,
		refused:    map[string]bool{},
	}
}

// CheckQuota saves starting a sandbox in vain. The log has the last word.
func (p *Placement) CheckQuota(id string, spec *directorypb.MachineSpec) error {
	if p.Tenant == nil {
		return term.ErrUnknownTenant(p.Place.Tenant)
	}
	quota := state.Share{
		Sandboxes: uint64(p.Tenant.MaxSandboxes),
		CPUs:      uint64(p.Tenant.MaxCpus),
		MemoryMB:  p.Tenant.MaxMemoryMb,
		GPUs:      uint64(p.Tenant.MaxGpus),
	}
	wanted := state.ShareOf(spec.GetCpus(), spec.GetMemoryMb(), p.Place.Gpus)
	return p.ExplainQuota(p.placer.term.Record.CheckQuota(p.Place.Tenant, quota, id, wanted))
}

// ExplainQuota makes a refusal of a state.QuotaError, and returns any other error as it is.
func (p *Placement) ExplainQuota(err error) error {
	if !errors.Is(err, state.ErrQuota) {
		return err
	}
	return failure.Errorf(failure.Quota,
		"in region %s, tenant %s would pass %w; kill or pause a sandbox, or ask for a higher limit",
		p.placer.term.Region, p.Place.Tenant, err)
}

// Reserve chooses the next node to ask, and books room there until Start has its answer.
func (p *Placement) Reserve(ctx context.Context) (*placement.Reservation, error) {
	began := time.Now()
	for {
		reservation, err := p.placer.parts.Reserve(p.request())
		noRoom, _ := errors.AsType[*placement.NoRoomError](err)
		if noRoom == nil {
			return reservation, err
		}
		wait := nodeWait
		if noRoom.Soon {
			wait = nodepb.RestartWait
		}
		if !noRoom.Passing() || !p.LastResort || time.Since(began) > wait || ctx.Err() != nil {
			return nil, p.noRoom(err)
		}
		if !p.placer.term.Sleep(nodes.RestartPoll) {
			return nil, raftlog.ErrNotLeader // the next one waits on
		}
	}
}

func (p *Placement) request() placement.Request {
	return placement.Request{
		Tenant:      p.Place.Tenant,
		Isolate:     p.Place.Spec().IsIsolate(),
		Template:    p.Place.PoolKey(),
		Built:       p.Place.Built,
		BypassPool:  p.Place.BypassPool,
		From:        p.Place.From,
		Displaced:   p.Place.Displaced,
		GPUs:        p.Place.Gpus,
		StoreID:     p.placer.term.Record.StoreID(),
		Refused:     p.refused,
		Draining:    p.draining,
		MicroVMOnly: p.Tenant.GetMicrovmOnly(),
		TryHome:     p.PreferSource && !p.sawStopping,
	}
}

// Start asks a node until the copy runs there, and reports whether that was warm. It releases the
// reservation, which may be nil. After ErrNotStarted the node may yet start the copy, which is
// then an orphan that the node's next sync ends.
func (p *Placement) Start(
	ctx context.Context, node string, c *nodepb.Copy, reservation *placement.Reservation,
) (fromPool bool, _ error) {
	if err := p.placer.parts.Install(ctx, node, p.Place.From); err != nil {
		reservation.Release()
		if ctx.Err() != nil {
			return false, err
		}
		return false, p.refusedBy(node, failure.Message(err))
	}
	place := proto.CloneOf(p.Place)
	place.SandboxId, place.Epoch = c.SandboxId, c.Epoch
	command := &nodepb.Command{Kind: &nodepb.Command_Place{Place: place}, Label: p.Label}
	timeout := nodes.CommandTimeout
	if p.PreferSource {
		timeout = nodes.SlowTimeout
	}
	for {
		reply, err := p.placer.nodes.Send(ctx, node, command, timeout)
		reservation.Release() // the reply's report counts the copy
		switch {
		case errors.Is(err, raftlog.ErrNotLeader):
			return false, err
		case err != nil:
			p.refusals = append(p.refusals, node+" did not answer")
			return false, ErrSilent
		case reply.Outcome != nodepb.Outcome_OUTCOME_STARTING:
			return reply.FromPool, p.judge(node, reply)
		case ctx.Err() != nil:
			return false, ctx.Err()
		}
		timeout = nodes.SlowTimeout // moving on would now throw away its place in the node's queue
	}
}

// judge returns nil or ErrNotStarted for a node's last word.
func (p *Placement) judge(node string, reply *nodepb.Reply) error {
	switch {
	case reply.Outcome == nodepb.Outcome_OUTCOME_DONE:
		return nil
	case reply.Outcome == nodepb.Outcome_OUTCOME_STALE: // the same node may take a higher epoch
		return ErrNotStarted
	case nodes.IsStopping(reply): // the agent's successor may be asked
		p.sawStopping = true
		return ErrNotStarted
	case reply.Outcome == nodepb.Outcome_OUTCOME_BUSY:
		p.sawBusy = true
	}
	return p.refusedBy(node, node+": "+reply.Detail)
}

func (p *Placement) refusedBy(node, why string) error {
	p.refused[node] = true
	p.refusals = append(p.refusals, why)
	return ErrNotStarted
}

// GiveUp returns what a user is told after MaxAttempts.
func (p *Placement) GiveUp() error { return p.noRoom(fmt.Errorf("%d placements failed", MaxAttempts)) }

func (p *Placement) noRoom(cause error) error {
	reason := failure.Unavailable
	if p.sawBusy {
		reason = failure.Busy
	}
	return failure.Errorf(reason, "%s", strings.Join(append([]string{cause.Error()}, p.refusals...), ", "))
}
