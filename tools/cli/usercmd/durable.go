package usercmd

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/cli/remote"
)

func checkpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint ID",
		Short: "Checkpoint a durable sandbox, in its region and its standby",
		Args:  cobra.ExactArgs(1),
	}
	checkpoint := func(ctx context.Context, sandbox *skerry.Sandbox, _ []string) (*skerry.Sandbox, error) {
		return sandbox.Checkpoint(ctx)
	}
	return durableReport(cmd, "Saving", checkpoint)
}

func migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migrate ID REGION",
		Short: "Move a sandbox to another region, with all its state",
		Args:  cobra.ExactArgs(2),
	}
	migrate := func(ctx context.Context, sandbox *skerry.Sandbox, args []string) (*skerry.Sandbox, error) {
		return sandbox.Migrate(ctx, args[1])
	}
	return durableReport(cmd, "Moving", migrate)
}

// durableReport shows the sandbox of the first argument as a slow call leaves it.
func durableReport(
	cmd *cobra.Command, doing string, call remote.Action[*skerry.Sandbox, *skerry.Sandbox],
) *cobra.Command {
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.Sandbox, error) {
		sandbox, err := client.Get(ctx, args[0])
		if err != nil {
			return api.Sandbox{}, err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "%s %s, which is in %s\n", doing, sandbox.SandboxID, sandbox.Region)
		defer progress.Start(cmd.ErrOrStderr(), doing).Stop()
		return withoutTokens(call(cmd.Context(), sandbox, args)) // the gateway bounds it
	}
	return remote.Report(cmd, run, showDurability)
}

func showDurability(t *output.Table, s api.Sandbox) {
	d := cmp.Or(s.Durability, &api.Durability{})
	t.Row("SANDBOX", "REGION", "STANDBY", "CHECKPOINT", "NOTE")
	t.Row(s.SandboxID, s.ClientID, d.Standby, cmp.Or(d.Checkpoint, &api.Checkpoint{}).ID, d.Note)
}

func eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events ID",
		Short: "Show a sandbox's moves and recoveries",
		Long:  "Show a sandbox's moves and recoveries. `skerry events ID` shows these and all its other events.",
		Args:  cobra.ExactArgs(1),
	}
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]api.Event, error) {
		sandbox, err := client.Get(ctx, args[0])
		if err != nil {
			return nil, err
		}
		return sandbox.Events(ctx)
	}
	return remote.Report(cmd, run, showEvents)
}

func showEvents(t *output.Table, events []api.Event) {
	t.Row("TIME", "EVENT", "FROM", "REGION", "BACK TO", "DETAIL")
	for _, e := range events {
		back := ""
		if c := e.Checkpoint; c != nil {
			back = c.ID + " of " + c.TakenAt.Format(time.RFC3339)
		}
		t.Row(e.Time.Format(time.RFC3339), e.Type, e.From, e.Region, back, e.Detail)
	}
}
