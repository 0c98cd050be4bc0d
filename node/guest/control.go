package guest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/guest/command"
	"skerry.dev/skerry/node/guest/gpudriver"
	"skerry.dev/skerry/node/guest/interp"
	"skerry.dev/skerry/node/guest/tokens"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// clockTolerance allows for the time that a Refresh spends on its way here.
	clockTolerance = 50 * time.Millisecond
	// freezeLimit lets processes go on if their Refresh overtook their Mark.
	freezeLimit = time.Minute
)

// control implements guestpb.ControlHandler.
type control struct {
	config      Config
	commands    *command.Service
	interpreter *interp.Service
	tokens      *tokens.Keeper
	// stepMark is the name of the latest mark of a timeline's step, which has no list of files.
	stepMark atomic.Value
}

func (c *control) Prepare(ctx context.Context, req *guestpb.PrepareRequest) (*guestpb.PrepareResponse, error) {
	if err := c.config.Kernel.Trust(req.GetRoots()); err != nil {
		return nil, fmt.Errorf("installing the resolver and the roots: %w", err)
	}
	if err := c.config.Spawner.LimitFor(req.GetMemoryMb()); err != nil {
		return nil, err
	}
	if req.GetGpuDriver() {
		if err := gpudriver.Install(c.config.Spawner); err != nil {
			return nil, fmt.Errorf("installing the GPU driver: %w", err)
		}
	}
	if req.GetStartServices() {
		c.config.StartServices(ctx)
	}
	if req.GetPreloadInterpreter() {
		if err := c.interpreter.Preload(ctx); err != nil {
			return nil, err
		}
	}
	rehearse(ctx, c.config)
	c.config.Changes.StartHere(ctx)
	_, _ = guestpb.ParseIdentity("") // builds its tables
	// Each clone would get its own copy of our garbage. Emptying a sync.Pool
	// takes two collections.
	runtime.GC()
	debug.FreeOSMemory()
	if req.GetHoldProcesses() {
		return &guestpb.PrepareResponse{}, c.config.Spawner.Freeze(freezeLimit)
	}
	return &guestpb.PrepareResponse{}, nil
}

func (c *control) Refresh(ctx context.Context, req *guestpb.RefreshRequest) (*guestpb.RefreshResponse, error) {
	if mark := req.GetMark(); mark != "" {
		c.commands.Rewind(mark)
		if !req.GetResumed() && c.stepMark.Load() != mark {
			c.config.Changes.StartFrom(mark)
		}
	}
	spawner := c.config.Spawner
	// The kernel goes first, since the interpreter takes its seeds from there.
	// Each is tried whatever became of the others, so that nothing stays frozen.
	err := errors.Join(
		c.refreshKernel(req),
		c.config.Kernel.FreezeDisk(false),
		spawner.LimitFor(req.GetMemoryMb()),
		spawner.Thaw(),
	)
	if err != nil {
		return nil, err
	}
	if req.GetStartServices() {
		c.config.StartServices(ctx)
	}
	if req.GetMark() != "" {
		go c.tokens.Renew() // they have expired, or are another sandbox's. It has no network before this returns
	}
	switch {
	case len(req.GetSeed()) == 0:
	case req.GetMark() != "": // a user's interpreter may be stopped or busy, and must not fail the restore
		c.interpreter.ReseedSoon()
	default:
		if err := c.interpreter.Reseed(ctx); err != nil {
			return nil, err
		}
	}
	if req.GetWarmUp() {
		if err := c.interpreter.WarmUp(ctx); err != nil {
			return nil, err
		}
		runtime.GC() // the first request then reuses pages that have been touched
	}
	return &guestpb.RefreshResponse{}, nil
}

func (c *control) refreshKernel(req *guestpb.RefreshRequest) error {
	if now := req.GetNow(); now != nil && time.Since(now.AsTime()).Abs() > clockTolerance {
		if err := c.config.Kernel.SetClock(now.AsTime()); err != nil {
			return fmt.Errorf("setting the clock: %w", err)
		}
	}
	if text := req.GetAddress(); text != "" {
		address, err := netip.ParsePrefix(text)
		if err == nil {
			err = c.config.Kernel.SetAddress(address)
		}
		if err == nil && (req.GetMark() != "" || req.GetStarted()) {
			c.config.Kernel.ResetConnections()
		}
		if err != nil {
			return fmt.Errorf("setting the address: %w", err)
		}
	}
	if seed := req.GetSeed(); len(seed) > 0 {
		if err := c.config.Kernel.Reseed(seed); err != nil {
			return fmt.Errorf("seeding the kernel: %w", err)
		}
	}
	return nil
}

func (c *control) Mark(ctx context.Context, req *guestpb.MarkRequest) (*guestpb.MarkResponse, error) {
	var err error
	if req.GetHoldProcesses() && ctx.Err() == nil {
		err = c.config.Spawner.Freeze(freezeLimit)
	}
	if req.GetKind() == guestpb.MarkRequest_KIND_STEP {
		c.stepMark.Store(req.GetName())
	} else {
		c.config.Changes.Mark(ctx, req.GetName(), req.GetKind())
	}
	c.commands.Mark(req.GetName())
	return &guestpb.MarkResponse{}, err
}

func (c *control) Flush(context.Context, *guestpb.FlushRequest) (*guestpb.FlushResponse, error) {
	c.commands.Flush()
	return &guestpb.FlushResponse{}, nil
}

func (c *control) HoldDisk(ctx context.Context, _ *guestpb.HoldDiskRequest) (*guestpb.HoldDiskResponse, error) {
	if err := ctx.Err(); err != nil { // the Refresh may have come already
		return nil, err
	}
	return &guestpb.HoldDiskResponse{}, c.config.Kernel.FreezeDisk(true)
}

func (c *control) FreeMemory(ctx context.Context, req *guestpb.FreeMemoryRequest) (*guestpb.FreeMemoryResponse, error) {
	return &guestpb.FreeMemoryResponse{}, c.config.Spawner.FreeMemory(ctx, req.GetUsedMb())
}

func (c *control) Activity(context.Context, *guestpb.ActivityRequest) (*guestpb.ActivityResponse, error) {
	used, err := c.config.Spawner.CPUTime()
	return &guestpb.ActivityResponse{Microseconds: uint64(used.Microseconds())}, err
}

// identify takes in the identity that a request may carry, before next sees it.
func (c *control) identify(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if header := r.Header.Get(guestpb.IdentityHeader); header != "" {
			if err := c.setIdentity(header); err != nil {
				http.Error(w, "the sandbox's identity: "+err.Error(), http.StatusInternalServerError)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (c *control) setIdentity(header string) error {
	id, err := guestpb.ParseIdentity(header)
	if err != nil {
		return err
	}
	env := make(map[string]string)
	maps.Copy(env, id.GetEnv())
	maps.Copy(env, guestpb.SandboxEnv(id.GetSandboxId(), id.GetTemplateId()))
	if err := command.CheckEnv(env); err != nil {
		return err
	}
	c.commands.SetEnv(env)
	c.interpreter.SetEnv(env)
	if env[guestpb.TokensVariable] == "" {
		c.tokens.Stop()
	} else {
		c.tokens.Start(id.GetSandboxId())
	}
	return nil
}
