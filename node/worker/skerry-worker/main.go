// Command skerry-worker runs isolates for its node. The guest daemon of a worker machine starts it,
// as a user with no rights, and it serves until the machine is destroyed.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/worker"
	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/monty"
	"skerry.dev/skerry/node/worker/quickjs"
	"skerry.dev/skerry/proto/isolatepb"
)

const enginesDir = "/engines"

func main() {
	log.SetFlags(0)
	log.SetPrefix("skerry-worker: ")
	log.Fatal(run())
}

func run() error {
	if err := confine(); err != nil {
		return err
	}
	engines, err := openEngines()
	if err != nil {
		return err
	}
	// Go cannot preempt WebAssembly. So each turn gets a thread, and the kernel shares the CPUs out.
	runtime.GOMAXPROCS(isolatepb.MaxTurns + 2)
	debug.SetMemoryLimit(isolatepb.WorkerMemoryMB << 20 * 7 / 8)
	w := worker.New(engines)
	if err := w.WarmUp(); err != nil {
		return err
	}
	debug.FreeOSMemory() // or the compiler's garbage would be in the snapshot

	// The node saves the machine once this answers.
	l, err := listen()
	if err != nil {
		return err
	}
	for {
		link, err := l.accept()
		if err != nil {
			return err
		}
		go w.Serve(link)
	}
}

func openEngines() (map[isolatepb.Engine]engine.Engine, error) {
	python, err := monty.Open(enginesDir)
	if err != nil {
		return nil, err
	}
	javaScript, err := quickjs.Open(enginesDir)
	if err != nil {
		return nil, err
	}
	return map[isolatepb.Engine]engine.Engine{
		isolatepb.Engine_ENGINE_MONTY:   python,
		isolatepb.Engine_ENGINE_QUICKJS: javaScript,
	}, nil
}

// confine keeps this process and its children from gaining rights, and them from reading its memory.
func confine() error {
	if os.Geteuid() == 0 {
		return errors.New("this program must not run as root")
	}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0); errno != 0 {
		return fmt.Errorf("giving up new privileges: %w", errno)
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
