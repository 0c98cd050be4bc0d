package bare

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/gvisor"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/ops/shell"
)

var plainPython = []string{"python3", "-c", "print(1, flush=True)"}

// ColdStart returns the time from starting the runtime to plain Python's output.
func (l *Lab) ColdStart(ctx context.Context) (time.Duration, error) {
	size := &directorypb.MachineSpec{Cpus: 2, MemoryMb: 2048, DiskMb: 8192}
	return l.withMachines(size, 1, func(specs []machine.Spec) (time.Duration, error) {
		if runtime, ok := l.kit.Runtime.(*gvisor.Runtime); ok {
			return runDirectly(ctx, runtime, specs[0])
		}
		return runAfterBoot(ctx, l.kit.Runtime, specs[0])
	})
}

// runDirectly makes Python the sandbox's only process.
func runDirectly(ctx context.Context, runtime *gvisor.Runtime, spec machine.Spec) (time.Duration, error) {
	cmd, err := runtime.Command(ctx, spec, plainPython...)
	if err != nil {
		return 0, err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n') // judged below
	took := time.Since(began)
	return took, checkOutput(line, errors.Join(cmd.Wait(), ctx.Err()), stderr.String())
}

// runAfterBoot is for a machine that needs an init to reach its root filesystem.
func runAfterBoot(ctx context.Context, runtime machine.Runtime, spec machine.Spec) (time.Duration, error) {
	began := time.Now()
	m, err := runtime.Boot(ctx, spec)
	if err != nil {
		return 0, err
	}
	defer end(m)
	client, disconnect, err := shell.Connect(ctx, dialGuest(m))
	if err != nil {
		return 0, fmt.Errorf("%w: %s", err, m.Console())
	}
	defer disconnect()
	var output bytes.Buffer
	err = shell.Run(ctx, client, &output, plainPython[0], plainPython[1:]...)
	return time.Since(began), checkOutput(output.String(), err, "")
}

func checkOutput(output string, err error, log string) error {
	if err != nil || output != "1\n" {
		return errors.Join(fmt.Errorf("plain Python printed %.1000q %.1000s", output, log), err)
	}
	return nil
}

// Restore starts n copies side by side, and returns the time from starting the
// runtime until ready has returned for each.
func (l *Lab) Restore(
	ctx context.Context, snapshot *instance.Snapshot, n int, ready func(context.Context, machine.Machine) error,
) (time.Duration, error) {
	return l.withMachines(snapshot.Spec, n, func(specs []machine.Spec) (time.Duration, error) {
		machines := make([]machine.Machine, n)
		var group errgroup.Group
		began := time.Now()
		for i, spec := range specs {
			group.Go(func() (err error) {
				if machines[i], err = machine.Restore(ctx, l.kit.Runtime, spec, snapshot.Dir); err != nil {
					return err
				}
				return ready(ctx, machines[i])
			})
		}
		err := group.Wait()
		took := time.Since(began)
		for _, m := range machines {
			if m != nil {
				end(m)
			}
		}
		return took, err
	})
}

// Answers returns once a copy has run a trivial cell.
func Answers(ctx context.Context, m machine.Machine) error {
	if err := Accepts(ctx, m); err != nil {
		return err
	}
	client, disconnect := shell.NewClient(dialGuest(m))
	defer disconnect()
	_, err := shell.Evaluate(ctx, client, "1 + 1")
	return err
}

// Accepts returns once a copy has accepted a connection. gVisor does that before
// it has run any of the guest's code, or loaded its memory.
func Accepts(ctx context.Context, m machine.Machine) error {
	// A microVM turns connections away until it has dealt with the reset of its vsock.
	for {
		conn, err := m.Dial(ctx, guestpb.Port)
		if err == nil {
			return conn.Close()
		}
		if ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Microsecond)
	}
}

// Checkpoint returns how long the runtime takes to snapshot a running copy of
// template. The caller removes the snapshot's directory.
func (l *Lab) Checkpoint(
	ctx context.Context, in *instance.Instance, template *instance.Snapshot,
) (*instance.Snapshot, time.Duration, error) {
	dir, err := os.MkdirTemp(l.dir, "checkpoint-")
	if err != nil {
		return nil, 0, err
	}
	began := time.Now()
	err = in.Machine().Snapshot(ctx, dir, machine.SnapshotOptions{})
	return &instance.Snapshot{Dir: dir, Snapshot: template.Snapshot}, time.Since(began), err
}

func dialGuest(m machine.Machine) shell.DialFunc {
	return func(ctx context.Context) (net.Conn, error) { return m.Dial(ctx, guestpb.Port) }
}

func end(m machine.Machine) {
	m.Destroy()
	<-m.Done()
}
