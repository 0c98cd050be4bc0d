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

// Launch implements machine.Runtime. Only the installed build is prestarted.
func (r *Runtime) Launch(ctx context.Context, spec machine.Spec) (machine.Prestarted, error) {
	p, err := r.prestart(ctx, spec)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { p.socket.Close() })()
	if _, err := p.socket.Read(make([]byte, 1)); err != nil {
		return nil, errors.Join(err, p.wait(ctx))
	}
	return p, nil
}

// A prestarted runtime is a `runsc restore` that has done all that it can without the snapshot. It
// sends a byte on its socket, and goes on when it gets one. It ends if the socket is closed.
type prestarted struct {
	runtime *Runtime
	spec    machine.Spec
	socket  *os.File
	ended   chan error
}

func (r *Runtime) prestart(ctx context.Context, spec machine.Spec) (*prestarted, error) {
	image := machineDir + "/" + imageLink + "/"
	args, err := r.prepare(spec, "restore", "--detach", "--image-path", image, "--await-image-fd=3")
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
	p := &prestarted{runtime: r, spec: spec, socket: ours, ended: make(chan error, 1)}
	go func() {
		p.ended <- cmd.Wait()
		ours.Close()
	}()
	return p, nil
}

func (p *prestarted) Restore(ctx context.Context, dir string) (machine.Machine, error) {
	defer p.socket.Close()
	if err := layersOf(p.spec).take(ctx, dir); err != nil {
		return nil, err
	}
	if err := os.Symlink(dir, filepath.Join(p.spec.Dir, imageLink)); err != nil {
		return nil, err
	}
	_, err := p.socket.Write([]byte{0})
	if err := errors.Join(err, p.wait(ctx)); err != nil {
		return nil, err
	}
	return p.runtime.started(p.spec)
}

func (p *prestarted) wait(ctx context.Context) (err error) {
	select {
	case err = <-p.ended:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("runsc restore: %w: %s", err, console(p.spec))
	}
	return nil
}
