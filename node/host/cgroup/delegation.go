package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// leaf holds the processes of a delegated cgroup, since under v2 one that has limited children
	// can have no process. The units name it in DelegateSubgroup=.
	leaf = "main"
	// maxMoves bounds how often processes that keep forking are chased into the leaf.
	maxMoves = 20

	systemdTimeout = time.Minute
)

// A tree is the v2 hierarchy, as this process finds it.
type tree struct {
	top, own    string // directories
	hasSystemd  bool
	isDelegated func(dir string) bool
}

// home returns the directory in which to make the group called name. It is one that nobody else
// manages, and that is still there after a restart of this process.
func (t tree) home(name string) string {
	dir, inLeaf := strings.CutSuffix(t.own, "/"+leaf)
	if !t.hasSystemd {
		if hasControllers(dir) {
			return dir // a container's
		}
		return t.top
	}
	// systemd could not start a service again in a cgroup that has limited children. So a service
	// will do only if systemd starts it in the leaf, which takes version 254.
	canRestart := inLeaf || strings.HasSuffix(dir, ".scope")
	if canRestart && t.isDelegated(dir) && hasControllers(dir) {
		return dir
	}
	return filepath.Join(t.top, "system.slice", name+".scope")
}

func hasSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// isDelegated reads the mark that systemd 251 and later put on the cgroup of a unit with Delegate=.
func isDelegated(dir string) bool {
	return slices.ContainsFunc([]string{"trusted.delegate", "user.delegate"}, func(mark string) bool {
		_, err := unix.Getxattr(dir, mark, nil)
		return err == nil
	})
}

func hasControllers(dir string) bool {
	have := strings.Fields(readText(dir, "cgroup.controllers"))
	return slices.Contains(have, "cpu") && slices.Contains(have, "memory") && slices.Contains(have, "pids")
}

// scope returns the name of the unit that is there for g alone, if g belongs in one.
func (g *Group) scope() (unit string, ok bool) {
	unit = filepath.Base(g.pids) + ".scope"
	return unit, g.v2 && filepath.Base(filepath.Dir(g.pids)) == unit
}

func (g *Group) hasParent() bool {
	_, err := os.Stat(filepath.Dir(g.pids))
	return err == nil
}

// startScope has systemd delegate a new cgroup.
func startScope(unit string) error {
	return askSystemd(context.Background(), "systemd-run", "--scope", "--quiet", "--collect",
		"--unit="+unit, "--slice=system.slice", "--description=Skerry's sandboxes",
		"--property=Delegate=yes", "--property=TasksMax=infinity",
		// A shutdown would otherwise end the sandboxes while they are being saved.
		"--property=DefaultDependencies=no",
		// A scope ends with its last process, and a node may have no sandbox.
		"sh", "-c", "sleep infinity >/dev/null 2>&1 &")
}

func stopScope(ctx context.Context, unit string) error {
	return askSystemd(ctx, "systemctl", "stop", unit)
}

func askSystemd(ctx context.Context, program string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, append([]string{"--no-ask-password"}, args...)...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // the rest may hold secrets
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("managing the sandboxes' cgroup: %s: %w: %s", program, err, strings.TrimSpace(string(output)))
	}
	return nil
}

// enableControllers lets the children of the cgroup in dir have limits.
func enableControllers(dir string) error {
	for range maxMoves {
		err := write(dir, "cgroup.subtree_control", "+cpu +memory +pids")
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("enabling cgroup controllers: %w", err)
		}
		if err := moveToLeaf(dir); err != nil {
			return fmt.Errorf("moving the processes of cgroup %s into a child: %w", dir, err)
		}
	}
	return fmt.Errorf("cgroup %s has processes that cannot be moved, so it cannot have limited children", dir)
}

func moveToLeaf(dir string) error {
	target := unified(dir).Child(leaf)
	if err := target.mkdir(); err != nil {
		return err
	}
	for _, pid := range unified(dir).members() {
		err := write(target.pids, "cgroup.procs", strconv.Itoa(pid))
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}
