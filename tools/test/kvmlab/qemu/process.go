package qemu

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"skerry.dev/skerry/node/runtime/machine"
)

// InstructionClock has the machine's clock count a nanosecond for each instruction. So a timeout in
// it does not pass just because emulation is slow, or the host is busy.
var InstructionClock = []string{"-icount", "shift=0"}

// Hardware returns the arguments for a machine with no disk, which ends where it would reboot.
// Connections to address reach its port, at 10.0.2.15.
func Hardware(memoryMB int, address net.Addr, port int) []string {
	return []string{
		// One CPU: with two, the emulated SVM is slower, and at times hangs.
		"-machine", "q35", "-accel", "tcg", "-cpu", "EPYC,+svm,+npt,check=off", "-smp", "1",
		"-m", strconv.Itoa(memoryMB), "-nodefaults", "-no-user-config",
		"-no-reboot", "-display", "none", "-serial", "stdio",
		// With restrict=on the guest can reach nothing, not even this host.
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,hostfwd=tcp:%s-10.0.2.15:%d", address, port),
		"-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci",
	}
}

// Disk returns the arguments that attach a file as the machine's disk with that index.
func Disk(index int, path string, readOnly bool) []string {
	options := fmt.Sprintf("if=none,id=disk%d,format=raw,cache=unsafe,file=%s", index, strings.ReplaceAll(path, ",", ",,"))
	if readOnly {
		options += ",readonly=on"
	}
	return []string{"-drive", options, "-device", fmt.Sprintf("virtio-blk-pci,drive=disk%d", index)}
}

// A Process is a QEMU, which ends with this program at the latest.
type Process struct {
	console string
	kill    context.CancelFunc
	done    chan struct{}
}

// Start writes what the machine and QEMU print to the file console.
func Start(program, console string, args []string) (*Process, error) {
	output, err := os.Create(console)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	life, kill := context.WithCancel(context.Background())
	p := &Process{console: console, kill: kill, done: make(chan struct{})}
	cmd := exec.CommandContext(life, program, args...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		defer close(p.done)
		runtime.LockOSThread() // Pdeathsig follows the thread that forks
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the console says why it ended
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Console returns the end of what the machine and QEMU printed.
func (p *Process) Console() string { return machine.Tail(p.console) }

// Done is closed once QEMU has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill cuts the machine's power, and returns once QEMU has ended.
func (p *Process) Kill() {
	p.kill()
	<-p.done
}
