package scheduler

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// A snapshot carries its source's network policy, so that its data gets no wider a network
// than it had.

// policyOf is never nil, since a snapshot without a policy is one whose policy is not known.
func policyOf(s *state.Sandbox) *networkpb.Network {
	return cmp.Or(s.Network, &networkpb.Network{})
}

// migrateSnapshots gives those of the first release, which kept no policy, that of their
// source if the region still has it. It is called before the leader serves, and so cannot
// bring back one that has just been deleted.
func (l *leader) migrateSnapshots() error {
	for _, snapshot := range l.record.AllSnapshots() {
		source := l.record.Get(snapshot.SandboxId)
		if snapshot.Network != nil || source == nil {
			continue
		}
		migrated := proto.CloneOf(snapshot)
		migrated.Network = policyOf(source)
		if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_AddSnapshot{AddSnapshot: migrated}}); err != nil {
			return err
		}
	}
	return nil
}

// checkRollbackPolicy refuses to bring another sandbox's data into one that may reach more.
func checkRollbackPolicy(s *state.Sandbox, snapshot *state.Snapshot) error {
	if snapshot.SandboxId == s.Id || s.Network.GetEgress().IsWithin(snapshot.Network.GetEgress()) {
		return nil
	}
	return conflict("the snapshot is of a sandbox whose network was restricted, and this one may reach more; " +
		"give it the same policy first, or create a sandbox from the snapshot")
}
