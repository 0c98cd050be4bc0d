package instance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

const claimFile = "claim"

// Claim makes the instance a user's sandbox, which a later agent will adopt.
func (in *Instance) Claim(place *nodepb.Place, term uint64) error {
	data, err := proto.Marshal(&nodepb.Claim{
		Format: nodepb.Format, Place: place, Term: term, Spec: in.shape, NetworkSlot: uint32(in.slot.Index()),
		Platform: in.platform, Images: in.images,
	})
	if err != nil {
		return err
	}
	// Not synced: what would lose this file would end the sandbox too.
	return os.WriteFile(filepath.Join(in.dir(), claimFile), data, 0o600)
}

// Disclaim undoes Claim, so that a later agent will destroy the instance.
func (in *Instance) Disclaim() error { return os.Remove(filepath.Join(in.dir(), claimFile)) }

// A Survivor is a sandbox that an earlier agent left.
type Survivor struct {
	Claim *nodepb.Claim
	// Instance is nil if the sandbox has ended since, and Cause then says why.
	Instance *Instance
	Cause    string
	// Permit is the last that it had, or nil. Its outlet is shut all the same.
	EgressConfig *networkpb.EgressConfig
}

// Recover adopts the sandboxes of an earlier agent, and destroys all else that it
// left: its pool, its frozen sandboxes, and whatever it was starting or tearing down.
func (h *Host) Recover() ([]Survivor, error) {
	if err := h.keepRuntime(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(h.path(machinesDir))
	if err != nil {
		return nil, err
	}
	names := h.group.Children()
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	slices.Sort(names)

	var survivors []Survivor
	for _, name := range slices.Compact(names) {
		in := h.newInstance(name)
		claim, err := in.readClaim()
		if err != nil {
			return nil, err
		}
		if claim == nil {
			in.Destroy()
			continue
		}
		survivor, err := in.adopt(claim)
		if err != nil {
			return nil, fmt.Errorf("adopting sandbox %s: %w", claim.Place.GetSandboxId(), err)
		}
		survivors = append(survivors, survivor)
		h.kept.inUse = append(h.kept.inUse, &nodepb.Needs{Platform: claim.Platform, Images: claim.Images})
	}
	return survivors, nil
}

// readClaim returns nil if the instance was never acknowledged as a sandbox.
func (in *Instance) readClaim() (*nodepb.Claim, error) {
	claim := &nodepb.Claim{}
	read := func(file string, m stored.Message, newest uint32) error {
		return stored.ReadWhole(filepath.Join(in.dir(), file), m, newest)
	}
	err := read(claimFile, claim, nodepb.Format)
	for _, err := range []error{err, read(grantFile, &nodepb.AppliedEgress{}, nodepb.Format), read(logFile, &networkpb.Log{}, networkpb.Format)} {
		if errors.Is(err, stored.ErrLater) || errors.Is(err, os.ErrPermission) {
			return nil, err // it may well be a user's, so it is not ours to destroy
		}
	}
	if err != nil {
		return nil, nil // missing, or cut short by a crash
	}
	return claim, nil
}

func (in *Instance) adopt(claim *nodepb.Claim) (Survivor, error) {
	if now := in.host.cfg.Runtime.Info().Name; claim.Platform.GetRuntime() != now && len(in.PIDs()) > 0 {
		return Survivor{}, fmt.Errorf("it runs under %s, not %s; keep --runtime %[1]s, or end it with `skerry node purge`", claim.Platform.GetRuntime(), now)
	}
	in.shape, in.images = claim.Spec, claim.Images
	in.setSlot(in.host.hub.AdoptSlot(int(claim.NetworkSlot)))
	in.platform, in.runtime = claim.Platform, in.host.runtimeOf(claim.Platform.GetVersion())
	m, err := in.runtime.Adopt(in.spec())
	// After a reboot the cgroup is gone, and another process may match the saved PID.
	if errors.Is(err, machine.ErrGone) || len(in.PIDs()) == 0 {
		cause := "it ended while its node's agent was down"
		if in.group.OOMKilled() {
			cause = in.Cause()
		}
		in.Destroy()
		return Survivor{Claim: claim, Cause: cause}, nil
	}
	if err != nil {
		return Survivor{}, err
	}
	in.attach(m)
	in.host.resources.add(in)
	in.leeway.lifted = true // its agent may have ended during a snapshot
	in.group.SetOOMScore(cgroup.OOMScore)
	in.recallLog()
	return Survivor{Claim: claim, Instance: in, EgressConfig: in.recallPermit(claim.Place)}, nil
}
