package main

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/runtimes"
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
