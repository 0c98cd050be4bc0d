package scheduler

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/keys"
	"skerry.dev/skerry/scheduler/state"
)

// A copy of a sandbox has a network only under a permit, and only the copy that the
// record names is given one. A permit follows from the record and the directory, so
// any leader can tell whether a node has the right one.

// maxRemoved is how many removed sandboxes a leader can still find the logs and metrics of.
const maxRemoved = 16384

// permit returns nil if the tenant's ceiling is not known.
func (l *leader) permit(tenant string, network *networkpb.Network) *networkpb.EgressConfig {
	directory := l.directory.Current()
	if directory.Tenants[tenant] == nil {
		return nil
	}
	secrets := map[string][]byte{}
	for _, p := range network.GetEgress().Placeholders() {
		if secret := directory.Secret(tenant, p.Name); secret != nil && !p.IsToken {
			secrets[p.Name] = secret.Sealed
		}
	}
	permit := networkpb.NewEgressConfig(network, directory.Version, directory.Tenants[tenant].EgressCeiling, secrets)
	if keys.MayHaveSealed(permit) {
		// A value that could not be sealed for its node is sent again once there is a new key. The digest stays odd.
		permit.Digest += 2 * uint64(l.cfg.Credentials.SealKeyCount())
	}
	return permit
}

// openingKey is held in busy while an old copy of a sandbox may still be running.
func openingKey(id string) string { return "opening " + id }

// grant gives a sandbox the permit that it should have now. After an error,
// reconcile goes on trying.
func (l *leader) grant(id string) error { return l.grantFor(l.ctx, id) }

// grantFor is grant, as a part of the request that ctx belongs to.
func (l *leader) grantFor(ctx context.Context, id string) error {
	if err := l.busy.lock(l.ctx, openingKey(id)); err != nil {
		return raftlog.ErrNotLeader
	}
	sandbox := l.record.Get(id)
	l.busy.unlock(openingKey(id))
	if sandbox == nil || sandbox.Paused() {
		return nil
	}
	err := l.sendPermit(ctx, sandbox)
	if err != nil {
		l.synced.forget(sandbox.Node)
	}
	return err
}

func (l *leader) sendPermit(ctx context.Context, sandbox *state.Sandbox) error {
	grant := &nodepb.ApplyEgress{SandboxId: sandbox.Id, Epoch: sandbox.Epoch, EgressConfig: l.permit(sandbox.Tenant, sandbox.Network)}
	if grant.EgressConfig == nil {
		return unavailable("tenant %s has not reached this region yet", sandbox.Tenant)
	}
	silent := unavailable("the change is on record, but the sandbox's node, %s, has not confirmed it; try again", sandbox.Node)
	if l.isUnreachable(sandbox.Node) {
		return silent
	}
	reply, err := l.sendThroughRestart(ctx, sandbox.Node, &nodepb.Command{Kind: &nodepb.Command_ApplyEgress{ApplyEgress: grant}})
	switch {
	case errors.Is(err, raftlog.ErrNotLeader):
		return err
	case reply.GetOutcome() == nodepb.Outcome_OUTCOME_FAILED:
		return unavailable("node %s: %s", sandbox.Node, reply.Detail)
	case reply.GetOutcome() == nodepb.Outcome_OUTCOME_DONE, reply.GetOutcome() == nodepb.Outcome_OUTCOME_STALE:
		return nil // a copy that has ended has no network either
	}
	return silent
}

// grantSoon is for a copy that has just been named. Its traffic waits for this.
func (l *leader) grantSoon(id string) {
	go func() { _ = l.grant(id) }()
}

func (s *scheduler) SetEgress(ctx context.Context, req *schedulerpb.SetEgressRequest) (*state.Sandbox, error) {
	l, sandbox, err := s.owned(req.Ref)
	if err != nil {
		return nil, err
	}
	l.awaitDirectory(ctx, req.DirectoryVersion)
	sandbox, err = l.update(&statepb.Entry{Kind: &statepb.Entry_SetEgress{SetEgress: &statepb.SetEgress{Id: sandbox.Id, Egress: req.Egress}}})
	if err == nil {
		err = l.grantFor(ctx, sandbox.Id)
	}
	return l.acknowledge(ctx, sandbox, err)
}

// A removal is where a sandbox was when it was taken off the record.
type removal struct {
	tenant, node string
	epoch        uint64
}

func (s *scheduler) GetEgressLog(ctx context.Context, ref *schedulerpb.Ref) (*networkpb.Log, error) {
	l, sandbox, missing := s.owned(ref)
	read, node := &nodepb.ReadLog{SandboxId: ref.GetId(), Epoch: sandbox.GetEpoch()}, sandbox.GetNode()
	if missing != nil {
		was, ok := s.lastSeen(ref, missing)
		l = s.leader.Load()
		if !ok || l == nil {
			return nil, missing
		}
		read.Epoch, node = was.epoch, was.node
	} else if members := l.members(); sandbox.Paused() && len(members) > 0 {
		read.Pause, node = &nodepb.StoredRef{Tenant: sandbox.Tenant, Id: sandbox.Saved.GetId()}, members[rand.IntN(len(members))]
	}
	reply, err := l.sendFor(ctx, node, &nodepb.Command{Kind: &nodepb.Command_ReadLog{ReadLog: read}}, startingTimeout)
	switch {
	case errors.Is(err, raftlog.ErrNotLeader):
		return nil, rpcError(err)
	case err != nil:
		return nil, cmp.Or(missing, unavailable("node %s did not answer; try again", node))
	case reply.Outcome != nodepb.Outcome_OUTCOME_DONE:
		return nil, cmp.Or(missing, unavailable("node %s could not give the log; try again. %s", node, reply.Detail))
	}
	return cmp.Or(reply.Log, &networkpb.Log{}), nil
}
