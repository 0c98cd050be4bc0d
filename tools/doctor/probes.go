package doctor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"skerry.dev/skerry/node/cgroup"
	"skerry.dev/skerry/node/gvisor"
	"skerry.dev/skerry/node/netns"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/tools/assets"
	"skerry.dev/skerry/tools/bare"
)

const probeTimeout = 30 * time.Second

func installedRuntime(_ context.Context, lib assets.Dir) (string, error) {
	runtime, err := gvisor.New(lib.GVisor())
	if err != nil {
		return "", err
	}
	return runtime.Version(), nil
}

func images(_ context.Context, lib assets.Dir) (string, error) {
	return "in " + string(lib), errors.Join(checkErofs(lib.RootImage()), checkErofs(lib.GuestImage()))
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

func cgroups(ctx context.Context, _ assets.Dir) (_ string, err error) {
	group, err := cgroup.Find("skerry-probe-" + ids.Random())
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, group.Destroy(ctx)) }()
	if err := group.CreateParent(); err != nil {
		return "", err
	}
	return fmt.Sprintf("v%d", group.Version()), group.Child("probe").Create(cgroup.Limits{CPUs: 1, MemoryBytes: 1 << 30, Tasks: 1})
}

func network(context.Context, assets.Dir) (string, error) {
	ns, err := netns.New()
	if err != nil {
		return "", err
	}
	defer ns.Close()
	return "namespaces and veth", netns.Join(netns.End{Namespace: ns, Name: "a"}, netns.End{Namespace: ns, Name: "b"}, 1500)
}

func sandbox(ctx context.Context, lib assets.Dir) (_ string, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	lab, err := bare.Open(lib)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	took, err := lab.ColdStart(ctx)
	return fmt.Sprintf("ran Python under gVisor in %d ms", took.Milliseconds()), err
}
