package userns

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const trialName = "skerry-namespaces-trial"

// An Obstacle is what keeps this user from running sandboxes.
type Obstacle struct{ Cause, Fix string }

func (o *Obstacle) Error() string {
	return fmt.Sprintf("this does not work without root: %s\n  fix: %s; or run as root, with sudo", o.Cause, o.Fix)
}

// Check returns an *Obstacle unless this user can make the namespaces that sandboxes need.
// It changes nothing.
func Check() error {
	if _, err := findNsenter(); err != nil {
		return err
	}
	cmd := command(trialName)
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWPID | unix.CLONE_NEWNET
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	return readHost().explain(cmp.Or(string(bytes.TrimSpace(output)), err.Error()))
}

// try does what gVisor does first, and what hosts forbid most often.
func try() error {
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	return nil
}

// A host is the settings that are known to stand in the way.
type host struct {
	// These are the values of sysctls, and empty if there is none.
	maxNamespaces, unprivilegedClone, appArmorRestricts string

	program                 string
	isFiltered, hasProcMask bool
}

func readHost() host {
	h := host{
		maxNamespaces:     readText("/proc/sys/user/max_user_namespaces"),
		unprivilegedClone: readText("/proc/sys/kernel/unprivileged_userns_clone"),
		appArmorRestricts: readText("/proc/sys/kernel/apparmor_restrict_unprivileged_userns"),
		isFiltered:        strings.Contains(readText("/proc/self/status"), "Seccomp:\t2"),
	}
	h.program, _ = os.Executable() // these two fail only without /proc
	mounts, _ := procfs.GetMounts()
	h.hasProcMask = slices.ContainsFunc(mounts, func(m *procfs.MountInfo) bool {
		return m.MountPoint == "/proc/sys" || m.MountPoint == "/proc/kcore"
	})
	return h
}

const containerFix = "start the container with --security-opt seccomp=unconfined " +
	"--security-opt apparmor=unconfined --security-opt systempaths=unconfined"

// explain names the likeliest cause of a failed trial.
func (h host) explain(failure string) *Obstacle {
	const lasting = "`, and put that setting in /etc/sysctl.d"
	switch {
	case h.maxNamespaces == "0":
		return &Obstacle{"user namespaces are turned off", "run `sudo sysctl user.max_user_namespaces=65536" + lasting}
	case h.unprivilegedClone == "0":
		return &Obstacle{"only root has user namespaces", "run `sudo sysctl kernel.unprivileged_userns_clone=1" + lasting}
	case h.hasProcMask:
		return &Obstacle{"this container hides parts of /proc, or forbids user namespaces (" + failure + ")", containerFix}
	case h.appArmorRestricts == "1":
		profile := fmt.Sprintf("abi <abi/4.0>, profile skerry %q flags=(unconfined) { userns, }", h.program)
		return &Obstacle{
			"AppArmor restricts user namespaces (" + failure + ")",
			"write `" + profile + "` to /etc/apparmor.d/skerry, and run `sudo apparmor_parser -r /etc/apparmor.d/skerry`",
		}
	case h.isFiltered:
		return &Obstacle{
			"a seccomp filter forbids user namespaces (" + failure + ")",
			containerFix + ", or the unit without RestrictNamespaces= and SystemCallFilter=",
		}
	}
	return &Obstacle{
		"user namespaces do not work (" + failure + ")",
		"leave any chroot, raise the limits in /proc/sys/user, and lift any security profile that forbids them",
	}
}
