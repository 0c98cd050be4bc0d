package instance

import (
	"context"
	"errors"
	"io"

	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

// errHasGPUs spares the machine, which gVisor ends if it meets the driver's state in a snapshot.
var errHasGPUs = errors.New("a sandbox that has GPUs cannot be saved")

// BootWithGPUs starts a user's sandbox of a template. A machine gets its devices only at its boot, so this
// takes all the steps that the template's snapshot spares other sandboxes, the start command among them.
func BootWithGPUs(ctx context.Context, h *Host, built *nodepb.Built, count int) (*Instance, error) {
	spec := built.GetTemplate().GetSpec()
	if spec == nil {
		return nil, errors.New("the placement has no template to boot")
	}
	in, err := allocateToBoot(ctx, h, spec)
	if err != nil {
		return nil, err
	}
	s := startup{in, ForUser}
	err = s.attempt(func() (err error) {
		in.gpus, err = h.GPUs.Take(ctx, count, string(in.dir))
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.boot(ctx, "", func() error {
		req := &guestpb.PrepareRequest{GpuDriver: true, PreloadInterpreter: spec.PreloadInterpreter, StartServices: true}
		if err := h.prepareGuest(ctx, in, req); err != nil {
			return err
		}
		if err := runStartCommand(ctx, in, built, io.Discard); err != nil {
			return err
		}
		return in.guest.Individualise(ctx, &guestpb.RefreshRequest{Started: spec.Image != nil})
	})
}
