package instance

import (
	"errors"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// What a later agent needs of a sandbox's network, in the machine's directory.
const (
	grantFile = "grant"
	logFile   = "egress-log"
)

// replace is not synced: what would lose the file would end the sandbox too.
func (in *Instance) replace(name string, m proto.Message) error {
	path := filepath.Join(in.dir(), name)
	data, err := proto.Marshal(m)
	if err == nil {
		err = os.WriteFile(path+".new", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// KeepGrant stores a permit in place of the claim's. After an error, a later agent
// has neither. Calls must not overlap.
func (in *Instance) KeepGrant(grant *nodepb.ApplyEgress) error {
	err := in.replace(grantFile, &nodepb.AppliedEgress{Format: nodepb.Format, ApplyEgress: grant})
	if err != nil { // an empty file takes no room
		err = errors.Join(err, os.WriteFile(filepath.Join(in.dir(), grantFile), nil, 0o600))
	}
	return err
}

func (in *Instance) recallPermit(place *nodepb.Place) *networkpb.EgressConfig {
	kept := &nodepb.AppliedEgress{}
	switch err := stored.Read(filepath.Join(in.dir(), grantFile), kept, nodepb.Format); {
	case errors.Is(err, os.ErrNotExist):
		return place.GetEgressConfig()
	case err != nil || kept.ApplyEgress.GetEpoch() != place.GetEpoch(): // from before a pause
		return nil
	}
	return kept.ApplyEgress.EgressConfig
}

// KeepLog stores the egress log, if that has changed. Calls must not overlap.
func (in *Instance) KeepLog() error {
	if !in.outlet.Journal.TakeChanged() {
		return nil
	}
	if err := in.replace(logFile, in.outlet.Journal.Log()); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil // it has just been destroyed
}

func (in *Instance) recallLog() {
	if log := (&networkpb.Log{}); stored.Read(filepath.Join(in.dir(), logFile), log, networkpb.Format) == nil {
		in.outlet.Journal.Continue(log)
	}
}
