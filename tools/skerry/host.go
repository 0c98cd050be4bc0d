package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/assets"
	"skerry.dev/skerry/tools/bare"
	"skerry.dev/skerry/tools/bench"
	"skerry.dev/skerry/tools/doctor"
	"skerry.dev/skerry/tools/runtimes"
)

// The commands in this file run sandboxes on this host.

// scratchDir is not in /tmp, which is often memory, and closed to a jail's devices.
func scratchDir() (string, error) {
	return os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "skerry-")
}

func doctorCommand() *cobra.Command {
	type result struct {
		OK       bool             `json:"ok"`
		Findings []doctor.Finding `json:"checks"`
	}
	cmd := &cobra.Command{Use: "doctor", Short: "Check that this host can run sandboxes"}
	var runtime runtimes.Config
	runtimeFlags(cmd.Flags(), &runtime)
	return report(cmd,
		func(ctx context.Context, _ []string) (result, error) {
			if err := runtime.Check(); err != nil {
				return result{}, err
			}
			dir, err := scratchDir()
			if err != nil {
				return result{}, err
			}
			defer os.Remove(dir)
			findings := doctor.Examine(ctx, assets.Find(), runtime, dir)
			if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return !f.OK }) {
				return result{false, findings}, errShown("this host cannot run sandboxes yet")
			}
			return result{true, findings}, nil
		},
		func(t *table, r result) {
			for _, f := range r.Findings {
				if f.OK {
					t.row("ok", f.Check, f.Detail)
				} else {
					t.row("FAIL", f.Check, f.Detail)
					t.row("", "", "fix: "+f.Fix)
				}
			}
		})
}

func benchCommand() *cobra.Command {
	const maxSamples = 10_000
	cmd := &cobra.Command{Use: "bench", Short: "Measure a deployment on this host against its bare runtime"}
	samples := cmd.Flags().Int("samples", 200, "samples of each measure")
	template := cmd.Flags().String("template", api.TemplateInterpreter, "the template whose times are measured")
	idle := cmd.Flags().Int("idle", 50, "idle sandboxes over which memory is measured")
	stateSamples := cmd.Flags().Int("state-samples", 5, "samples of each measure of forks and pauses, if --samples is not less")
	inUse := cmd.Flags().IntSlice("in-use-mb", []int{0, 100, 1024}, "the memory that a sandbox holds for those; a fork needs seven times as much")
	download := cmd.Flags().Int("download-mb", 256, "the size of the download whose speed is measured")
	var runtime runtimes.Config
	runtimeFlags(cmd.Flags(), &runtime)
	cobra.CheckErr(cmd.Flags().MarkHidden("runtime")) // it is the deployment's
	addEndpointFlag(cmd)
	return report(cmd, func(ctx context.Context, _ []string) (_ *bench.Report, err error) {
		cfg := bench.Config{
			Template: *template, Samples: *samples, Idle: *idle, StateSamples: min(*stateSamples, *samples), InUseMB: *inUse,
			DownloadMB: *download, Progress: cmd.ErrOrStderr(),
		}
		if min(*samples, *idle, *stateSamples, *download) < 1 || max(*samples, *idle, *stateSamples, *download) > maxSamples {
			return nil, fmt.Errorf("--samples, --state-samples, --idle and --download-mb must be from 1 to %d", maxSamples)
		} else if slices.ContainsFunc(*inUse, func(mb int) bool { return mb < 0 }) {
			return nil, errors.New("--in-use-mb cannot be negative")
		}
		if cfg.Client, err = clientFor(cmd, "E2B_API_KEY"); err != nil {
			return nil, err
		}
		if cfg.Admin, err = clientFor(cmd, "SKERRY_ADMIN_KEY"); err != nil {
			return nil, err
		}
		if err := doctor.Preflight(ctx, assets.Find()); err != nil {
			return nil, err
		}
		if runtime.Name, err = bench.Runtime(ctx, cfg.Admin); err != nil {
			return nil, err
		}
		dir, err := scratchDir()
		if err != nil {
			return nil, err
		}
		defer os.Remove(dir)
		choice, err := runtimes.Choose(ctx, assets.Find(), runtime, dir)
		if err != nil {
			return nil, err
		}
		if cfg.Lab, err = bare.Open(choice.Kit, filepath.Join(dir, "lab")); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, cfg.Lab.Close()) }()
		return bench.Run(ctx, cfg)
	}, func(t *table, r *bench.Report) {
		ms := func(value float64) string { return fmt.Sprintf("%.2f", value) }
		t.row(r.Template+" on "+r.Runtime+", in ms", "SAMPLES", "P50", "P95", "P99", "MAX")
		for _, m := range r.Measures {
			t.row(m.Name, m.Samples, ms(m.P50), ms(m.P95), ms(m.P99), ms(m.Max))
		}
		t.row()
		t.row("TARGET", "RULE", "MEASURED", "LIMIT", "MET")
		for _, x := range r.Targets {
			t.row(x.Name, x.Rule, ms(x.Value)+" "+x.Unit, ms(x.Limit)+" "+x.Unit, x.Met)
		}
	})
}
