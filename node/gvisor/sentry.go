package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/diskspace"
	"skerry.dev/skerry/node/machine"
)

// frozenFile, in a machine's directory, exists while it is frozen. A sentry cannot
// be asked, and crashes if it is resumed once too often.
const frozenFile = "frozen"

const thawTimeout = 30 * time.Second

// A sentry is gVisor's kernel for one sandbox. It is the first process of a PID
// namespace, so its end is the end of all the others.
type sentry struct {
	*machine.Process
	runtime *Runtime
	spec    machine.Spec
	layer   struct {
		sync.Mutex
		path string // empty until it has been found
	}
}

func (s *sentry) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	return s.spec.Network.Dial(ctx, port)
}

func (s *sentry) Address() netip.Prefix { return netip.Prefix{} }

func (s *sentry) Console() string { return console(s.spec) }

func (s *sentry) Snapshot(ctx context.Context, dir string, opts machine.SnapshotOptions) (err error) {
	// Uncompressed, memory is a file of its own that restores read as needed.
	args := []string{"checkpoint", "--compression=none"}
	if opts.DiskOnly {
		args = []string{"fscheckpoint"}
	}
	if opts.Freeze {
		err = s.Freeze(ctx)
	}
	if err == nil {
		err = s.runtime.run(ctx, s.spec, machine.Unconfined{}, append(args, "--image-path", dir, "--leave-running")...)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), thawTimeout)
		defer cancel()
		return errors.Join(err, s.Thaw(ctx))
	}
	return nil
}

// Shrink implements machine.Shrinker.
func (s *sentry) Shrink(ctx context.Context) error {
	return s.call(ctx, func(send func(string) error) error { return send("Usage.Reduce") })
}

// DiskBytes measures the writable layer, whose file has no name but the sentry's descriptor.
func (s *sentry) DiskBytes() int64 {
	s.layer.Lock()
	defer s.layer.Unlock()
	if s.layer.path == "" {
		s.layer.path = s.findLayer()
	}
	info, err := os.Stat(s.layer.path)
	if err != nil {
		return 0
	}
	return diskspace.Allocated(info)
}

func (s *sentry) findLayer() string {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.PID())) // the pattern is valid
	for _, path := range descriptors {
		target, _ := os.Readlink(path) // it may have been closed
		if strings.Contains(filepath.Base(target), "filestore") {
			return path
		}
	}
	return ""
}

func (s *sentry) frozenPath() string { return filepath.Join(s.spec.Dir, frozenFile) }

func (s *sentry) Freeze(ctx context.Context) error {
	return s.call(ctx, func(send func(string) error) error {
		f, err := os.OpenFile(s.frozenPath(), os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, os.ErrExist) {
			return nil
		} else if err != nil {
			return err
		}
		defer f.Close()
		return send("containerManager.Pause")
	})
}

func (s *sentry) Thaw(ctx context.Context) error {
	if _, err := os.Stat(s.frozenPath()); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return s.call(ctx, func(send func(string) error) error {
		if err := send("containerManager.Resume"); err != nil {
			return err
		}
		return os.Remove(s.frozenPath())
	})
}

// call lets request send one call to the sentry's control socket, and then waits
// for its answer. Starting runsc for that would take 10 ms. The sentry acts on
// what has been sent whatever becomes of us, so frozenFile is out of step only
// between two system calls.
func (s *sentry) call(ctx context.Context, request func(send func(method string) error) error) error {
	dir, err := unix.Open(filepath.Join(s.spec.Dir, stateDir), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening gVisor's state: %w", err)
	}
	defer unix.Close(dir)
	conn, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/runsc-%s.sock", dir, s.spec.ID))
	if err != nil {
		return err
	}
	defer conn.Close()

	sent := ""
	err = request(func(method string) error {
		sent = method
		_, err := fmt.Fprintf(conn, `{"method":%q,"arg":{}}`, method)
		return err
	})
	if err != nil || sent == "" {
		return err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer struct {
		Success bool
		Err     string
	}
	if err := json.NewDecoder(io.LimitReader(conn, 64<<10)).Decode(&answer); err != nil {
		return fmt.Errorf("%s: %w", sent, errors.Join(err, ctx.Err()))
	} else if !answer.Success {
		return fmt.Errorf("%s: %.500s", sent, answer.Err)
	}
	return nil
}
