package instance

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

// Claim makes the instance a user's sandbox, which a later agent will adopt.
func (in *Instance) Claim(place *nodepb.Place, term uint64) error {
	return WriteClaim(string(in.dir), &nodepb.Claim{
		Format:      nodepb.Format,
		Place:       place,
		Term:        term,
		Spec:        in.spec,
		NetworkSlot: uint32(in.slot.Index()),
		Platform:    in.platform,
		Images:      in.images,
	})
}

// Disclaim undoes Claim, so that a later agent will destroy the instance.
func (in *Instance) Disclaim() error { return RemoveClaim(string(in.dir)) }

// A Survivor is a sandbox that an earlier agent left.
type Survivor struct {
	Claim *nodepb.Claim
	// Instance is nil if the sandbox has ended since, and Cause then says why.
	Instance *Instance
	Cause    string
	// EgressConfig is the last that it had, or nil. Its egress is shut all the same.
	EgressConfig *networkpb.EgressConfig
}

// Recover adopts the sandboxes of an earlier agent, and destroys all else that it
// left: its pool, its frozen sandboxes, and whatever it was starting or tearing down.
func (h *Host) Recover() ([]Survivor, error) {
	if err := h.kept.KeepRuntime(); err != nil {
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
		claim, err := ReadClaim(string(in.dir))
		if errors.Is(err, ErrNoClaim) {
			in.Destroy()
			continue
		}
		if err != nil {
			return nil, err
		}
		survivor, err := h.adopt(in, claim)
		if err != nil {
			return nil, fmt.Errorf("adopting sandbox %s: %w", claim.Place.GetSandboxId(), err)
		}
		survivors = append(survivors, survivor)
		h.kept.Pin(&nodepb.Needs{Platform: claim.Platform, Images: claim.Images})
	}
	return survivors, h.hub.Sweep()
}

func (h *Host) adopt(in *Instance, claim *nodepb.Claim) (Survivor, error) {
	was, now := claim.Platform.GetRuntime(), h.cfg.Runtime.Info().Name
	if was != now && len(in.PIDs()) > 0 {
		const advice = "keep --runtime %[1]s, or end it with `skerry node purge`"
		return Survivor{}, fmt.Errorf("it runs under %s, not %s; "+advice, was, now)
	}
	in.configure(h.kept.Runtime(claim.Platform.GetVersion()), claim.Spec, claim.Images)
	in.platform = claim.Platform
	if claim.Place.GetGpus() > 0 {
		in.gpus = &machine.GPUs{}
	}
	in.setSlot(h.hub.AdoptSlot(int(claim.NetworkSlot)))
	m, err := in.runtime.Adopt(runtimeSpec(in))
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
	h.resources.add(in)
	in.memory.leeway.lifted = true // its agent may have ended during a snapshot
	in.group.SetOOMScore(cgroup.OOMScore)
	return Survivor{Claim: claim, Instance: in, EgressConfig: in.egress.Recover(claim.Place)}, nil
}
