package opscmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/ops/bare"
	"skerry.dev/skerry/tools/ops/bench"
	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/roles"
	"skerry.dev/skerry/tools/server/runtimes"
)

func benchCommand() *cobra.Command {
	const maxCount = 10_000
	cmd := &cobra.Command{Use: "bench", Short: "Measure a deployment on this host against its bare runtime"}
	var cfg bench.Config
	flags := cmd.Flags()
	flags.StringSliceVar(&cfg.Parts, "parts", []string{"latency", "memory", "downloads", "state"},
		"some of "+strings.Join(bench.Parts(), ", "))
	flags.StringVar(&cfg.Template, "template", api.TemplateInterpreter, "the template whose times are measured")
	flags.IntSliceVar(&cfg.InUseMB, "in-use-mb", []int{0, 100, 1024},
		"the memory that a sandbox holds for forks and pauses; a fork needs seven times as much")
	flags.StringVar(&cfg.JSSDK, "js-sdk", "",
		"`DIR` with @e2b/code-interpreter in its node_modules, for the parts that use it")
	flags.StringVar(&cfg.World, "world", "", "`DIR` of skerry dev, for the parts that look at its processes")
	flags.StringVar(&cfg.MetricsURL, "metrics-url", "", "`URL` of that world's metrics, for the part churn")
	flags.StringVar(&cfg.Workerd, "workerd", "", "`FILE` of Cloudflare's workerd, for the part of that name")
	flags.DurationVar(&cfg.DurableFor, "durable-for", time.Minute,
		"how long the part durable watches each kind of sandbox")
	chart := flags.String("chart", "", "`FILE` to draw the times in, as SVG")
	counts := []struct {
		value       *int
		name, usage string
		fallback    int
	}{
		{&cfg.Samples, "samples", "samples of each measure", 200},
		{&cfg.Idle, "idle", "idle sandboxes over which memory is measured", 50},
		{
			&cfg.StateSamples,
			"state-samples",
			"samples of each measure of forks, pauses, builds and large sandboxes, if --samples is not less",
			5,
		},
		{&cfg.DownloadMB, "download-mb", "the size of the download whose speed is measured", 256},
		{&cfg.FileMB, "file-mb", "the size of the file that goes up and down", 1024},
		{&cfg.Burst, "burst", "creates at once; the template's pool is a tenth of this meanwhile", 100},
		{&cfg.Sandboxes, "sandboxes", "idle sandboxes for the part density", 500},
		{&cfg.LargeMB, "large-mb", "the memory that a sandbox holds for the parts copies-large, rewrite and move", 1024},
		{&cfg.IdleCopies, "idle-copies", "sandboxes for the part copies-idle", 200},
		{&cfg.IdleDurable, "idle-durable", "idle sandboxes for the part durable", 50},
		{&cfg.BusyDurable, "busy-durable", "busy sandboxes for the part durable", 20},
		{&cfg.Builds, "builds", "templates that the part builds asks for at once", 100},
		{&cfg.Steps, "steps", "cells that the part timeline runs, with a timeline and without", 1000},
		{&cfg.IsolatesAtOnce, "isolates-at-once", "creates at once for the part isolates", 1000},
		{&cfg.IdleIsolates, "idle-isolates", "idle isolates for the part isolates; workerd takes up to 1,000", maxCount},
		{&cfg.Cycles, "cycles", "creates and kills for the part churn", maxCount},
	}
	for _, c := range counts {
		flags.IntVar(c.value, c.name, c.fallback, c.usage)
	}
	var runtime runtimes.Config
	roles.AddRuntimeFlags(flags, &runtime)
	cobra.CheckErr(flags.MarkHidden("runtime")) // it is the deployment's
	remote.AddEndpointFlag(cmd)
	run := func(ctx context.Context, _ []string) (*bench.Report, error) {
		for _, c := range counts {
			if *c.value < 1 || *c.value > maxCount {
				return nil, fmt.Errorf("--%s must be from 1 to %d", c.name, maxCount)
			}
		}
		if cfg.DurableFor < time.Second {
			return nil, errors.New("--durable-for must be at least 1s")
		}
		if slices.ContainsFunc(cfg.InUseMB, func(mb int) bool { return mb < 0 }) {
			return nil, errors.New("--in-use-mb cannot be negative")
		}
		if err := cfg.Check(); err != nil {
			return nil, err
		}
		cfg.StateSamples = min(cfg.StateSamples, cfg.Samples)
		cfg.Progress = cmd.ErrOrStderr()
		result, err := runBench(ctx, cmd, cfg, runtime)
		if err != nil && result != nil && len(result.Targets) > 0 {
			err = output.ShownError(err.Error()) // the parts before it may have taken many minutes
		} else if err == nil && *chart != "" {
			err = os.WriteFile(*chart, result.Chart(), 0o644)
		}
		return result, err
	}
	return output.Report(cmd, run, showBench)
}

func runBench(
	ctx context.Context, cmd *cobra.Command, cfg bench.Config, runtime runtimes.Config,
) (_ *bench.Report, err error) {
	url, key, err := remote.Key(cmd, endpoints.APIKeyVariable)
	if err != nil {
		return nil, err
	}
	cfg.SDKEnv = []string{"E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_DOMAIN=localhost", "E2B_API_KEY=" + key}
	cfg.Client, err = remote.Client(cmd, endpoints.APIKeyVariable)
	if err != nil {
		return nil, err
	}
	operator, err := remote.Client(cmd, endpoints.AdminKeyVariable)
	if err != nil {
		return nil, err
	}
	cfg.Admin = operator.Admin()
	if err := userns.Enter(userns.Private); err != nil {
		return nil, err
	}
	if err := doctor.Preflight(ctx, assets.Find()); err != nil {
		return nil, err
	}
	if runtime.Name, err = bench.Runtime(ctx, cfg.Admin); err != nil {
		return nil, err
	}
	dir, err := assets.ScratchDir()
	if err != nil {
		return nil, err
	}
	defer os.Remove(dir)
	choice, err := runtimes.Choose(ctx, assets.Find(), runtime, dir)
	if err != nil {
		return nil, err
	}
	if choice.ExtraImages, err = assets.Find().ExtraImages(); err != nil {
		return nil, err
	}
	if cfg.Lab, err = bare.Open(choice.Kit, filepath.Join(dir, "lab")); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, cfg.Lab.Close()) }()
	return bench.Run(ctx, cfg)
}

func showBench(t *output.Table, r *bench.Report) {
	number := func(value float64) string { return fmt.Sprintf("%.2f", value) }
	t.Row(r.Template+" on "+r.Runtime+", in ms", "SAMPLES", "P50", "P95", "P99", "MAX")
	for _, m := range r.Measures {
		t.Row(m.Name, m.Samples, number(m.P50), number(m.P95), number(m.P99), number(m.Max))
	}
	t.Row()
	t.Row("TARGET", "RULE", "MEASURED", "LIMIT", "MET")
	for _, x := range r.Targets {
		t.Row(x.Name, x.Rule, number(x.Value)+" "+x.Unit, number(x.Limit)+" "+x.Unit, x.Met)
	}
	if len(r.Figures) > 0 {
		t.Row()
	}
	for _, f := range r.Figures {
		t.Row(f.Name, number(f.Value)+" "+f.Unit)
	}
}
