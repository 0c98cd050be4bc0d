package interp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	startTimeout = time.Minute
	exitTimeout  = 5 * time.Second
)

// startKernel starts Python, without waiting for it to be ready.
func startKernel(config *Config, cwd string, env map[string]string) (_ *kernel, err error) {
	var ours, theirs []*os.File
	defer func() {
		closeFiles(theirs)
		if err != nil {
			closeFiles(ours)
		}
	}()
	for _, open := range []func() ([2]int, error){openPipe, openPipe, openSocketPair} {
		fds, err := open()
		if err != nil {
			return nil, err
		}
		// Only our end is non-blocking, which puts it on Go's poller.
		err = unix.SetNonblock(fds[0], true)
		ours = append(ours, os.NewFile(uintptr(fds[0]), "kernel"))
		theirs = append(theirs, os.NewFile(uintptr(fds[1]), "kernel"))
		if err != nil {
			return nil, err
		}
	}
	for _, open := range []func() (*os.File, error){sourceArchive, openNull} {
		file, err := open()
		if err != nil {
			return nil, err
		}
		theirs = append(theirs, file)
	}

	k := &kernel{
		socket:         ours[2],
		env:            env,
		interruptGrace: config.InterruptGrace,
		started:        make(chan struct{}),
		exited:         make(chan struct{}),
	}
	if k.rawSocket, err = k.socket.SyscallConn(); err != nil {
		return nil, err
	}
	k.messages = bufio.NewReader(messageReader{k})
	log := new(startLog)
	for _, from := range []descriptor{stdout, stderr} {
		if k.outputs[from], err = newOutputPipe(ours[from], from, log); err != nil {
			return nil, err
		}
	}
	cmd := pythonCommand(config, cwd, env)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.Stdin = theirs[0], theirs[1], theirs[2:4], theirs[4]
	if k.process, err = config.Start(cmd); err != nil {
		return nil, err
	}
	go k.reap()
	go k.awaitGreeting(log)
	return k, nil
}

func pythonCommand(config *Config, cwd string, env map[string]string) *exec.Cmd {
	// -P keeps cwd off the import path while the kernel loads, and -u leaves
	// C's stdio unbuffered.
	cmd := exec.Command(config.Python, "-P", "-u", "-c", bootstrap)
	cmd.Dir = cwd
	user := config.User
	cmd.Env = append(cmd.Env, config.Env...)
	cmd.Env = append(cmd.Env, "HOME="+user.Home, "USER="+user.Name, "LOGNAME="+user.Name)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Env = cmd.Environ() // drops all but the last value of each name
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if int(user.UID) != os.Getuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	}
	return cmd
}

func openPipe() (fds [2]int, err error) {
	err = unix.Pipe2(fds[:], unix.O_CLOEXEC)
	return fds, os.NewSyscallError("pipe2", err)
}

func openSocketPair() ([2]int, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	return fds, os.NewSyscallError("socketpair", err)
}

func openNull() (*os.File, error) { return os.Open(os.DevNull) }

func closeFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func (k *kernel) awaitGreeting(log *startLog) {
	defer close(k.started)
	defer k.directOutput(nil)
	timeout := time.AfterFunc(startTimeout, func() {
		k.kill(fmt.Sprintf("the interpreter was not ready after %v", startTimeout))
	})
	defer timeout.Stop()

	greeting, err := k.relay(log)
	if err == nil {
		if k.pid, err = strconv.Atoi(greeting); err != nil || k.pid <= 0 {
			err = errProtocol
		}
	}
	if err != nil {
		k.abandon(err)
		k.startErr = fmt.Errorf("cannot start Python: %s%s", k.causeOfDeath(), log)
	}
}

// reap frees all that the kernel holds, once it has ended.
func (k *kernel) reap() {
	cause := describeExit(k.process.Wait())
	if shortage := k.process.Shortage(); shortage != "" {
		cause += "; " + shortage
	}
	k.setCause(cause)
	k.process.KillTree()
	k.socket.Close()
	for _, pipe := range k.outputs {
		pipe.close()
	}
	close(k.exited)
}

func describeExit(status syscall.WaitStatus) string {
	if !status.Signaled() {
		return fmt.Sprintf("the interpreter exited with status %d", status.ExitStatus())
	}
	return fmt.Sprintf("the interpreter was killed by %s (%v)", unix.SignalName(status.Signal()), status.Signal())
}

// abandon makes sure that a kernel whose socket failed with err has ended.
func (k *kernel) abandon(err error) {
	switch {
	case errors.Is(err, errProtocol):
		k.kill(err.Error())
	case errors.Is(err, os.ErrDeadlineExceeded):
		k.kill("the interpreter stopped responding and was killed")
	case k.awaitExit(): // it was dying, and its exit status says more than err does
		return
	default:
		k.kill("the interpreter closed its connection and was killed")
	}
	k.awaitExit()
}

func (k *kernel) kill(cause string) {
	if k.setCause(cause) {
		k.process.KillTree()
		k.socket.Close() // frees the reader even if the process lingers
	}
}

// awaitExit reports whether the kernel ended within exitTimeout.
func (k *kernel) awaitExit() bool {
	select {
	case <-k.exited:
		return true
	case <-time.After(exitTimeout):
		return false
	}
}

func (k *kernel) setCause(cause string) bool { return k.cause.CompareAndSwap(nil, &cause) }

func (k *kernel) alive() bool { return k.cause.Load() == nil }

// causeOfDeath must not be called while the kernel is alive.
func (k *kernel) causeOfDeath() string { return *k.cause.Load() }

// startLog keeps the end of what a starting kernel prints, to explain a failure.
type startLog struct {
	mu   sync.Mutex
	tail []byte
}

func (l *startLog) text(_ descriptor, data []byte) {
	const keep = 2048
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, data...)
	l.tail = l.tail[max(0, len(l.tail)-keep):]
}

func (l *startLog) line([]byte) {}

func (l *startLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.tail) == 0 {
		return ""
	}
	return ":\n" + string(bytes.TrimSpace(l.tail))
}
