// Package gvisor runs machines under gVisor, for hosts without working KVM.
package gvisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

// Files in a machine's directory.
const (
	stateDir = "runsc"
	logFile  = "runsc.log"
	pidFile  = "sentry.pid"
)

// machineDir is how runsc is told of a machine's directory. The real path may be
// too long for a socket, or hold a comma, which ends an option.
const machineDir = "/proc/self/cwd"

// recipe is part of Version. Raise it when a change to the flags or the bundle
// would keep older snapshots from restoring.
const recipe = 1

// Runtime implements machine.Runtime.
type Runtime struct {
	runsc   string
	version string
}

// New returns the runtime that is installed in dir.
func New(dir string) (*Runtime, error) {
	for _, name := range []string{"runsc", "gvisor-bin/gvisor_sentry"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return nil, fmt.Errorf("gVisor is not installed: %w", err)
		}
	}
	version, err := os.ReadFile(filepath.Join(dir, "VERSION"))
	if err != nil {
		return nil, fmt.Errorf("gVisor is not installed: %w", err)
	}
	return &Runtime{
		runsc:   filepath.Join(dir, "runsc"),
		version: fmt.Sprintf("%s+%d", strings.TrimSpace(string(version)), recipe),
	}, nil
}

// Info implements machine.Runtime.
func (r *Runtime) Info() machine.Info { return machine.Info{Name: nodepb.GVisor, Version: r.version} }

// Boot implements machine.Runtime.
func (r *Runtime) Boot(ctx context.Context, spec machine.Spec) (machine.Machine, error) {
	if err := r.create(ctx, spec, "run", "--detach"); err != nil {
		return nil, err
	}
	return r.started(spec)
}

// Launch implements machine.Runtime.
func (r *Runtime) Launch(ctx context.Context, spec machine.Spec) (machine.Shell, error) {
	return shell{r, spec}, r.create(ctx, spec, "create")
}

type shell struct {
	runtime *Runtime
	spec    machine.Spec
}

func (s shell) Restore(ctx context.Context, dir string) (machine.Machine, error) {
	if err := s.runtime.run(ctx, s.spec, s.spec.Group, "restore", "--detach", "--image-path", dir); err != nil {
		return nil, err
	}
	return s.runtime.started(s.spec)
}

// RestoreInOneStep is what plain runsc does to restore, as a baseline.
func (r *Runtime) RestoreInOneStep(ctx context.Context, spec machine.Spec, dir string) (machine.Machine, error) {
	if err := r.create(ctx, spec, "restore", "--detach", "--image-path", dir); err != nil {
		return nil, err
	}
	return r.started(spec)
}

// create runs one of the commands that make a sandbox's processes.
func (r *Runtime) create(ctx context.Context, spec machine.Spec, args ...string) error {
	if err := writeBundle(spec, []string{guestpb.DaemonPath}); err != nil {
		return err
	}
	return r.run(ctx, spec, spec.Group, append(args, "--bundle", spec.Dir, "--pid-file", filepath.Join(spec.Dir, pidFile))...)
}

// started records the process of a sandbox that now runs, for Adopt.
func (r *Runtime) started(spec machine.Spec) (machine.Machine, error) {
	process, err := machine.OpenPIDFile(filepath.Join(spec.Dir, pidFile))
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, console(spec))
	}
	return &sentry{process, r, spec}, process.Save(spec.Dir)
}

// Adopt implements machine.Runtime.
func (r *Runtime) Adopt(spec machine.Spec) (machine.Machine, error) {
	process, err := machine.AdoptProcess(spec.Dir)
	if err != nil {
		return nil, err
	}
	return &sentry{process, r, spec}, nil
}

// Command returns a command that runs one program in a new sandbox, with no
// guest daemon, and ends with it. Benchmarks and host checks use it.
func (r *Runtime) Command(ctx context.Context, spec machine.Spec, program ...string) (*exec.Cmd, error) {
	if err := writeBundle(spec, program); err != nil {
		return nil, err
	}
	return r.command(ctx, spec, "run", "--bundle", spec.Dir), nil
}

func (r *Runtime) command(ctx context.Context, spec machine.Spec, args ...string) *exec.Cmd {
	flags := []string{
		"--root", machineDir + "/" + stateDir,
		"--panic-log", filepath.Join(spec.Dir, logFile),
		"--ignore-cgroups", // the node sets the limits, in the same way for every runtime
		"--host-settings=ignore",
		"--overlay2=root:dir=" + machineDir,
		"--gofer-network-namespace=new",    // the default leaves a mount behind
		"--restore-spec-validation=ignore", // paths differ between copies; the node compares shapes
		"--allow-suid",                     // for sudo
		"--in-sandbox-cgroup=v2",           // the daemon keeps each command's processes in a cgroup
	}
	cmd := exec.CommandContext(ctx, r.runsc, append(append(flags, args...), spec.ID)...)
	cmd.Dir = spec.Dir
	cmd.Env = []string{} // ours may hold secrets
	// Signals for the node's terminal or process group must not reach sandboxes.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// run runs a runsc command to its end.
func (r *Runtime) run(ctx context.Context, spec machine.Spec, group machine.Group, args ...string) error {
	// The guest inherits runsc's standard streams, so they stay on /dev/null: a
	// file would let it fill the host's disk. Errors come through --log.
	cmd := r.command(ctx, spec, append([]string{"--log", filepath.Join(spec.Dir, logFile)}, args...)...)
	err := group.Start(cmd, nil)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("runsc %s: %w: %s", args[0], errors.Join(err, ctx.Err()), console(spec))
	}
	return nil
}

func console(spec machine.Spec) string { return machine.Tail(filepath.Join(spec.Dir, logFile)) }

// A sentry is gVisor's kernel for one sandbox. It is the first process of a PID
// namespace, so its end is the end of all the others.
type sentry struct {
	*machine.Process
	runtime *Runtime
	spec    machine.Spec
}

func (s *sentry) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	return s.spec.Network.Dial(ctx, port)
}

func (s *sentry) Address() netip.Prefix { return netip.Prefix{} }

func (s *sentry) Snapshot(ctx context.Context, dir string) error {
	// Uncompressed, memory is a file of its own that restores read as needed.
	return s.control(ctx, "checkpoint", "--image-path", dir, "--leave-running", "--compression=none")
}

func (s *sentry) Freeze(ctx context.Context) error { return s.control(ctx, "pause") }

func (s *sentry) Thaw(ctx context.Context) error { return s.control(ctx, "resume") }

func (s *sentry) Console() string { return console(s.spec) }

func (s *sentry) control(ctx context.Context, args ...string) error {
	return s.runtime.run(ctx, s.spec, machine.Unconfined{}, args...)
}
