package interp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/cellapi"
)

const (
	startTimeout = time.Minute
	exitTimeout  = 5 * time.Second
)

// startKernel starts a kernel, without waiting for it to be ready.
func startKernel(
	config *Config, lang *language, cwd string, env map[string]string, waiting *cellapi.Queue,
) (_ *kernel, err error) {
	k := &kernel{
		env:            env,
		interruptGrace: config.InterruptGrace,
		queue:          waiting,
		started:        make(chan struct{}),
		exited:         make(chan struct{}),
	}
	l := newLaunch(config, k, cwd)
	defer func() {
		closeAll(l.theirs)
		if err != nil {
			k.release()
		}
	}()
	if k.driver, err = lang.prepare(l); err != nil {
		return nil, err
	}
	log := new(startLog)
	if err := l.connectOutput(log); err != nil {
		return nil, err
	}
	if k.process, err = config.Start(l.cmd); err != nil {
		return nil, err
	}
	go k.reap()
	go k.awaitGreeting(lang, log)
	return k, nil
}

func (k *kernel) awaitGreeting(lang *language, log *startLog) {
	defer close(k.started)
	defer k.output.keep()
	timeout := time.AfterFunc(startTimeout, func() {
		k.kill(fmt.Sprintf("the interpreter was not ready after %v", startTimeout))
	})
	defer timeout.Stop()

	if err := k.driver.greet(log); err != nil {
		k.abandon(err)
		k.startErr = fmt.Errorf("cannot start %s: %s%s", lang.displayName, k.causeOfDeath(), log)
	}
}

// reap frees all of the kernel's resources, once it has ended.
func (k *kernel) reap() {
	cause := describeExit(k.process.Wait())
	if shortage := k.process.Shortage(); shortage != "" {
		cause += "; " + shortage
	}
	k.setCause(cause)
	k.process.KillTree()
	k.release()
	close(k.exited)
}

func (k *kernel) release() {
	closeAll(k.links)
	if k.output != nil {
		k.output.close()
	}
}

func closeAll(closers []io.Closer) {
	for _, closer := range closers {
		closer.Close()
	}
}

func describeExit(status syscall.WaitStatus) string {
	if !status.Signaled() {
		return fmt.Sprintf("the interpreter exited with status %d", status.ExitStatus())
	}
	return fmt.Sprintf("the interpreter was killed by %s (%v)", unix.SignalName(status.Signal()), status.Signal())
}

// abandon makes sure that a kernel whose driver failed with err has ended.
func (k *kernel) abandon(err error) {
	switch {
	case errors.Is(err, errProtocol), errors.Is(err, errAskedToExit):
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
		closeAll(k.links) // frees the reader even if the process lingers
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

func (l *startLog) Text(_ cellapi.Descriptor, data []byte) {
	const keep = 2048
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, data...)
	l.tail = l.tail[max(0, len(l.tail)-keep):]
}

func (l *startLog) Announce(cellapi.Descriptor, int) {}
func (l *startLog) Line([]byte)                      {}

func (l *startLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.tail) == 0 {
		return ""
	}
	return ":\n" + string(bytes.TrimSpace(l.tail))
}
