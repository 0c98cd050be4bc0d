package admincmd

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func regionCommand() *cobra.Command {
	return cmdline.Parent("region", "Drain or reserve a region, or fail over from one",
		drainableRegion.drainCommand(), drainableRegion.undrainCommand(),
		reserveCommand(), releaseCommand(), reservationsCommand(),
		failoverCommand(), removeRegionCommand())
}

func failoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "failover [REGION...] --force",
		Short: "Take over from regions that are down, where that cannot happen by itself",
		Args:  cobra.ArbitraryArgs,
		Long: "Have the regions that answer take over the durable sandboxes of those named, or of all that do not answer.\n" +
			"This is for a deployment of two regions, or a federation without a majority. Make sure first that they are\n" +
			"down, and not only cut off: otherwise their sandboxes will run twice.",
	}
	force := cmd.Flags().Bool("force", false, "give your word that they are down")
	run := func(ctx context.Context, admin *skerry.Admin, names []string) (api.FailedOver, error) {
		if !*force {
			return api.FailedOver{}, errors.New("this needs --force: if a region is only cut off, " +
				"its sandboxes will run twice; see `skerry region failover --help`")
		}
		return admin.FailOver(ctx, api.Failover{Regions: names, Force: true})
	}
	show := func(t *output.Table, result api.FailedOver) {
		t.Row("REGION", "TOOK OVER", "FROM")
		for _, region := range slices.Sorted(maps.Keys(result.Taken)) {
			t.Row(region, result.Taken[region], strings.Join(result.Lost, ","))
		}
	}
	return remote.AdminReport(cmd, run, show)
}

func removeRegionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a region for good, and lock out its members",
		Args:  cobra.ExactArgs(1),
		Long:  "Remove a region that has been drained, or is lost. Its name is not used again, since sandboxes' IDs have it.",
	}
	force := cmd.Flags().Bool("force", false, "give up its ordinary sandboxes, snapshots and volumes")
	run := func(ctx context.Context, admin *skerry.Admin, args []string) (struct{}, error) {
		return struct{}{}, admin.RemoveRegion(ctx, api.RegionName(args[0]), *force)
	}
	show := func(t *output.Table, _ struct{}) {
		t.Row("It has been removed, and its members are locked out.")
		t.Row(rotateAdvice)
	}
	return remote.AdminReport(cmd, run, show)
}
