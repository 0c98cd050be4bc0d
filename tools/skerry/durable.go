package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/progress"
)

func durableCommands() []*cobra.Command {
	// change shows the sandbox as a slow call leaves it.
	change := func(cmd *cobra.Command, doing string, call func(*skerry.Sandbox, context.Context, []string) (*skerry.Sandbox, error)) *cobra.Command {
		return clientReport(cmd, "E2B_API_KEY", func(ctx context.Context, client *skerry.Client, args []string) (api.Sandbox, error) {
			sandbox, err := client.Get(ctx, args[0])
			if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s %s, which is in %s\n", doing, sandbox.SandboxID, sandbox.Region)
				defer progress.Start(cmd.ErrOrStderr(), doing).Stop()
				sandbox, err = call(sandbox, cmd.Context(), args) // the gateway bounds it
			}
			return withoutTokens(sandbox, err)
		}, func(t *table, s api.Sandbox) {
			d := cmp.Or(s.Durability, &api.Durability{})
			t.row("SANDBOX", "REGION", "STANDBY", "CHECKPOINT", "NOTE")
			t.row(s.SandboxID, s.ClientID, d.Standby, cmp.Or(d.Checkpoint, &api.Checkpoint{}).ID, d.Note)
		})
	}
	return []*cobra.Command{
		change(&cobra.Command{Use: "checkpoint ID", Short: "Checkpoint a durable sandbox, in its region and its standby", Args: cobra.ExactArgs(1)}, "Saving",
			func(s *skerry.Sandbox, ctx context.Context, _ []string) (*skerry.Sandbox, error) {
				return s.Checkpoint(ctx)
			}),
		change(&cobra.Command{Use: "migrate ID REGION", Short: "Move a sandbox to another region, with all its state", Args: cobra.ExactArgs(2)}, "Moving",
			func(s *skerry.Sandbox, ctx context.Context, args []string) (*skerry.Sandbox, error) {
				return s.Migrate(ctx, args[1])
			}),
		clientReport(&cobra.Command{Use: "events ID", Short: "Show a sandbox's moves and recoveries", Args: cobra.ExactArgs(1)}, "E2B_API_KEY",
			func(ctx context.Context, client *skerry.Client, args []string) ([]api.Event, error) {
				sandbox, err := client.Get(ctx, args[0])
				if err != nil {
					return nil, err
				}
				return sandbox.Events(ctx)
			}, showEvents),
	}
}

func showEvents(t *table, events []api.Event) {
	t.row("TIME", "EVENT", "FROM", "REGION", "BACK TO", "DETAIL")
	for _, e := range events {
		back := ""
		if c := e.Checkpoint; c != nil {
			back = c.ID + " of " + c.TakenAt.Format(time.RFC3339)
		}
		t.row(e.Time.Format(time.RFC3339), e.Type, e.From, e.Region, back, e.Detail)
	}
}
