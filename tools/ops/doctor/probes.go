package doctor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"skerry.dev/skerry/node/gpu"
	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/node/runtime/gvisor"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/ops/bare"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/rootless"
	"skerry.dev/skerry/tools/server/runtimes"
)

const sandboxTimeout = 30 * time.Second

func installedRuntime(_ context.Context, lib assets.Dir) (string, error) {
	runtime, err := gvisor.New(lib.GVisor())
	if err != nil {
		return "", err
	}
	return runtime.Info().Version, nil
}

func guestImage(_ context.Context, lib assets.Dir) (string, error) {
	return lib.GuestImage(), checkErofs(lib.GuestImage())
}

func isolatesImage(_ context.Context, lib assets.Dir) (string, error) {
	return lib.IsolatesImage(), checkErofs(lib.IsolatesImage())
}

func rootImage(_ context.Context, lib assets.Dir) (string, error) {
	return lib.RootImage(), checkErofs(lib.RootImage())
}

func checkErofs(path string) error {
	const magic, offset = 0xE0F5E1E2, 1024
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var found [4]byte
	if _, err := f.ReadAt(found[:], offset); err != nil || binary.LittleEndian.Uint32(found[:]) != magic {
		return fmt.Errorf("%s is not an erofs image", path)
	}
	return nil
}

func cgroups(ctx context.Context, _ assets.Dir) (string, error) {
	version, err := cgroup.Probe(ctx)
	if err != nil && userns.Inside() {
		return fmt.Sprintf("none (%v): %s; advice: %s", err, rootless.Unlimited, rootless.CgroupFix), nil
	}
	return fmt.Sprintf("v%d", version), err
}

func networking(context.Context, assets.Dir) (string, error) {
	return "namespaces, veth and nftables", network.Check()
}

// A trial takes a runtime from its binaries to a running sandbox.
type trial struct {
	cfg    runtimes.Config
	dir    string
	choice runtimes.Choice
}

func (t *trial) binaries(ctx context.Context, _ assets.Dir) (string, error) {
	found, err := firecracker.FindBinaries(ctx, t.cfg.Firecracker, t.cfg.Jailer)
	if err != nil && t.cfg.Name != nodepb.Firecracker {
		return "optional: " + err.Error(), nil
	}
	return fmt.Sprintf("%s at %s", found.Release, found.Firecracker), err
}

func (t *trial) choose(ctx context.Context, lib assets.Dir) (_ string, err error) {
	t.cfg.Fresh = true
	if t.choice, err = runtimes.Choose(ctx, lib, t.cfg, t.dir); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, since %s", t.choice.Runtime.Info().Name, t.choice.Reason), nil
}

func (t *trial) guestKernel(_ context.Context, lib assets.Dir) (string, error) {
	switch {
	case t.choice.Runtime.Info().Name != nodepb.Firecracker:
		return "gVisor needs none", nil
	case t.cfg.Kernel != "":
		return t.cfg.Kernel + ", whose drivers are not checked", nil
	}
	return lib.Kernel(), firecracker.CheckModules(lib.Modules())
}

func (t *trial) sandbox(ctx context.Context, _ assets.Dir) (_ string, err error) {
	ctx, cancel := context.WithTimeout(ctx, sandboxTimeout+t.cfg.ProbeTimeout)
	defer cancel()
	lab, err := bare.Open(t.choice.Kit, filepath.Join(t.dir, "sandbox"))
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	took, err := lab.ColdStart(ctx)
	return fmt.Sprintf("booted and ran Python in %d ms", took.Milliseconds()), err
}

func (t *trial) gpus(ctx context.Context, _ assets.Dir) (string, error) {
	set := gpu.NewSet(gpu.Config{Selection: t.cfg.GPUs, Runtime: t.choice.Runtime, Logger: slog.New(slog.DiscardHandler)})
	set.Survey(ctx)
	switch found := set.Status(); {
	case found == nil:
		return "off; --gpus turns them on", nil
	case found.Problem != "":
		return "", errors.New(found.Problem)
	default:
		return fmt.Sprintf("%d of %s, with driver %s", found.Total, strings.Join(found.Models, " and "), found.Driver), nil
	}
}
