// Package doctor checks whether a host can run sandboxes, and says how to mend
// what it lacks.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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
	// later checks are left out unless all before them pass, since they would
	// only repeat the cause.
	later bool
}

const (
	installFix = "install Skerry's package or the whole of its tarball, or set SKERRY_LIB to its lib/skerry; in a checkout, run `make build`"
	setupFix   = "run `skerry setup` as root, or with no internet `skerry setup --bundle FILE`; in a checkout, run `make build`"
)

var quickChecks = []check{
	{name: "privileges", run: privileges, fix: "run as root, with sudo; in a container, add --privileged"},
	{name: "kernel", run: kernel, fix: "boot Linux 5.10 or later"},
	{name: "gVisor", run: installedRuntime, fix: installFix},
	{name: "guest daemon", run: guestImage, fix: installFix},
	{name: "root image", run: rootImage, fix: setupFix},
	{name: "cgroups", run: cgroups, later: true,
		fix: "mount cgroups, v1 or v2, writable, with the cpu, memory and pids controllers; in a container, add --privileged --cgroupns=host"},
	{name: "network", run: networking, later: true, fix: "allow network namespaces, and run `modprobe -a veth nf_tables nft_tproxy nft_limit`"},
}

// Examine runs every check, the last of which runs Python in a sandbox. dir is
// where it may keep files meanwhile.
func Examine(ctx context.Context, lib assets.Dir, cfg runtimes.Config, dir string) []Finding {
	trial := &trial{cfg: cfg, dir: dir}
	return run(ctx, lib, append(slices.Clone(quickChecks),
		check{name: "Firecracker", run: trial.binaries, fix: "run `skerry setup --download-firecracker`, or name both with --firecracker-bin and --jailer-bin"},
		check{name: "runtime", run: trial.choose, later: true,
			fix: "use a host with working KVM, and a directory that is mounted without nodev and noexec; or use --runtime gvisor"},
		check{name: "sandbox", run: trial.sandbox, later: true,
			fix: "lift any security profile that denies this process seccomp, ptrace or mount"},
	))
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
		if c.later && !healthy {
			break
		}
		detail, err := c.run(ctx, lib)
		finding := Finding{Check: c.name, OK: err == nil, Detail: detail}
		if err != nil {
			finding.Detail, finding.Fix, healthy = err.Error(), c.fix, false
		}
		findings = append(findings, finding)
	}
	return findings
}

func privileges(context.Context, assets.Dir) (string, error) {
	if uid := os.Geteuid(); uid != 0 {
		return "", fmt.Errorf("sandboxes need root, and this is user %d", uid)
	}
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return "", err
	}
	var missing []string
	for _, need := range []struct {
		bit  uint
		name string
	}{{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN"}, {unix.CAP_NET_ADMIN, "CAP_NET_ADMIN"}, {unix.CAP_NET_RAW, "CAP_NET_RAW"}} {
		if held[0].Effective&(1<<need.bit) == 0 {
			missing = append(missing, need.name)
		}
	}
	if len(missing) > 0 {
		return "", fmt.Errorf("this root lacks %s", strings.Join(missing, ", "))
	}
	return "root", nil
}

func kernel(context.Context, assets.Dir) (string, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return "", err
	}
	release := fmt.Sprintf("Linux %s on %s", unix.ByteSliceToString(name.Release[:]), runtime.GOARCH)
	// The newest thing that a node needs.
	fd, err := unix.PidfdOpen(os.Getpid(), unix.PIDFD_NONBLOCK)
	if err != nil {
		return "", fmt.Errorf("%s has no non-blocking pidfd: %w", release, err)
	}
	return release, unix.Close(fd)
}
