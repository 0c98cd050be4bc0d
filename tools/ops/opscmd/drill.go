package opscmd

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/ops/drill"
)

func drillCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "drill NAME",
		Short:     "Rehearse a failure under load, and report how it went",
		Args:      cobra.ExactArgs(1),
		ValidArgs: drill.Names,
		Long: "Put canary sandboxes under load, apply a fault, heal it, " +
			"and report. The drills are\n" + strings.Join(drill.Names, ", ") + ".\n" +
			"Under skerry dev, processes are killed and packets dropped. Otherwise the fault goes through the admin\n" +
			"API, after you have confirmed it, and every sandbox in its way suffers it too.",
	}
	var cfg drill.Config
	flags := cmd.Flags()
	flags.StringVar(&cfg.Region, "region", "", "the region that suffers it (default: the nearest)")
	flags.StringVar(&cfg.Node, "node", "", "for node-loss (default: the region's busiest)")
	flags.IntVar(&cfg.Canaries, "canaries", 3, "durable canaries")
	flags.DurationVar(&cfg.Interval, "interval", 10*time.Second, "between their checkpoints")
	flags.DurationVar(&cfg.Limit, "limit", 30*time.Second, "when the fault undoes itself, even if this command is killed")
	flags.DurationVar(&cfg.Within, "within", 20*time.Second, "the longest time to recover that passes")
	flags.BoolVar(&cfg.Live, "live", false, "use the admin API even under skerry dev")
	var spare cmdline.URLFlag
	flags.Var(&spare, "spare-gateway", "another gateway, which the load uses while the first does not answer")
	dryRun := flags.Bool("dry-run", false, "say what would be done, and do nothing")
	yes := flags.Bool("yes", false, "do not ask for confirmation")
	html := flags.String("html", "", "also write the report to `FILE`, as one page with a chart")

	run := func(ctx context.Context, admin *skerry.Admin, args []string) (_ any, err error) {
		cfg.Name = args[0]
		cfg.Admin = admin
		cfg.Progress = cmd.ErrOrStderr()
		if cfg.Limit < time.Second || cfg.Limit > api.MaxFaultSeconds*time.Second {
			return nil, errors.New("--limit must be from 1s to 10m")
		}
		plan, err := drill.Prepare(ctx, cfg)
		if err != nil || *dryRun {
			return plan, err
		}
		url, key, err := remote.Key(cmd, endpoints.APIKeyVariable)
		if err != nil {
			return nil, err
		}
		cfg.Client = skerry.New(url, key)
		if spare != "" {
			cfg.Spare = skerry.New(string(spare), key)
		}
		if plan.Live && !*yes {
			if err := confirm(cmd, plan); err != nil {
				return nil, err
			}
		}
		return runDrill(cmd.Context(), cfg, plan, *html)
	}
	show := func(t *output.Table, result any) {
		if report, ok := result.(drill.Report); ok {
			showDrill(t, report)
		} else {
			fmt.Fprint(t, describePlan(result.(drill.Plan)))
		}
	}
	return remote.AdminReport(cmd, run, show)
}

func runDrill(ctx context.Context, cfg drill.Config, plan drill.Plan, htmlPath string) (drill.Report, error) {
	if htmlPath != "" { // found out before the fault, and not after it
		f, err := os.OpenFile(htmlPath, os.O_CREATE|os.O_WRONLY, 0o644)
		if err != nil {
			return drill.Report{}, fmt.Errorf("--html: %w", err)
		}
		f.Close()
	}
	report, err := drill.Run(ctx, cfg, plan)
	if err != nil {
		return report, err
	}
	// The drill's outcome does not depend on this.
	if kept, err := cfg.Admin.AddDrill(ctx, report.Summary()); err != nil {
		fmt.Fprintf(cfg.Progress, "The report was not uploaded, so the console will not show it: %v\n", err)
	} else {
		fmt.Fprintf(cfg.Progress, "The report is in the console, at /console#/drills/%s\n", kept.ID)
	}
	var page bytes.Buffer
	if htmlPath != "" {
		if err := errors.Join(report.WriteHTML(&page), os.WriteFile(htmlPath, page.Bytes(), 0o644)); err != nil {
			return report, output.ShownError("--html: " + err.Error())
		}
	}
	if !report.Passed {
		return report, output.ShownError("the drill has failed")
	}
	return report, nil
}

func describePlan(p drill.Plan) string {
	text := fmt.Sprintf("The drill %s will %s, for up to %g s.\n", p.Drill, p.Fault, p.LimitSeconds)
	switch p.Drill {
	case api.FaultRegionLoss, api.FaultRegionPartition, api.FaultNodeLoss:
		text += fmt.Sprintf("%d sandboxes are in its way. "+
			"Ordinary ones cannot be reached meanwhile, and durable ones (%d in %s)\n"+
			"go back to their last checkpoints.\n", p.Sandboxes, p.Durable, p.Region)
	case api.FaultEvacuate:
		text += fmt.Sprintf("%d sandboxes will be moved.\n", p.Sandboxes)
	}
	return text
}

func confirm(cmd *cobra.Command, plan drill.Plan) error {
	fmt.Fprintf(cmd.ErrOrStderr(), "%sThis deployment is live. To go ahead, type %s: ", describePlan(plan), plan.Drill)
	if readAnswer(cmd.Context(), bufio.NewReader(cmd.InOrStdin())) == plan.Drill {
		return nil
	}
	return errors.New("the drill was not confirmed, and nothing was done; a script can pass --yes")
}

func showDrill(t *output.Table, r drill.Report) {
	seconds := func(s float64) string { return fmt.Sprintf("%.1f s", s) }
	verdict := map[bool]string{true: "PASS", false: "FAIL"}
	t.Row("AT", "TIMELINE")
	for _, m := range r.Timeline {
		t.Row(seconds(m.Seconds), m.What)
	}
	t.Row()
	t.Row("CANARY", "SANDBOX", "ENDED IN", "OUTAGE", "WORK LOST", "FAILED REQUESTS")
	for _, c := range r.Canaries {
		t.Row(c.Name, c.SandboxID, cmp.Or(c.Region, "unknown"), seconds(c.OutageSeconds), seconds(c.WorkLostSeconds),
			fmt.Sprintf("%d of %d", c.FailedRequests, c.Requests))
	}
	t.Row()
	for _, figure := range r.Figures() {
		t.Row(figure.Name, figure.Value)
	}
	t.Row()
	for _, check := range r.Checks {
		t.Row(verdict[check.Passed], check.What)
	}
	t.Row()
	t.Row(fmt.Sprintf("%s: %s in %s", verdict[r.Passed], r.Drill, r.Region))
}
