package bench

import (
	"context"
	"os/exec"
)

// The measures of sdkBench.
const (
	hostPython   = "python3 -c 'print(1)' on the host"
	sdkLifecycle = "JS SDK: create, first result, kill"
	sdkCell      = "JS SDK: trivial cell"
	sdkCommand   = `JS SDK: commands.run("true")`
)

// sampleHostPython times the unit in which the SDK's results are compared between hosts.
func sampleHostPython(ctx context.Context, taken samples) error {
	// The python3 in PATH may be a script that looks for another.
	return taken.time(hostPython, exec.CommandContext(ctx, "/usr/bin/python3", "-c", "print(1)").Run)
}

// sdkBench times creates, cells and commands through E2B's JS SDK.
type sdkBench struct {
	deployment *deployment
	sdk        jsSDK
	rounds     int
}

func newSDKBench(e environment) benchmark {
	return sdkBench{deployment: e.deployment, sdk: e.sdk, rounds: e.cfg.Samples}
}

func (b sdkBench) run(ctx context.Context, report *Report) error {
	taken := samples{}
	err := b.sdk.with(ctx, func(sdk sdkProcess) error {
		if err := b.series(ctx, sdk, min(sdkWarmUp, b.rounds), samples{}); err != nil {
			return err
		}
		return b.series(ctx, sdk, b.rounds, taken)
	})
	if err != nil {
		return err
	}
	p50 := report.addMeasures(taken, "", hostPython, sdkLifecycle, sdkCell, sdkCommand)
	report.addTarget(sdkLifecycle, "p50 <= 1.5 x the host's Python", "ms", p50[sdkLifecycle], 1.5*p50[hostPython])
	report.addTarget(sdkCell, "p50 <= 0.35 x the same", "ms", p50[sdkCell], 0.35*p50[hostPython])
	report.addTarget(sdkCommand, "p50 <= 2.8 x the same", "ms", p50[sdkCommand], 2.8*p50[hostPython])
	return nil
}

// series samples whole lifecycles, and then cells and commands in turn in one sandbox.
func (b sdkBench) series(ctx context.Context, sdk sdkProcess, rounds int, taken samples) error {
	for range rounds {
		if err := b.sampleLifecycle(ctx, sdk, taken); err != nil {
			return err
		}
	}
	if err := sdk.do("open", nil); err != nil {
		return err
	}
	if err := b.deployment.awaitPools(ctx); err != nil {
		return err
	}
	for range rounds {
		if err := sdk.sample(taken, sdkCell, "cell", nil); err != nil {
			return err
		}
		if err := sdk.sample(taken, sdkCommand, "command", nil); err != nil {
			return err
		}
	}
	return sdk.do("close", nil)
}

// sampleLifecycle gives the host's Python the same rest beforehand as the create.
func (b sdkBench) sampleLifecycle(ctx context.Context, sdk sdkProcess, taken samples) error {
	if err := b.deployment.awaitPools(ctx); err != nil {
		return err
	}
	if err := sampleHostPython(ctx, taken); err != nil {
		return err
	}
	if err := b.deployment.awaitPools(ctx); err != nil {
		return err
	}
	return sdk.sample(taken, sdkLifecycle, "lifecycle", nil)
}
