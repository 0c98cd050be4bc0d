package servercmd

import (
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/roles"
	"skerry.dev/skerry/tools/server/runtimes"
)

func doctorCommand() *cobra.Command {
	type result struct {
		OK       bool             `json:"ok"`
		Findings []doctor.Finding `json:"checks"`
	}
	cmd := &cobra.Command{Use: "doctor", Short: "Check that this host can run sandboxes"}
	var runtime runtimes.Config
	roles.AddRuntimeFlags(cmd.Flags(), &runtime)
	roles.AddGPUsFlag(cmd.Flags(), &runtime)
	run := func(ctx context.Context, _ []string) (result, error) {
		if err := runtime.Check(); err != nil {
			return result{}, err
		}
		_ = userns.Enter(userns.Private) // the check of privileges says why not
		dir, err := assets.ScratchDir()
		if err != nil {
			return result{}, err
		}
		defer os.Remove(dir)
		findings := doctor.Examine(ctx, assets.Find(), runtime, dir)
		if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return !f.OK }) {
			return result{false, findings}, output.ShownError("this host cannot run sandboxes yet")
		}
		return result{true, findings}, nil
	}
	show := func(t *output.Table, r result) {
		for _, f := range r.Findings {
			if f.OK {
				t.Row("ok", f.Check, f.Detail)
			} else {
				t.Row("FAIL", f.Check, f.Detail)
				t.Row("", "", "fix: "+f.Fix)
			}
		}
	}
	return output.Report(cmd, run, show)
}
