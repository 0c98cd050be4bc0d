// Package runtimes chooses what isolates a host's sandboxes. Its tests are the
// suite that every runtime has to pass.
package runtimes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"skerry.dev/skerry/node/gpu"
	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/node/runtime/gvisor"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/server/assets"
)

// Auto is Firecracker where that works, and otherwise gVisor.
const Auto = "auto"

// These variables name the binaries, unless flags do.
const (
	FirecrackerVariable = "FIRECRACKER_BIN"
	JailerVariable      = "JAILER_BIN"
)

// Config is an operator's wishes.
type Config struct {
	Name                string
	Firecracker, Jailer string
	// Kernel, if not empty, replaces the stock one. Its drivers are built in.
	Kernel       string
	ProbeTimeout time.Duration
	// GPUs, if any are selected, make Auto choose gVisor.
	GPUs gpu.Selection
	// Fresh probes again, even if the answer is remembered.
	Fresh bool
}

// Defaults returns the Config of an operator who says nothing.
func Defaults() Config {
	program := func(variable, name string) string {
		return cmp.Or(os.Getenv(variable), assets.Find().Optional(assets.Firecracker, name), name)
	}
	return Config{
		Name: Auto, ProbeTimeout: 10 * time.Second,
		Firecracker: program(FirecrackerVariable, assets.FirecrackerFile), Jailer: program(JailerVariable, assets.JailerFile),
	}
}

// Check finds a bad Config before anything is started.
func (c Config) Check() error {
	if c.Name != Auto && c.Name != nodepb.Firecracker && c.Name != nodepb.GVisor {
		return fmt.Errorf("--runtime must be %s, %s or %s, not %.80q", Auto, nodepb.Firecracker, nodepb.GVisor, c.Name)
	}
	if c.GPUs.IsOn() && c.Name == nodepb.Firecracker {
		return errors.New("--gpus cannot go with --runtime firecracker, since a microVM has no GPUs; use --runtime gvisor")
	}
	if c.ProbeTimeout <= 0 {
		return fmt.Errorf("--probe-timeout must be positive, not %s", c.ProbeTimeout)
	}
	if c.Kernel != "" {
		return firecracker.CheckKernel(c.Kernel)
	}
	return nil
}

// A Choice is a runtime with its images, and why it was taken.
type Choice struct {
	instance.Kit
	Reason string
}

// Choose returns the runtime to use. dir is on the filesystem where its machines
// will be, and is where a probe runs.
func Choose(ctx context.Context, lib assets.Dir, cfg Config, dir string) (Choice, error) {
	if err := cfg.Check(); err != nil {
		return Choice{}, err
	}
	reason := "--runtime asks for it"
	if cfg.GPUs.IsOn() {
		reason = "--gpus needs it"
	} else if cfg.Name != nodepb.GVisor {
		choice, err := tryFirecracker(ctx, lib, cfg, dir)
		switch {
		case err == nil:
			return choice, nil
		case ctx.Err() != nil:
			return Choice{}, ctx.Err()
		case cfg.Name == nodepb.Firecracker:
			return Choice{}, fmt.Errorf("microVMs do not work on this host: %w", err)
		}
		reason = "microVMs do not work on this host: " + err.Error()
	}
	runtime, err := gvisor.New(lib.GVisor())
	kit := instance.Kit{Runtime: runtime, RootImage: lib.RootImage(), GuestImage: lib.GuestImage(), GPUs: cfg.GPUs}
	return Choice{kit, reason}, err
}

func tryFirecracker(ctx context.Context, lib assets.Dir, cfg Config, dir string) (Choice, error) {
	if userns.Inside() {
		return Choice{}, errors.New("their jailer needs the host's root")
	}
	binaries, err := firecracker.FindBinaries(ctx, cfg.Firecracker, cfg.Jailer)
	if err != nil {
		return Choice{}, err
	}
	parts := firecracker.Config{Binaries: binaries, Kernel: lib.Kernel(), Modules: lib.Modules()}
	if cfg.Kernel != "" {
		parts.Kernel, parts.Modules = cfg.Kernel, ""
	}
	runtime, err := firecracker.New(parts)
	if err != nil {
		return Choice{}, err
	}
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return Choice{}, fmt.Errorf("it has no KVM: %w", err)
	}
	kit := instance.Kit{Runtime: runtime, RootImage: lib.RootImage(), GuestImage: lib.GuestInitramfs()}
	verdict, err := probeOnce(ctx, kit, cfg, dir)
	return Choice{kit, fmt.Sprintf("Firecracker %s %s", binaries.Release, verdict)}, err
}
