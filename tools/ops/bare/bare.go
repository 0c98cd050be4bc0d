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
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// A Lab is a temporary directory and network. It is not safe for concurrent use.
type Lab struct {
	// Egress is the egress proxy of Host's instances. Set it before Host is first called.
	Egress egress.Config

	kit  instance.Kit
	dir  string
	hub  *network.Hub
	host *instance.Host // nil until it is needed
}

// Open makes a Lab in dir, which Close removes. Whatever an earlier Lab left
// there goes first.
func Open(kit instance.Kit, dir string) (_ *Lab, err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	l := &Lab{kit: kit, dir: dir}
	if err := l.Close(); err != nil {
		return nil, err
	}
	if err := os.Mkdir(l.dir, 0o700); err != nil {
		return nil, err
	}
	if l.hub, err = network.NewHub(); err != nil {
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

// withMachines gives fn a directory and a network for each of n machines. They are made beforehand, so that
// they are no part of the time that fn returns.
func (l *Lab) withMachines(
	size *directorypb.MachineSpec, n int, fn func([]machine.Spec) (time.Duration, error),
) (_ time.Duration, err error) {
	hardware := machine.Hardware{
		RootImage:  l.kit.RootImage,
		GuestImage: l.kit.GuestImage,
		CPUs:       int(size.Cpus),
		MemoryMB:   int(size.MemoryMb),
		DiskMB:     int(size.DiskMb),
	}
	specs := make([]machine.Spec, n)
	for i := range specs {
		slot, slotErr := l.hub.NewSlot()
		if slotErr != nil {
			return 0, slotErr
		}
		defer slot.Remove()
		id := ids.Random()
		dir := filepath.Join(l.dir, id)
		if err := os.Mkdir(dir, 0o700); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		specs[i] = machine.Spec{ID: id, Dir: dir, Group: machine.Unconfined{}, Network: slot, Hardware: hardware}
	}
	return fn(specs)
}
