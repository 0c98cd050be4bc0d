package dev

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"gopkg.in/natefinch/lumberjack.v2"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	// stopTimeout is how long a process has between SIGTERM and SIGKILL. A node may need 20 s.
	stopTimeout   = 25 * time.Second
	listenTimeout = 30 * time.Second
	maxLogMB      = 16
)

// A process is a member that has been started.
type process struct {
	member
	ns   *netns.Namespace // nil on loopback
	log  *lumberjack.Logger
	cmd  *exec.Cmd
	done chan struct{} // closed once it has ended
	// socket, if not nil, becomes its descriptor 3, and is closed once it has ended.
	socket *os.File
}

// start runs the member in its namespace.
func (p *process) start(program string) error {
	socket := p.socket
	cmd := exec.Command(program, p.args...)
	cmd.Stderr = p.log
	if socket != nil {
		cmd.ExtraFiles = []*os.File{socket}
	}
	// All of a world's processes share this host. If each took every CPU, their
	// idle threads would spin in each other's way. Nodes need them all for snapshots.
	if p.Role != identity.Node {
		cmd.Env = append([]string{fmt.Sprintf("GOMAXPROCS=%d", max(1, runtime.NumCPU()/2))}, os.Environ()...)
	}
	// Its own session keeps a terminal's Ctrl-C from stopping things out of order. Linux
	// may also share out CPUs by session: in ours, all of a world would get no more than
	// one node's sandboxes, and schedulers would miss their heartbeats.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	started := make(chan error, 1)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer socket.Close() // does nothing to nil
		// Pdeathsig follows the thread that forks, so that thread also waits.
		err := within(p.ns, func() error {
			if err := cmd.Start(); err != nil {
				return err
			}
			started <- nil
			_ = cmd.Wait() // its log says why it ended
			return nil
		})
		if err != nil {
			started <- err
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("starting %s: %w", p.Name, err)
	}
	p.cmd = cmd
	p.done = done
	return nil
}

// copySocket duplicates the process's socket, or returns nil if the process has ended. It avoids File.Fd,
// which would make the socket blocking for the process too.
func (p *process) copySocket() (socket *os.File) {
	raw, err := p.socket.SyscallConn()
	if err != nil {
		return nil
	}
	_ = raw.Control(func(fd uintptr) {
		if copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			socket = os.NewFile(uintptr(copied), "socket")
		}
	})
	return socket
}

// stop returns once the process has ended. It does nothing if it is not running.
func (p *process) stop() {
	if p.cmd == nil {
		return
	}
	// These fail only if it has ended.
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	_ = p.cmd.Process.Signal(syscall.SIGCONT)
	select {
	case <-p.done:
	case <-time.After(stopTimeout):
		_ = p.cmd.Process.Kill()
		<-p.done
	}
}

// kill is stop, with no warning.
func (p *process) kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // fails only if it has ended
		<-p.done
	}
}

// resume undoes a SIGSTOP.
func (p *process) resume() {
	if p.cmd != nil {
		_ = p.cmd.Process.Signal(syscall.SIGCONT) // fails only if it has ended
	}
}

func (p *process) failure() error {
	return fmt.Errorf("%s has ended. The end of %s:\n%s", p.Name, p.log.Filename, machine.Tail(p.log.Filename))
}

// await returns once probe succeeds, or with an error if the process ends first.
func (p *process) await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	for {
		err := probe(ctx)
		select {
		case <-p.done:
			return p.failure()
		case <-ctx.Done():
			return fmt.Errorf("%s is not listening: %w", p.Name, err)
		case <-time.After(20 * time.Millisecond):
			if err == nil {
				return nil
			}
		}
	}
}

func (p *process) dial(ctx context.Context) error {
	return within(p.ns, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
