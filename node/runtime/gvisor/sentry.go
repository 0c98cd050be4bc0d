package gvisor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
)

// frozenFile, in a machine's directory, exists while it is frozen. A sentry cannot
// be asked, and crashes if it is resumed once too often.
const frozenFile = "frozen"

const thawTimeout = 30 * time.Second

// A sentry is gVisor's kernel for one sandbox. It is the first process of a PID
// namespace, so its end is the end of all the others.
type sentry struct {
	*machine.Process
	runtime     *Runtime
	spec        machine.Spec
	descriptors descriptors
}

func (s *sentry) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	return s.spec.Network.Dial(ctx, port)
}

func (s *sentry) Address() netip.Prefix { return netip.Prefix{} }

func (s *sentry) Console() string { return console(s.spec) }

func (s *sentry) Snapshot(ctx context.Context, dir string, opts machine.SnapshotOptions) error {
	err := s.snapshot(ctx, dir, opts)
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), thawTimeout)
		defer cancel()
		return errors.Join(err, s.Thaw(ctx))
	}
	return nil
}

func (s *sentry) snapshot(ctx context.Context, dir string, opts machine.SnapshotOptions) error {
	if err := layersOf(s.spec).awaitAll(ctx, s.Done()); err != nil {
		return err
	}
	if opts.Freeze {
		if err := s.Freeze(ctx); err != nil {
			return err
		}
	}
	// Uncompressed, memory is a file of its own that restores read as needed.
	args := []string{"checkpoint", "--compression=none"}
	if opts.DiskOnly {
		args = []string{"fscheckpoint"}
	} else if s.runtime.hasLayers() {
		return layersOf(s.spec).checkpoint(ctx, s.spec, dir)
	}
	return s.runtime.run(ctx, s.spec, machine.Unconfined{}, append(args, "--image-path", dir, "--leave-running")...)
}

// Shrink implements machine.Shrinker.
func (s *sentry) Shrink(ctx context.Context) error {
	return call(ctx, s.spec, "Usage.Reduce", struct{}{}, nil)
}

// Activity implements machine.Watcher.
func (s *sentry) Activity(ctx context.Context) (nanoseconds uint64, err error) {
	if !s.runtime.hasLayers() {
		return 0, errors.ErrUnsupported
	}
	err = call(ctx, s.spec, "containerManager.Activity", struct{}{}, &nanoseconds)
	return nanoseconds, err
}

func (s *sentry) frozenPath() string { return filepath.Join(s.spec.Dir, frozenFile) }

// Freeze and Thaw connect first, so that frozenFile is out of step only between two system calls.
func (s *sentry) Freeze(ctx context.Context) error {
	c, err := dialControl(ctx, s.spec)
	if err != nil {
		return err
	}
	defer c.Close()
	f, err := os.OpenFile(s.frozenPath(), os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if err := c.send("containerManager.Pause", struct{}{}); err != nil {
		return err
	}
	return c.receive(ctx, nil)
}

func (s *sentry) Thaw(ctx context.Context) error {
	if _, err := os.Stat(s.frozenPath()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	c, err := dialControl(ctx, s.spec)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.send("containerManager.Resume", struct{}{}); err != nil {
		return err
	}
	if err := os.Remove(s.frozenPath()); err != nil {
		return err
	}
	return c.receive(ctx, nil)
}
