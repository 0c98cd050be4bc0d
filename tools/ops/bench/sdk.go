package bench

import (
	"context"
	"errors"
	"os/exec"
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

func (r *run) measureSDK(ctx context.Context) error {
	var taken samples
	err := r.withSDK(ctx, func(sdk sdkProcess) (err error) {
		taken, err = r.sampleSDK(ctx, sdk)
		return err
	})
	if err != nil {
		return err
	}
	p50 := r.addMeasures(taken, "", hostPython, sdkLifecycle, sdkCell, sdkCommand)
	r.addTarget(sdkLifecycle, "p50 <= 1.5 x the host's Python", "ms", p50[sdkLifecycle], 1.5*p50[hostPython])
	r.addTarget(sdkCell, "p50 <= 0.35 x the same", "ms", p50[sdkCell], 0.35*p50[hostPython])
	r.addTarget(sdkCommand, "p50 <= 2.8 x the same", "ms", p50[sdkCommand], 2.8*p50[hostPython])
	return nil
}

func (r *run) sampleSDK(ctx context.Context, sdk sdkProcess) (taken samples, err error) {
	step := func(step, name string) error {
		took, err := sdk.take(step, nil)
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
