package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
)

// A command is a process that a client started. It does not depend on the request
// that started it, and goes on when that is gone.
type command struct {
	record
	config  *processpb.Config
	process *spawn.Process
	stdio   stdio

	inputTurn  chan struct{}   // has a token during each write to stdio.input
	running    context.Context // done once the process has exited
	markExited context.CancelFunc
}

// A record is what is kept of a command after its exit.
type record struct {
	pid uint32
	tag *string
	log *outputLog
}

// describe turns a request into a process to start as user.
func describe(config *processpb.Config, user account.User, sandboxEnv map[string]string) (*exec.Cmd, error) {
	if config.GetCmd() == "" {
		return nil, invalid("the request names no program to run")
	}
	if err := CheckEnv(config.GetEnvs()); err != nil {
		return nil, err
	}
	program, err := orPlainShell(config.GetCmd())
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Args: append([]string{program}, config.GetArgs()...),
		Dir:  user.Resolve(config.GetCwd()),
		Env:  user.Environ(),
		SysProcAttr: &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups},
		},
	}
	if slices.ContainsFunc(cmd.Args, func(arg string) bool { return strings.Contains(arg, "\x00") }) {
		return nil, invalid("the command contains a NUL character")
	}
	switch {
	case isDirectory(cmd.Dir):
	case config.GetCwd() != "":
		return nil, invalid("cwd %q does not exist or is not a directory", cmd.Dir)
	case isDirectory(user.Home): // an earlier command has removed the default
		cmd.Dir = user.Home
	default:
		cmd.Dir = "/"
	}
	for _, env := range []map[string]string{sandboxEnv, config.GetEnvs()} {
		for name, value := range env {
			cmd.Env = append(cmd.Env, name+"="+value) // the last of a name counts
		}
	}
	cmd.Path, err = lookPath(program, cmd.Env)
	return cmd, err
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// orPlainShell lets the SDKs, which run everything with bash, use an image that lacks it.
func orPlainShell(program string) (string, error) {
	if program != "/bin/bash" {
		return program, nil
	}
	for _, shell := range []string{program, "/bin/sh"} {
		if _, err := os.Stat(shell); err == nil {
			return shell, nil
		}
	}
	return "", invalid("the template's image has neither /bin/bash nor /bin/sh")
}

// CheckEnv returns an invalid_argument error if env cannot be an environment.
func CheckEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return invalid("%q cannot name an environment variable", name)
		}
		if strings.Contains(value, "\x00") {
			return invalid("environment variable %s contains a NUL character", name)
		}
	}
	return nil
}

// lookPath is exec.LookPath with the command's PATH instead of the daemon's.
func lookPath(program string, env []string) (string, error) {
	if program == api.SFTPProgram { // it is this program, to which a microVM has no other path
		return "/proc/self/exe", nil
	}
	if strings.Contains(program, "/") {
		return program, nil
	}
	var search string
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	for _, dir := range filepath.SplitList(search) {
		if !filepath.IsAbs(dir) {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return path, nil
		}
	}
	return "", invalid("there is no program %q in PATH (%s)", program, search)
}

// launch starts cmd. The caller must then call supervise.
func launch(spawner *spawn.Spawner, cmd *exec.Cmd, req *processpb.StartRequest) (*command, error) {
	c := &command{config: req.GetProcess(), inputTurn: make(chan struct{}, 1)}
	var err error
	if req.GetPty() != nil {
		err = c.stdio.openTerminal(cmd, req.GetPty().GetSize())
	} else {
		err = c.stdio.openPipes(cmd, req.Stdin == nil || req.GetStdin())
	}
	if err == nil {
		err = c.stdio.giveTo(cmd.SysProcAttr.Credential.Uid, cmd.SysProcAttr.Credential.Gid)
	}
	if err == nil {
		c.process, err = spawner.Start(cmd)
	}
	if err != nil {
		c.stdio.close()
		return nil, explainLaunch(err)
	}
	c.stdio.closeTheirs()
	_ = cmd.Process.Release()
	c.record = record{pid: uint32(c.process.PID), tag: req.Tag, log: newOutputLog()}
	c.running, c.markExited = context.WithCancel(context.Background())
	return c, nil
}

func explainLaunch(err error) error {
	if errors.Is(err, syscall.E2BIG) {
		err = spawn.ErrTooLong
	}
	if errors.Is(err, spawn.ErrTooLong) {
		return invalid("cannot start the command: %w", err)
	}
	var errno syscall.Errno
	if !errors.As(err, &errno) {
		return err
	}
	exhausted := func(what string) error {
		return connect.NewError(connect.CodeResourceExhausted,
			fmt.Errorf("the sandbox is out of %s; kill some commands first (%w)", what, err))
	}
	switch errno {
	case syscall.EAGAIN:
		return exhausted("processes")
	case syscall.ENOMEM:
		return exhausted("memory")
	case syscall.EMFILE, syscall.ENFILE, syscall.ENOSPC:
		return exhausted("file descriptors or terminals")
	default:
		return invalid("cannot start the command: %w", err)
	}
}

// supervise collects the command's output and enforces its deadline, if that is
// not zero. It calls onExit at the exit, and returns once the log is finished.
func (c *command) supervise(deadline time.Time, onExit func()) {
	var collecting sync.WaitGroup
	for _, o := range c.stdio.outputs {
		collecting.Add(1)
		go func() {
			defer o.file.Close()
			open := o.collect(c.log)
			collecting.Done()
			if open {
				o.discard()
			}
			if c.stdio.terminal {
				<-c.running.Done() // closing a terminal would hang its command up
			}
		}()
	}

	stopTimer := func() bool { return true }
	if !deadline.IsZero() {
		stopTimer = afterRunning(time.Until(deadline), c.process.KillTree)
	}
	status := c.process.Wait()
	timedOut := !stopTimer()
	onExit()
	c.markExited()

	if c.stdio.input != nil && !c.stdio.terminal {
		c.stdio.input.Close()
	}
	for _, o := range c.stdio.outputs {
		_ = o.file.SetReadDeadline(time.Now().Add(exitGrace))
	}
	collecting.Wait()
	c.log.finish(resultOf(status, timedOut, c.process.Shortage()))
}

func resultOf(status syscall.WaitStatus, timedOut bool, shortage string) *processpb.Event_End {
	end := &processpb.Event_End{ExitCode: int32(status.ExitStatus()), Exited: status.Exited()}
	if status.Exited() {
		end.Status = fmt.Sprintf("exit status %d", status.ExitStatus())
	} else {
		// E2B says -1. But its SDKs pass on no status, and callers expect what a shell says.
		end.ExitCode = 128 + int32(status.Signal())
		end.Status = "signal: " + status.Signal().String()
	}
	switch {
	case timedOut && !status.Exited():
		end.Error = new("the command was killed at its deadline")
	case shortage != "":
		end.Error = new(end.Status + "; " + shortage)
	case end.ExitCode != 0:
		end.Error = new(end.Status)
	}
	return end
}
