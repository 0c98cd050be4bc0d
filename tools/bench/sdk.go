package bench

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

const (
	hostPython   = "python3 -c 'print(1)' on the host"
	sdkLifecycle = "JS SDK: create, first result, kill"
	sdkCell      = "JS SDK: trivial cell"
	sdkCommand   = `JS SDK: commands.run("true")`

	// The first rounds are not counted, since Node.js loads and compiles the SDK in them.
	sdkWarmUp = 10
	// The python3 in PATH may be a script that looks for another.
	python = "/usr/bin/python3"
)

//go:embed sdk.cjs
var sdkScript string

type sdkProcess struct {
	steps io.Writer
	times *bufio.Scanner
}

func (p sdkProcess) take(step string) (time.Duration, error) {
	if _, err := fmt.Fprintln(p.steps, step); err != nil || !p.times.Scan() {
		return 0, fmt.Errorf("the SDK has ended, at the step %s", step)
	}
	return time.ParseDuration(p.times.Text() + "ms")
}

func (r *run) measureSDK(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	var stderr bytes.Buffer
	node := exec.CommandContext(ctx, "node", "--eval", sdkScript)
	// Only these, so that no variable of ours sends it elsewhere.
	node.Dir, node.Stderr, node.Env = r.JSSDK, &stderr, append([]string{"PATH=" + os.Getenv("PATH"), "TEMPLATE=" + r.template.ID}, r.SDKEnv...)
	steps, stepsErr := node.StdinPipe()
	times, timesErr := node.StdoutPipe()
	if err := errors.Join(stepsErr, timesErr); err != nil {
		return err
	} else if err := node.Start(); err != nil {
		return err
	}
	taken, err := r.sampleSDK(ctx, sdkProcess{steps, bufio.NewScanner(times)})
	cancel()
	if _ = node.Wait(); err != nil {
		return fmt.Errorf("%w: %.2000s", err, &stderr)
	}
	p50 := r.addMeasures(taken, "", hostPython, sdkLifecycle, sdkCell, sdkCommand)
	r.addTarget(sdkLifecycle, "p50 <= 1.5 x the host's Python", "ms", p50[sdkLifecycle], 1.5*p50[hostPython])
	r.addTarget(sdkCell, "p50 <= 0.35 x the same", "ms", p50[sdkCell], 0.35*p50[hostPython])
	r.addTarget(sdkCommand, "p50 <= 2.8 x the same", "ms", p50[sdkCommand], 2.8*p50[hostPython])
	return nil
}

func (r *run) sampleSDK(ctx context.Context, sdk sdkProcess) (taken samples, err error) {
	step := func(step, name string) error {
		took, err := sdk.take(step)
		taken.add(name, took)
		return err
	}
	warmUp := min(sdkWarmUp, r.Samples)
	for _, rounds := range []int{warmUp, r.Samples} {
		taken = samples{}
		for i := 0; i < rounds && err == nil; i++ {
			err = errors.Join(r.awaitCalm(ctx), taken.time(hostPython, exec.CommandContext(ctx, python, "-c", "print(1)").Run),
				r.awaitCalm(ctx), step("lifecycle", sdkLifecycle))
		}
		err = errors.Join(err, step("open", ""), r.awaitCalm(ctx))
		for i := 0; i < rounds && err == nil; i++ {
			err = errors.Join(step("cell", sdkCell), step("command", sdkCommand))
		}
		if err = errors.Join(err, step("close", "")); err != nil {
			return nil, err
		}
	}
	return taken, nil
}
