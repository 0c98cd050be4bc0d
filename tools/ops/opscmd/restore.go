package opscmd

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/ops/rebuild"
)

// maxNamed is how many things of one kind and fate are named. --json names all.
const maxNamed = 10

// A restorer is the restore command's flags.
type restorer struct {
	*consent
	api.RestoreOptions
	partial bool
	stopped stoppedRestore
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Go back to a backup",
		Args:  cobra.ExactArgs(1),
		Long: "Go back to a backup. Through a gateway, tenants, keys, " +
			"secrets and templates become as they were, and each region\n" +
			"gets back what it has lost and its store still has. " +
			"With --dir, the backup goes into a stopped scheduler or onto a new\n" +
			"host; start that, and then run `skerry restore finish`. Each step shows what it costs, and asks first.",
	}
	r := &restorer{consent: newConsent(cmd)}
	flags := cmd.Flags()
	flags.BoolVar(&r.Federation, "federation", false, "restore the federation (default: that and the regions)")
	flags.StringSliceVar(&r.Regions, "region", nil, "restore the region of this `NAME`")
	flags.BoolVar(&r.RevokedKeys, "revoked-keys", false, "also bring back the API keys that have been revoked since")
	flags.BoolVar(&r.Hold, "hold", false,
		"stop the regions, so that their stores can be copied back, until 'skerry restore finish'")
	flags.BoolVar(&r.partial, "partial", false, partialUsage)
	r.stopped.addFlags(flags)
	online := remote.WithAdmin(cmd, func(ctx context.Context, admin *skerry.Admin, args []string) (any, error) {
		return r.online(ctx, admin, args[0])
	})
	run := func(ctx context.Context, args []string) (any, error) {
		for i, name := range r.Regions {
			r.Regions[i] = api.RegionName(name)
		}
		misplaced, needs := []string{"address", "roles", "cache", "force"}, "with"
		if flags.Changed("dir") {
			misplaced, needs = []string{"revoked-keys", "hold", "partial"}, "without"
		}
		if i := slices.IndexFunc(misplaced, flags.Changed); i >= 0 {
			return nil, fmt.Errorf("--%s works only %s --dir", misplaced[i], needs)
		}
		if flags.Changed("dir") {
			return r.offline(args[0])
		}
		return online(ctx, args)
	}
	output.Report(cmd, run, r.show)
	cmd.AddCommand(finishCommand())
	return cmd
}

const partialUsage = "with --yes, finish even if a region, a node or a store does not answer"

func finishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "finish",
		Short: "Let what has been restored or recovered go on",
		Long: "What has been restored or recovered is held: it serves nothing, and destroys nothing.\n" +
			"This compares it with the nodes, the stores and the other regions, shows what that costs, and lets it go on.",
	}
	r := &restorer{consent: newConsent(cmd)}
	cmd.Flags().BoolVar(&r.partial, "partial", false, partialUsage)
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) (any, error) {
		return r.finish(ctx, admin)
	}
	return remote.SlowAdminReport(cmd, run, r.show)
}

func (r *restorer) online(ctx context.Context, admin *skerry.Admin, path string) (api.Restoration, error) {
	file, err := os.Open(path)
	if err != nil {
		return api.Restoration{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return api.Restoration{}, fmt.Errorf("%s is not a regular file", path)
	}
	restore := func(dryRun bool) (api.Restoration, error) {
		r.DryRun = dryRun
		return admin.Restore(ctx, io.NewSectionReader(file, 0, info.Size()), r.RestoreOptions)
	}
	plan, err := restore(true)
	if err != nil || r.dryRun {
		return plan, err
	}
	if err := r.ask(func(t *output.Table) { showEffects(t, plan.Effects) }, "nothing was done"); err != nil {
		return plan, err
	}
	result, err := restore(false)
	if err != nil || r.Hold {
		return result, err
	}
	finished, err := r.finish(ctx, admin)
	finished.Effects = append(result.Effects, finished.Effects...)
	return finished, err
}

func (r *restorer) finish(ctx context.Context, admin *skerry.Admin) (api.Restoration, error) {
	plan, err := admin.FinishRestore(ctx, api.FinishRestore{DryRun: true})
	if err != nil || r.dryRun || len(plan.Held) == 0 {
		return plan, err
	}
	if len(plan.Doubts) > 0 || slices.ContainsFunc(plan.Effects, api.Effect.Costs) {
		otherwise := strings.Join(plan.Held, " and ") + " will wait for `skerry restore finish`"
		if err := r.ask(func(t *output.Table) { showRestoration(t, plan) }, otherwise); err != nil {
			return plan, err
		}
	}
	acceptedDoubts := !r.yes && len(plan.Doubts) > 0 // whoever has typed yes has read them
	return admin.FinishRestore(ctx, api.FinishRestore{Partial: r.partial || acceptedDoubts})
}

func (r *restorer) show(t *output.Table, result any) {
	restoration, _ := result.(api.Restoration)
	switch plan, isOffline := result.(*rebuild.Plan); {
	case isOffline:
		showRebuilt(t, plan, r.dryRun)
	case r.dryRun:
		showRestoration(t, restoration)
		t.Row("Nothing has been changed.")
	case r.Hold:
		t.Row("The regions are held. Copy their stores back, and run `skerry restore finish`.")
	case r.cmd.Name() == "finish" && len(restoration.Held) == 0:
		showDoubts(t, restoration.Doubts)
		t.Row("Nothing that answers is held.")
	default:
		showEffects(t, restoration.Effects)
		t.Row("The restore is finished.")
	}
}

func showRestoration(t *output.Table, r api.Restoration) {
	if len(r.Held) > 0 {
		t.Row("Held: " + strings.Join(r.Held, ", "))
	}
	showEffects(t, r.Effects)
	showDoubts(t, r.Doubts)
}

func showDoubts(t *output.Table, doubts []string) {
	for _, doubt := range doubts {
		t.Row("In doubt: " + doubt)
	}
}

// showEffects gives one row to all that have the same fate.
func showEffects(t *output.Table, effects []api.Effect) {
	if len(effects) == 0 {
		t.Row("No difference was found.")
		return
	}
	var fates []api.Effect
	names := map[api.Effect][]string{}
	for _, e := range effects {
		name := e.Name
		e.Name = ""
		if names[e] == nil {
			fates = append(fates, e)
		}
		names[e] = append(names[e], name)
	}
	t.Row("IN", "FATE", "KIND", "COUNT", "WHICH")
	for _, e := range fates {
		which := strings.Join(names[e][:min(len(names[e]), maxNamed)], " ")
		if len(names[e]) > maxNamed {
			which += " and more"
		}
		t.Row(groupName(e.Region), e.Action, e.Kind, len(names[e]), strings.TrimSuffix(which+": "+e.Why, ": "))
	}
}
