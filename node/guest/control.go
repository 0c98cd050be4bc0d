package guest

import (
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/guestpb"
)

// clockTolerance allows for the time that a Refresh spends on its way here.
const clockTolerance = 50 * time.Millisecond

// control implements guestpb.ControlHandler.
type control struct {
	kernel Kernel
	env    atomic.Pointer[map[string]string]
}

func (c *control) Prepare(ctx context.Context, req *guestpb.PrepareRequest) (*guestpb.PrepareResponse, error) {
	debug.FreeOSMemory() // each clone would get its own copy of our garbage
	return &guestpb.PrepareResponse{}, nil
}

func (c *control) Refresh(ctx context.Context, req *guestpb.RefreshRequest) (*guestpb.RefreshResponse, error) {
	if now := req.GetNow(); now != nil && time.Since(now.AsTime()).Abs() > clockTolerance {
		if err := c.kernel.SetClock(now.AsTime()); err != nil {
			return nil, fmt.Errorf("setting the clock: %w", err)
		}
	}
	if err := c.kernel.Reseed(req.GetSeed()); err != nil {
		return nil, fmt.Errorf("seeding the kernel: %w", err)
	}
	return &guestpb.RefreshResponse{}, nil
}

func (c *control) Init(_ context.Context, req *guestpb.InitRequest) (*guestpb.InitResponse, error) {
	for name, value := range req.GetEnv() {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return nil, connect.NewError(connect.CodeInvalidArgument, fmt.Errorf("bad variable %q", name))
		}
	}
	env := make(map[string]string)
	maps.Copy(env, req.GetEnv())
	env["E2B_SANDBOX"] = "true"
	env["E2B_SANDBOX_ID"] = req.GetSandboxId()
	env["E2B_TEMPLATE_ID"] = req.GetTemplateId()
	c.env.Store(&env)
	return &guestpb.InitResponse{}, nil
}
