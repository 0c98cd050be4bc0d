// Package gvisor runs machines under gVisor, for hosts without working KVM.
package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

// Files in a machine's directory.
const (
	stateDir = "runsc"
	logFile  = "runsc.log"
	pidFile  = "sentry.pid"
	diskLink = "disk" // to the snapshot that it boots from
)

// machineDir is how runsc is told of a machine's directory. The real path may be
// too long for a socket, or hold a comma, which ends an option.
const machineDir = "/proc/self/cwd"

// A recipe is the flags and the bundle that a snapshot restores with, and is part of
// Version. A change that would keep older snapshots from restoring needs a new one. So
// does a patch that alters any type which gVisor saves, even by a field that is not saved.
const (
	// wholeRecipe starts a gofer, and copies all pages at each snapshot and restore. It is
	// that of the builds which a node has kept for the snapshots of release 33eca20.
	wholeRecipe = 1
	// layersRecipe has no gofer, and keeps pages in layers.
	layersRecipe = 2
	// networksRecipe also saves every network namespace, with its links and its firewall.
	networksRecipe = 3

	// A build that follows one of those has its marker among its programs.
	layersMarker   = "LAYERS"
	networksMarker = "NETWORKS"
)

// Runtime implements machine.Runtime.
type Runtime struct {
	runsc    string
	upstream string // gVisor's own version
	programs map[string]string
}

// New returns the runtime that is installed in dir.
func New(dir string) (*Runtime, error) {
	r := &Runtime{runsc: filepath.Join(dir, "runsc"), programs: map[string]string{}}
	for _, name := range []string{
		"VERSION", "runsc", "gvisor-bin/gvisor_sentry",
		"gvisor-bin/gvisor-sentry-prewarmer", "gvisor-bin/runsc-fd-parking", "gvisor-bin/gvisor-proc-umounter",
	} {
		r.programs[name] = filepath.Join(dir, name)
		if _, err := os.Stat(r.programs[name]); err != nil {
			return nil, fmt.Errorf("gVisor is not installed: %w", err)
		}
	}
	for _, name := range []string{layersMarker, networksMarker} {
		marker := filepath.Join(dir, name)
		if _, err := os.Stat(marker); err == nil {
			r.programs[name] = marker
		}
	}
	version, err := os.ReadFile(r.programs["VERSION"])
	r.upstream = strings.TrimSpace(string(version))
	return r, err
}

func (r *Runtime) hasLayers() bool { return r.programs[layersMarker] != "" }

// Kept implements machine.Runtime.
func (r *Runtime) Kept(dir string) (machine.Runtime, error) { return New(dir) }

// Files implements machine.Runtime.
func (r *Runtime) Files(dir string) (map[string][]string, error) { return machine.PlainFiles(dir) }

// Info implements machine.Runtime.
func (r *Runtime) Info() machine.Info {
	recipe := wholeRecipe
	if r.hasLayers() {
		recipe = layersRecipe
	}
	if r.programs[networksMarker] != "" {
		recipe = networksRecipe
	}
	version := fmt.Sprintf("%s+%d", r.upstream, recipe)
	return machine.Info{
		Name:          nodepb.GVisor,
		Version:       version,
		DiskVersion:   version,
		Programs:      r.programs,
		LoadsOnDemand: r.hasLayers(),
	}
}

// Boot implements machine.Runtime.
func (r *Runtime) Boot(ctx context.Context, spec machine.Spec) (machine.Machine, error) {
	args := []string{"run", "--detach"}
	if spec.Disk != "" {
		if err := os.Symlink(spec.Disk, filepath.Join(spec.Dir, diskLink)); err != nil {
			return nil, err
		}
		args = append(args, "--fs-restore-image-path", machineDir+"/"+diskLink+"/")
	}
	if err := r.create(ctx, spec, args...); err != nil {
		return nil, err
	}
	return r.started(spec)
}

// RestoreInOneStep implements machine.OneStepRestorer. It is also what plain runsc does.
func (r *Runtime) RestoreInOneStep(ctx context.Context, spec machine.Spec, dir string) (machine.Machine, error) {
	if err := layersOf(spec).take(ctx, dir); err != nil {
		return nil, err
	}
	if err := r.create(ctx, spec, "restore", "--detach", "--image-path", dir); err != nil {
		return nil, err
	}
	return r.started(spec)
}

// create runs one of the commands that make a sandbox's processes.
func (r *Runtime) create(ctx context.Context, spec machine.Spec, args ...string) error {
	args, err := r.prepare(spec, args...)
	if err != nil {
		return err
	}
	return r.run(ctx, spec, spec.Group, args...)
}

// prepare writes the bundle for such a command, and completes its arguments.
func (r *Runtime) prepare(spec machine.Spec, args ...string) ([]string, error) {
	args = append(args, "--bundle", spec.Dir, "--pid-file", filepath.Join(spec.Dir, pidFile))
	return args, r.writeBundle(spec, []string{guestpb.DaemonPath})
}

// started records the process of a sandbox that now runs, for Adopt.
func (r *Runtime) started(spec machine.Spec) (machine.Machine, error) {
	process, err := machine.OpenPIDFile(filepath.Join(spec.Dir, pidFile))
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, console(spec))
	}
	return &sentry{Process: process, runtime: r, spec: spec}, process.Save(spec.Dir)
}

// Adopt implements machine.Runtime.
func (r *Runtime) Adopt(spec machine.Spec) (machine.Machine, error) {
	process, err := machine.AdoptProcess(spec.Dir)
	if err != nil {
		return nil, err
	}
	return &sentry{Process: process, runtime: r, spec: spec}, nil
}

// Command returns a command that runs one program in a new sandbox, with no
// guest daemon, and ends with it. Benchmarks and host checks use it.
func (r *Runtime) Command(ctx context.Context, spec machine.Spec, program ...string) (*exec.Cmd, error) {
	if err := r.writeBundle(spec, program); err != nil {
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
		"--restore-spec-validation=ignore", // paths differ between copies; the node compares machine specs
		"--allow-suid",                     // for sudo
		"--in-sandbox-cgroup=v2",           // the daemon keeps each command's processes in a cgroup
		// iptables and dockerd need these. The hub expects forged packets, as a microVM can send any.
		"--net-raw", "--allow-packet-socket-write",
		// The thread that reads a packet then handles it too, which saves a wake-up.
		"--network-processors-per-channel=1",
	}
	if spec.GPUs != nil { // the driver's libraries and gVisor then go by the same version
		flags = append(flags, "--nvproxy-driver-version="+spec.GPUs.DriverVersion)
	}
	cmd := exec.CommandContext(ctx, r.runsc, append(append(flags, args...), spec.ID)...)
	cmd.Dir = spec.Dir
	cmd.Env = []string{} // ours may hold secrets
	// Signals for the node's terminal or process group must not reach sandboxes.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// loggedCommand leaves runsc's standard streams on /dev/null. The guest inherits them, and a
// file would let it fill the host's disk. Errors come through --log.
func (r *Runtime) loggedCommand(ctx context.Context, spec machine.Spec, args ...string) *exec.Cmd {
	return r.command(ctx, spec, append([]string{"--log", filepath.Join(spec.Dir, logFile)}, args...)...)
}

// run runs a runsc command to its end.
func (r *Runtime) run(ctx context.Context, spec machine.Spec, group machine.Group, args ...string) error {
	cmd := r.loggedCommand(ctx, spec, args...)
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
