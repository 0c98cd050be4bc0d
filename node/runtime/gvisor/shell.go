package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/runtime/machine"
)

// imageLink, in a machine's directory, leads a waiting runsc to its snapshot.
const imageLink = "image"

// Launch implements machine.Runtime. Shells are only made of the installed build.
func (r *Runtime) Launch(ctx context.Context, spec machine.Spec) (machine.Shell, error) {
	s, err := r.startShell(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { s.socket.Close() })()
	if _, err := s.socket.Read(make([]byte, 1)); err != nil {
		return nil, errors.Join(err, s.wait(ctx))
	}
	return s, nil
}

// A shell is a `runsc restore` that has done all that it can without the snapshot. It
// sends a byte on its socket, and goes on when it gets one. It ends if the socket is closed.
type shell struct {
	runtime *Runtime
	spec    machine.Spec
	socket  *os.File
	ended   chan error
}

func (r *Runtime) startShell(ctx context.Context, spec machine.Spec) (*shell, error) {
	args, err := r.prepare(spec, "restore", "--detach", "--image-path", machineDir+"/"+imageLink+"/", "--await-image-fd=3")
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "runsc"), os.NewFile(uintptr(pair[1]), "node")
	defer theirs.Close()

	cmd := r.loggedCommand(context.WithoutCancel(ctx), spec, args...)
	cmd.ExtraFiles = []*os.File{theirs}
	if err := spec.Group.Start(cmd, nil); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	s := &shell{runtime: r, spec: spec, socket: ours, ended: make(chan error, 1)}
	go func() {
		s.ended <- cmd.Wait()
		ours.Close()
	}()
	return s, nil
}

func (s *shell) Restore(ctx context.Context, dir string) (machine.Machine, error) {
	defer s.socket.Close()
	if err := layersOf(s.spec).take(ctx, dir); err != nil {
		return nil, err
	}
	if err := os.Symlink(dir, filepath.Join(s.spec.Dir, imageLink)); err != nil {
		return nil, err
	}
	_, err := s.socket.Write([]byte{0})
	if err := errors.Join(err, s.wait(ctx)); err != nil {
		return nil, err
	}
	return s.runtime.started(s.spec)
}

func (s *shell) wait(ctx context.Context) (err error) {
	select {
	case err = <-s.ended:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("runsc restore: %w: %s", err, console(s.spec))
	}
	return nil
}
