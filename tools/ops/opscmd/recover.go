package opscmd

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/ops/rebuild"
	"skerry.dev/skerry/tools/server/hosts"
)

// These two commands work on the directory of a scheduler that is stopped.

const cacheUsage = "the `FILE` named directory of a gateway or scheduler that is left, " +
	"so that what was revoked or removed stays so"

// stoppedRestore is the flags of `restore --dir`.
type stoppedRestore struct {
	rebuild.Restore
	address string
	roles   []string
}

func (s *stoppedRestore) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.Dir, "dir", "", "restore into this `DIR` of a stopped scheduler or its host, or of a new host")
	flags.StringVar(&s.address, "address", "",
		"`HOST[:PORT]` at which other members reach a new host (default: as the first host's was)")
	flags.StringSliceVar(&s.roles, "roles", nil, "the `ROLES` of a new host (default: gateway,scheduler,node)")
	flags.StringArrayVar(&s.Caches, "cache", nil, cacheUsage)
	flags.BoolVar(&s.Force, "force", false, "go on even if other schedulers still run the federation or the region")
}

func (r *restorer) offline(path string) (_ *rebuild.Plan, err error) {
	s := &r.stopped
	switch {
	case s.Dir == "":
		return nil, errors.New("--dir needs a directory")
	case len(r.Regions) > 1:
		return nil, errors.New("a scheduler is in one region, so --dir takes one --region")
	case len(r.Regions) == 1:
		s.Region = r.Regions[0]
	}
	if r.cmd.Flags().Changed("address") {
		address, err := hosts.ParseOwnAddress(s.address)
		if err != nil {
			return nil, err
		}
		s.Address = &address
	}
	if s.roles != nil {
		if s.Roles, err = hosts.ParseRoles("roles", s.roles); err != nil {
			return nil, err
		}
	}
	if s.AdminKey, err = remote.AdminKey(r.cmd); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s.File = file
	s.Federation = r.Federation
	return r.rebuild(s.Plan)
}

func recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Carry a region or the federation on from one scheduler, after most are lost",
		Long: "Make a stopped scheduler the only voter of each Raft group that has lost its " +
			"majority for good. Its old logs are kept.\n" +
			"Then start it, run `skerry restore finish`, remove the dead with `skerry member remove`, and join new schedulers.",
	}
	c := newConsent(cmd)
	flags := cmd.Flags()
	var r rebuild.Recovery
	flags.StringVar(&r.Dir, "dir", hosts.DefaultDir, "the `DIR` of the scheduler, or of its host")
	flags.BoolVar(&r.Region, "region", false, "recover its region (default: whichever has lost its majority)")
	flags.BoolVar(&r.Federation, "federation", false, "recover the federation")
	flags.StringArrayVar(&r.Caches, "cache", nil, cacheUsage)
	flags.BoolVar(&r.Force, "force", false, "recover what is named even if most of its voters answer")
	run := func(context.Context, []string) (*rebuild.Plan, error) { return c.rebuild(r.Plan) }
	show := func(t *output.Table, plan *rebuild.Plan) { showRebuilt(t, plan, c.dryRun) }
	return output.Report(cmd, run, show)
}

func (c *consent) rebuild(makePlan func() (*rebuild.Plan, error)) (*rebuild.Plan, error) {
	plan, err := makePlan()
	if err != nil {
		return nil, err
	}
	defer plan.Close()
	if c.dryRun {
		return plan, nil
	}
	if err := c.ask(func(t *output.Table) { showPlan(t, plan) }, "nothing was done"); err != nil {
		return nil, err
	}
	return plan, plan.Commit()
}

func showPlan(t *output.Table, plan *rebuild.Plan) {
	if len(plan.NewMembers) > 0 {
		t.Row("This host becomes " + strings.Join(plan.NewMembers, ", ") + ". No other may run under those names.")
	}
	for _, g := range plan.Groups {
		t.Row(plan.Scheduler + " becomes the only voter of " + g.Name + ".")
		if len(g.Others) > 0 {
			t.Row("  Make sure that these are down, and not only cut off: " + strings.Join(g.Others, ", ") +
				". What only they know is lost.")
		}
	}
	if len(plan.Effects) > 0 {
		showEffects(t, plan.Effects)
	}
}

func showRebuilt(t *output.Table, plan *rebuild.Plan, dryRun bool) {
	if dryRun {
		showPlan(t, plan)
		t.Row("Nothing has been changed.")
		return
	}
	for _, g := range plan.Groups {
		if g.Kept != "" {
			t.Row("The old log of " + g.Name + " is kept in " + g.Kept + ".")
		}
	}
	t.Row("Start " + plan.Scheduler + ", with a gateway and the nodes. Then run `skerry restore finish`.")
}
