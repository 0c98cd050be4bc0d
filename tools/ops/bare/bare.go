// Package bare runs sandboxes on this host with no deployment around them. They
// are the baselines of benchmarks, and the proof that a host works.
package bare

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// A Lab is a temporary directory and network. It is not safe for concurrent use.
type Lab struct {
	// Egress is the way out of Host's instances. Set it before that is first called.
	Egress egress.Config

	kit  instance.Kit
	dir  string
	hub  *network.Hub
	host *instance.Host // nil until it is needed
}

// Open makes a Lab in dir, which Close removes. Whatever an earlier Lab left
// there goes first.
func Open(kit instance.Kit, dir string) (_ *Lab, err error) {
	l := &Lab{kit: kit}
	if l.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := errors.Join(l.Close(), os.Mkdir(l.dir, 0o700)); err != nil {
		return nil, err
	}
	pin := filepath.Join(l.dir, "hub")
	l.hub, err = network.OpenHub(pin)
	if err = errors.Join(err, netns.Unpin(pin)); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Close removes all that the Lab made.
func (l *Lab) Close() error {
	if l.hub != nil {
		l.hub.Close()
	}
	if l.host != nil {
		l.host.Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := instance.Purge(ctx, l.hostDir()); err != nil {
		return err
	}
	return os.RemoveAll(l.dir)
}

func (l *Lab) hostDir() string { return filepath.Join(l.dir, "node") }

// Host returns a host that makes instances exactly as a node does.
func (l *Lab) Host() (host *instance.Host, err error) {
	if l.host == nil {
		l.host, err = instance.Open(instance.Config{Kit: l.kit, Dir: l.hostDir(), Egress: l.Egress, Logger: slog.Default()})
	}
	return l.host, err
}

// timed gives fn a directory and a network for each of n machines, made before its clock starts.
func (l *Lab) timed(shape *directorypb.MachineSpec, n int, fn func([]machine.Spec) (time.Duration, error)) (_ time.Duration, err error) {
	specs := make([]machine.Spec, n)
	for i := range specs {
		slot, slotErr := l.hub.NewSlot()
		if slotErr != nil {
			return 0, slotErr
		}
		defer slot.Remove()
		id := ids.Random()
		specs[i] = machine.Spec{ID: id, Dir: filepath.Join(l.dir, id), Group: machine.Unconfined{}, Network: slot, Hardware: machine.Hardware{
			RootImage: l.kit.RootImage, GuestImage: l.kit.GuestImage,
			CPUs: int(shape.Cpus), MemoryMB: int(shape.MemoryMb), DiskMB: int(shape.DiskMb),
		}}
		if err := os.Mkdir(specs[i].Dir, 0o700); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(specs[i].Dir)) }()
	}
	return fn(specs)
}
