// Package doctor checks whether a host can run sandboxes, and says how to mend
// what it lacks.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/runtimes"
)

// A Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

type check struct {
	name string
	run  func(context.Context, assets.Dir) (detail string, err error)
	fix  string
	// dependent checks are left out unless all before them pass, since they would
	// only repeat the cause.
	dependent bool
}

// What to do about each check that fails.
const (
	privilegesFix = "run as root, with sudo; in a container, add --privileged"
	kernelFix     = "boot Linux 5.10 or later"
	installFix    = "install Skerry's package or the whole of its tarball, or set SKERRY_LIB to its lib/skerry; " +
		"in a checkout, run `make build`"
	setupFix = "run `skerry setup`, or with no internet `skerry setup --bundle FILE`; " +
		"in a checkout, run `make build`"
	cgroupsFix = "mount cgroups, v1 or v2, writable, with the cpu, memory and pids controllers; " +
		"in a container, add --privileged; under systemd, put systemd-run on PATH"
	networkFix     = "allow network namespaces, and run `sudo modprobe -a veth nf_tables nft_tproxy nft_limit`"
	firecrackerFix = "run `skerry setup --download-firecracker`, or name both with --firecracker-bin and --jailer-bin"
	runtimeFix     = "use a host with working KVM, and a directory that is mounted without nodev and noexec; " +
		"or use --runtime gvisor"
	guestKernelFix = "run `skerry setup --rebuild`, or install a bundle that this release has made"
	gpusFix        = "do as that says, or leave --gpus out; sandboxes without GPUs run either way"
	pageSizeFix    = "boot a kernel that has pages of 4 KiB"
	sandboxFix     = "lift any security profile that denies this process seccomp, ptrace or mount"
)

var quickChecks = []check{
	{name: "privileges", run: privileges, fix: privilegesFix},
	{name: "kernel", run: kernel, fix: kernelFix},
	{name: "gVisor", run: installedRuntime, fix: installFix},
	{name: "guest daemon", run: guestImage, fix: installFix},
	{name: "root image", run: rootImage, fix: setupFix},
	{name: "cgroups", run: cgroups, fix: cgroupsFix, dependent: true},
	{name: "network", run: networking, fix: networkFix, dependent: true},
}

// Examine runs every check, one of which runs Python in a sandbox. dir is
// where it may keep files meanwhile.
func Examine(ctx context.Context, lib assets.Dir, cfg runtimes.Config, dir string) []Finding {
	trial := &trial{cfg: cfg, dir: dir}
	slowChecks := []check{
		{name: "Firecracker", run: trial.binaries, fix: firecrackerFix},
		{name: "runtime", run: trial.choose, fix: runtimeFix, dependent: true},
		{name: "guest kernel", run: trial.guestKernel, fix: guestKernelFix, dependent: true},
		{name: "page size", run: trial.pageSize, fix: pageSizeFix, dependent: true},
		{name: "kernel settings", run: trial.settings, dependent: true},
		{name: "sandbox", run: trial.sandbox, fix: sandboxFix, dependent: true},
		{name: "GPUs", run: trial.gpus, fix: gpusFix, dependent: true},
		{name: "isolates", run: isolatesImage, fix: installFix}, // a node starts without it
	}
	return run(ctx, lib, slices.Concat(quickChecks, slowChecks))
}

// Preflight runs the quick checks, and returns what a node could not start with.
func Preflight(ctx context.Context, lib assets.Dir) error {
	var problems []string
	for _, f := range run(ctx, lib, quickChecks) {
		if !f.OK {
			problems = append(problems, fmt.Sprintf("\n  %s: %s\n    fix: %s", f.Check, f.Detail, f.Fix))
		}
	}
	if len(problems) > 0 {
		return errors.New("this host cannot run sandboxes:" + strings.Join(problems, ""))
	}
	return nil
}

func run(ctx context.Context, lib assets.Dir, checks []check) (findings []Finding) {
	healthy := true
	for _, c := range checks {
		if c.dependent && !healthy {
			break
		}
		detail, err := c.run(ctx, lib)
		finding := Finding{Check: c.name, OK: err == nil, Detail: detail}
		if err != nil {
			finding.Detail = err.Error()
			finding.Fix = c.fix
			if obstacle, ok := errors.AsType[*userns.Obstacle](err); ok {
				finding.Detail, finding.Fix = obstacle.Cause, obstacle.Fix
			}
			healthy = false
		}
		findings = append(findings, finding)
	}
	return findings
}

func privileges(context.Context, assets.Dir) (string, error) {
	if uid := os.Geteuid(); uid != 0 {
		return "", cmp.Or(userns.Check(), fmt.Errorf("user %d could not enter a user namespace", uid))
	}
	var granted [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &granted[0]); err != nil {
		return "", err
	}
	needed := []struct {
		bit  uint
		name string
	}{
		{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN"},
		{unix.CAP_NET_ADMIN, "CAP_NET_ADMIN"},
		{unix.CAP_NET_RAW, "CAP_NET_RAW"},
	}
	var missing []string
	for _, need := range needed {
		if granted[0].Effective&(1<<need.bit) == 0 {
			missing = append(missing, need.name)
		}
	}
	if len(missing) > 0 {
		return "", fmt.Errorf("this root lacks %s", strings.Join(missing, ", "))
	}
	if userns.Inside() {
		return "root of a user namespace", nil
	}
	return "root", nil
}

func kernel(context.Context, assets.Dir) (string, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return "", err
	}
	release := fmt.Sprintf("Linux %s on %s", unix.ByteSliceToString(name.Release[:]), runtime.GOARCH)
	// Of all that a node needs from the kernel, this is the newest feature.
	fd, err := unix.PidfdOpen(os.Getpid(), unix.PIDFD_NONBLOCK)
	if err != nil {
		return "", fmt.Errorf("%s has no non-blocking pidfd: %w", release, err)
	}
	return release, unix.Close(fd)
}
