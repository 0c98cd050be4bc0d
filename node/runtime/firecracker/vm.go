package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/runtime/machine"
)

// A vm implements machine.Machine. Its process is the first of a PID namespace.
type vm struct {
	*machine.Process
	spec    machine.Spec
	jail    jail
	api     *api
	vsock   *vsock
	console *console

	// diskStaged says that the disk has been compared since its time was last zeroed.
	// Only a start and snapshots use it, and those do not overlap.
	diskStaged bool
}

func newVM(spec machine.Spec, process *machine.Process, console *console) *vm {
	j := jail(filepath.Join(spec.Dir, jailLink))
	return &vm{
		Process: process,
		spec:    spec,
		jail:    j,
		api:     newAPI(j),
		vsock:   &vsock{jail: j, open: map[net.Conn]bool{}},
		console: console,
	}
}

func (v *vm) path(name string) string { return filepath.Join(v.spec.Dir, name) }

func (v *vm) chain(kind string) chain { return chain{v.path(machine.LayersDir), kind} }

func (v *vm) has(name string) bool { return exists(v.path(name)) }

// exists is true in case of doubt.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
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

func (v *vm) Dial(ctx context.Context, port uint16) (net.Conn, error) { return v.vsock.dial(ctx, port) }

func (v *vm) Address() netip.Prefix { return v.spec.Network.GuestPrefix() }

// Freeze stops the process, not the vCPUs: in Firecracker 1.16, a pause and a
// resume with no snapshot between them leave vsock deaf. The guest's clock also
// keeps time this way.
func (v *vm) Freeze(ctx context.Context) error { return v.Stop(ctx) }

// Thaw also resumes the vCPUs, which a snapshot may have left paused.
func (v *vm) Thaw(ctx context.Context) error {
	v.Continue()
	state, err := v.api.state(ctx)
	if err == nil && state == models.InstanceInfoStatePaused {
		err = v.api.setState(ctx, models.VMStateResumed)
	}
	return v.explain(err)
}

func (v *vm) DiskBytes() int64 {
	info, err := os.Lstat(v.jail.path(diskFile))
	if err != nil {
		return 0
	}
	return diskspace.Allocated(info)
}

func (v *vm) Console() string { return v.console.finalText() }
