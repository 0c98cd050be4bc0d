package firecracker

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strings"

	"skerry.dev/skerry/node/machine"
)

// A vm implements machine.Machine. Its process is the first of a PID namespace.
type vm struct {
	*machine.Process
	spec    machine.Spec
	jail    jail
	api     *api
	console *console
}

func newVM(spec machine.Spec, process *machine.Process, console *console) *vm {
	j := jail(filepath.Join(spec.Dir, jailLink))
	return &vm{Process: process, spec: spec, jail: j, api: newAPI(j), console: console}
}

// explain adds the console to an error.
func (v *vm) explain(err error) error {
	if err != nil {
		return fmt.Errorf("firecracker: %w: %s", err, v.Console())
	}
	return nil
}

// started finishes a boot or a restore.
func (v *vm) started(err error) (machine.Machine, error) {
	if err == nil {
		err = v.Save(v.spec.Dir)
	}
	if err != nil {
		return nil, v.abandon(err)
	}
	return v, nil
}

func (v *vm) abandon(err error) error {
	v.Destroy()
	return v.explain(err)
}

// Dial connects by vsock.
func (v *vm) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	conn, err := v.jail.dial(ctx, vsockSocket)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	err = greet(conn, port)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("vsock port %d: %w", port, err)
	}
	return conn, nil
}

// greet reads a byte at a time, since what follows the line is the guest's.
func greet(conn net.Conn, port uint16) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", port); err != nil {
		return err
	}
	var line [32]byte
	for n := range line {
		if _, err := io.ReadFull(conn, line[n:n+1]); err != nil {
			return err
		} else if line[n] == '\n' && strings.HasPrefix(string(line[:]), "OK ") {
			return nil
		}
	}
	return fmt.Errorf("it answered %q", line)
}

func (v *vm) Address() netip.Prefix { return v.spec.Network.GuestPrefix() }

// Freeze stops the process, not the vCPUs: in Firecracker 1.16, a pause and a
// resume with no snapshot between them leave vsock deaf. The guest's clock also
// keeps time this way.
func (v *vm) Freeze(ctx context.Context) error { return v.Stop(ctx) }

func (v *vm) Thaw(context.Context) error {
	v.Continue()
	return nil
}

func (v *vm) Console() string { return v.console.lastWords() }
