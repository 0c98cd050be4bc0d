// Package bare runs sandboxes on this host with no deployment around them. They
// are the baselines of benchmarks, and the proof that a host works.
package bare

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"skerry.dev/skerry/node/gvisor"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/node/netns"
	"skerry.dev/skerry/node/network"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/tools/assets"
)

// A Lab is a temporary directory and network. It is not safe for concurrent use.
type Lab struct {
	lib     assets.Dir
	dir     string
	runtime *gvisor.Runtime
	hub     *network.Hub
	host    *instance.Host // nil until it is needed
}

// Open makes a Lab.
func Open(lib assets.Dir) (_ *Lab, err error) {
	l := &Lab{lib: lib}
	if l.runtime, err = gvisor.New(lib.GVisor()); err != nil {
		return nil, err
	}
	if l.dir, err = os.MkdirTemp("", "skerry-bare-"); err != nil {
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
		l.host, err = instance.Open(instance.Config{
			Dir: l.hostDir(), Runtime: l.runtime, RootImage: l.lib.RootImage(), GuestImage: l.lib.GuestImage(), Logger: slog.Default(),
		})
	}
	return l.host, err
}

// unconfined starts processes in our own cgroup.
type unconfined struct{}

func (unconfined) Start(cmd *exec.Cmd) error { return cmd.Start() }

// timed gives fn a directory and a network, made before its clock starts.
func (l *Lab) timed(shape *directorypb.Shape, fn func(machine.Spec) (time.Duration, error)) (time.Duration, error) {
	slot, err := l.hub.NewSlot()
	if err != nil {
		return 0, err
	}
	defer slot.Remove()
	spec := machine.Spec{ID: ids.Random(), Group: unconfined{}, Network: slot, Shape: machine.Shape{
		RootImage: l.lib.RootImage(), GuestImage: l.lib.GuestImage(),
		CPUs: int(shape.Cpus), MemoryMB: int(shape.MemoryMb), DiskMB: int(shape.DiskMb),
	}}
	spec.Dir = filepath.Join(l.dir, spec.ID)
	if err := os.Mkdir(spec.Dir, 0o700); err != nil {
		return 0, err
	}
	took, err := fn(spec)
	return took, errors.Join(err, os.RemoveAll(spec.Dir))
}

// ColdStart returns the time from starting runsc to plain Python's first output.
func (l *Lab) ColdStart(ctx context.Context) (time.Duration, error) {
	return l.timed(&directorypb.Shape{Cpus: 2, MemoryMb: 2048, DiskMb: 8192}, func(spec machine.Spec) (time.Duration, error) {
		cmd, err := l.runtime.Command(ctx, spec, "python3", "-c", "print(1, flush=True)")
		if err != nil {
			return 0, err
		}
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return 0, err
		}
		began := time.Now()
		if err := cmd.Start(); err != nil {
			return 0, err
		}
		line, _ := bufio.NewReader(stdout).ReadString('\n') // judged below
		took := time.Since(began)
		if err := cmd.Wait(); err != nil || line != "1\n" {
			return 0, fmt.Errorf("runsc printed %q and ended with %w: %.1000s", line, errors.Join(err, ctx.Err()), stderr.String())
		}
		return took, nil
	})
}

// Restore returns the time from starting runsc until the copy accepts a connection.
func (l *Lab) Restore(ctx context.Context, snapshot *instance.Snapshot) (time.Duration, error) {
	return l.timed(snapshot.Shape, func(spec machine.Spec) (time.Duration, error) {
		began := time.Now()
		m, err := l.runtime.RestoreInOneStep(ctx, spec, snapshot.Dir)
		if err != nil {
			return 0, err
		}
		defer func() {
			m.Destroy()
			<-m.Done()
		}()
		conn, err := m.Dial(ctx, guestpb.Port)
		if err != nil {
			return 0, err
		}
		return time.Since(began), conn.Close()
	})
}
