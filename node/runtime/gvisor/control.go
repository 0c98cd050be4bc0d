package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/runtime/machine"
)

const maxReplyBytes = 64 << 10

// A control is a connection to a sentry's control socket. Starting runsc for a call
// would take 10 ms. The sentry acts on what has been sent, whatever becomes of us.
type control struct {
	conn   *net.UnixConn
	method string // the last that was sent
}

func dialControl(ctx context.Context, spec machine.Spec) (*control, error) {
	dir, err := unix.Open(filepath.Join(spec.Dir, stateDir), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening gVisor's state: %w", err)
	}
	defer unix.Close(dir)
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/runsc-%s.sock", dir, spec.ID)}
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, address)
	if err != nil {
		return nil, err
	}
	return &control{conn: conn}, nil
}

func (c *control) Close() { c.conn.Close() }

// send starts a call, and passes copies of the files with it.
func (c *control) send(method string, arg any, files ...*os.File) error {
	c.method = method
	request, err := json.Marshal(map[string]any{"method": method, "arg": arg})
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		descriptors := make([]int, len(files))
		for i, file := range files {
			descriptors[i] = int(file.Fd())
		}
		rights = unix.UnixRights(descriptors...)
	}
	_, _, err = c.conn.WriteMsgUnix(request, rights, nil)
	runtime.KeepAlive(files)
	return err
}

// receive waits for the call's answer, and decodes it into result unless that is nil.
func (c *control) receive(ctx context.Context, result any) error {
	defer context.AfterFunc(ctx, c.Close)()
	answer := struct {
		Success bool
		Err     string
		Result  any
	}{Result: result}
	if err := json.NewDecoder(io.LimitReader(c.conn, maxReplyBytes)).Decode(&answer); err != nil {
		return fmt.Errorf("%s: %w", c.method, errors.Join(err, ctx.Err()))
	}
	if !answer.Success {
		return fmt.Errorf("%s: %.500s", c.method, answer.Err)
	}
	return nil
}

// call makes one call on a connection of its own.
func call(ctx context.Context, spec machine.Spec, method string, arg, result any, files ...*os.File) error {
	c, err := dialControl(ctx, spec)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.send(method, arg, files...); err != nil {
		return err
	}
	return c.receive(ctx, result)
}
