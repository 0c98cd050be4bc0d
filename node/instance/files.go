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

// What a later agent needs to adopt a sandbox, in the machine's directory. None of these is
// synced: what would lose them would end the sandbox too.
const (
	claimFile        = "claim"
	egressConfigFile = "grant"
	egressLogFile    = "egress-log"
)

// ErrNoClaim means that a machine or an isolate was never acknowledged as a sandbox.
var ErrNoClaim = errors.New("it has no claim")

// A machineDir is the path of one machine's directory.
type machineDir string

func (d machineDir) path(name string) string { return filepath.Join(string(d), name) }

func (d machineDir) write(name string, m proto.Message) error {
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return os.WriteFile(d.path(name), data, 0o600)
}

// replace is write, but a crash leaves either the old file or the new.
func (d machineDir) replace(name string, m proto.Message) error {
	if err := d.write(name+".new", m); err != nil {
		return err
	}
	return os.Rename(d.path(name+".new"), d.path(name))
}

// WriteClaim makes the machine or the isolate in dir a user's sandbox, which a later agent will adopt.
func WriteClaim(dir string, claim *nodepb.Claim) error {
	return machineDir(dir).write(claimFile, claim)
}

// RemoveClaim undoes WriteClaim.
func RemoveClaim(dir string) error { return os.Remove(machineDir(dir).path(claimFile)) }

// ReadClaim returns ErrNoClaim if what is in dir can be destroyed. After any other error it may
// well be a user's.
func ReadClaim(dir string) (*nodepb.Claim, error) {
	d := machineDir(dir)
	claim := &nodepb.Claim{}
	claimErr := stored.ReadWhole(d.path(claimFile), claim, nodepb.Format)
	configErr := stored.ReadWhole(d.path(egressConfigFile), &nodepb.AppliedEgress{}, nodepb.Format)
	logErr := stored.ReadWhole(d.path(egressLogFile), &networkpb.Log{}, networkpb.Format)
	for _, err := range []error{claimErr, configErr, logErr} {
		if errors.Is(err, stored.ErrLater) || errors.Is(err, os.ErrPermission) {
			return nil, err
		}
	}
	if claimErr != nil {
		return nil, ErrNoClaim // missing, or cut short by a crash
	}
	return claim, nil
}

func (d machineDir) writeEgressConfig(apply *nodepb.ApplyEgress) error {
	err := d.replace(egressConfigFile, &nodepb.AppliedEgress{Format: nodepb.Format, ApplyEgress: apply})
	if err != nil { // an empty file takes no room, and hides the older config
		err = errors.Join(err, os.WriteFile(d.path(egressConfigFile), nil, 0o600))
	}
	return err
}

// readEgressConfig returns the last that a copy has had, or nil if that is not known.
func (d machineDir) readEgressConfig(place *nodepb.Place) *networkpb.EgressConfig {
	applied := &nodepb.AppliedEgress{}
	err := stored.Read(d.path(egressConfigFile), applied, nodepb.Format)
	if errors.Is(err, os.ErrNotExist) {
		return place.GetEgressConfig()
	}
	if err != nil || applied.ApplyEgress.GetEpoch() != place.GetEpoch() { // from before a pause
		return nil
	}
	return applied.ApplyEgress.EgressConfig
}

func (d machineDir) readEgressLog() (*networkpb.Log, error) {
	log := &networkpb.Log{}
	return log, stored.Read(d.path(egressLogFile), log, networkpb.Format)
}
