package steps

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/guest/boot"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/node/guest/trust"
	"skerry.dev/skerry/proto/buildpb"
)

// runCommand runs a Dockerfile's RUN, with no shell and no variables but those that it is given.
func (s Service) runCommand(ctx context.Context, action *buildpb.Action, w http.ResponseWriter) error {
	command := action.GetCommand()
	if len(command.Mounts) > 0 {
		mounts := &mounting{}
		defer mounts.unmountAll()
		if err := withSlots(func() error { return mounts.mountAll(command.Mounts) }); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(action.Workdir, 0o755); err != nil { // as Docker does, if a step has removed it
		return fmt.Errorf("the working directory: %w", err)
	}
	cmd := &exec.Cmd{
		Args: command.Args, Dir: action.Workdir, Env: trust.Environ(),
		SysProcAttr: &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: command.Uid, Gid: command.Gid, Groups: command.Groups},
		},
	}
	for name, value := range action.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	start := s.Spawner.Start
	if command.Offline {
		start = s.startOffline
	}
	return follow(ctx, start, cmd, w)
}

// findProgram sets a command's Path, by its own PATH and directory.
func findProgram(cmd *exec.Cmd) error {
	name, dirs := cmd.Args[0], []string{""}
	for _, variable := range cmd.Env { // the last of a name counts
		if searched, ok := strings.CutPrefix(variable, "PATH="); ok && !strings.Contains(name, "/") {
			dirs = filepath.SplitList(searched)
		}
	}
	for _, dir := range dirs {
		cmd.Path = filepath.Join(dir, name)
		if !filepath.IsAbs(cmd.Path) {
			cmd.Path = filepath.Join(cmd.Dir, cmd.Path)
		}
		if info, err := os.Stat(cmd.Path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return nil
		}
	}
	return fmt.Errorf("the image has no program %.200s", name)
}

// startOffline starts a process in a network namespace that has only a loopback device.
func (s Service) startOffline(cmd *exec.Cmd) (process *spawn.Process, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // and never unlocked, so that the thread ends here
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			err = boot.StartLoopback()
		}
		if err == nil {
			process, err = s.Spawner.Start(cmd)
		}
	}()
	<-done
	return process, err
}
