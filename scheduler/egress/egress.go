// Package egress gives each copy of a sandbox its network. A copy has none until its node has
// an egress config for it, and only the copy that the record names is given one. A config follows
// from the record and the directory, so any leader can tell whether a node has the right one.
package egress

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/keys"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// SealKeys are those with which this scheduler opens tenants' secrets.
type SealKeys interface {
	SealKeyCount() int
}

// An Applier is one term's. It is safe for concurrent use.
type Applier struct {
	term  *term.Term
	nodes *nodes.Client
	keys  SealKeys
}

// NewApplier returns an Applier.
func NewApplier(t *term.Term, client *nodes.Client, sealKeys SealKeys) *Applier {
	return &Applier{term: t, nodes: client, keys: sealKeys}
}

// Config returns a policy with its tenant's ceiling and secrets, or nil if the tenant is not known.
func (a *Applier) Config(tenant string, network *networkpb.Network) *networkpb.EgressConfig {
	directory := a.term.Directory.Current()
	if directory.Tenants[tenant] == nil {
		return nil
	}
	secrets := map[string][]byte{}
	for _, p := range network.GetEgress().Placeholders() {
		if secret := directory.Secret(tenant, p.Name); secret != nil && !p.IsToken {
			secrets[p.Name] = secret.Sealed
		}
	}
	config := networkpb.NewEgressConfig(network, directory.Version, directory.Tenants[tenant].EgressCeiling, secrets)
	if keys.MayHaveSealed(config) {
		// So a value that could not be opened is sent again once there is a new key. The digest
		// stays odd, and thus never zero.
		config.Digest += 2 * uint64(a.keys.SealKeyCount())
	}
	return config
}

// Apply gives a sandbox's copy the config that it should have now. After an error, the node's
// next sync does. ctx only says which request this belongs to, and how long a restart is waited for.
func (a *Applier) Apply(ctx context.Context, id string) error {
	// A new copy must get no network while the old one may still use it.
	unlock, err := a.term.Locks.CopySwitch.Lock(a.term.Context(), id)
	if err != nil {
		return raftlog.ErrNotLeader
	}
	s := a.term.Record.Get(id)
	unlock()
	if s == nil || s.Paused() {
		return nil
	}
	if err := a.send(ctx, s); err != nil {
		a.nodes.MarkUnsynced(s.Node)
		return err
	}
	return nil
}

// ApplySoon is Apply in the background, for a new copy. That copy's traffic waits for it.
func (a *Applier) ApplySoon(id string) {
	a.term.Go(func() { _ = a.Apply(a.term.Context(), id) })
}

func (a *Applier) send(ctx context.Context, s *state.Sandbox) error {
	apply := &nodepb.ApplyEgress{SandboxId: s.Id, Epoch: s.Epoch, EgressConfig: a.Config(s.Tenant, s.Network)}
	if apply.EgressConfig == nil {
		return term.ErrUnknownTenant(s.Tenant)
	}
	if !a.nodes.IsUnreachable(s.Node) {
		command := &nodepb.Command{Kind: &nodepb.Command_ApplyEgress{ApplyEgress: apply}}
		reply, err := a.nodes.SendThroughRestart(ctx, s.Node, command)
		if errors.Is(err, raftlog.ErrNotLeader) {
			return err
		}
		switch reply.GetOutcome() {
		case nodepb.Outcome_OUTCOME_FAILED:
			return nodes.ErrFailed(s.Node, reply)
		case nodepb.Outcome_OUTCOME_DONE, nodepb.Outcome_OUTCOME_STALE:
			return nil // a copy that has ended has no network either
		}
	}
	return failure.Errorf(failure.Unavailable,
		"the change is on record, but the sandbox's node, %s, has not confirmed it; try again", s.Node)
}

// Repair applies a new config to each of a node's copies that the record names, and that lacks one.
func (a *Applier) Repair(node string, copies []*nodepb.Copy) error {
	var group errgroup.Group
	group.SetLimit(term.MaxCommands)
	for _, c := range copies {
		s := a.term.Record.Get(c.SandboxId)
		if !state.IsCopyOf(s, node, c) {
			continue
		}
		// Its create may yet give up on this node and start another copy, so that opens the network itself.
		if !s.Confirmed && c.EgressDigest == 0 && a.term.Locks.Sandbox.IsHeld(s.Id) {
			a.nodes.MarkUnsynced(node)
			continue
		}
		if config := a.Config(s.Tenant, s.Network); config == nil || config.Digest != c.EgressDigest {
			group.Go(func() error { return a.Apply(a.term.Context(), s.Id) })
		}
	}
	return group.Wait()
}

// ReadLog asks a node what a copy has contacted.
func (a *Applier) ReadLog(ctx context.Context, node string, read *nodepb.ReadLog) (*networkpb.Log, error) {
	command := &nodepb.Command{Kind: &nodepb.Command_ReadLog{ReadLog: read}}
	reply, err := a.nodes.Send(ctx, node, command, nodes.SlowTimeout)
	switch {
	case errors.Is(err, raftlog.ErrNotLeader):
		return nil, err
	case err != nil:
		return nil, nodes.ErrNoAnswer(node)
	case reply.Outcome != nodepb.Outcome_OUTCOME_DONE:
		return nil, failure.Errorf(failure.Unavailable, "node %s could not give the log; try again. %s", node, reply.Detail)
	}
	return cmp.Or(reply.Log, &networkpb.Log{}), nil
}
