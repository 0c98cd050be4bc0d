package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func sandboxCommand() *cobra.Command {
	egress := &cobra.Command{Use: "egress ID", Short: "Show what a sandbox has contacted, and what it was refused", Args: cobra.ExactArgs(1)}
	suggest := egress.Flags().Bool("suggest", false, "print the network option that would have let all of it through")
	clientReport(egress, "E2B_API_KEY",
		func(ctx context.Context, client *skerry.Client, args []string) (any, error) {
			log, err := client.EgressLog(ctx, args[0])
			if log.Dropped > 0 {
				fmt.Fprintf(egress.ErrOrStderr(), "The log is full, and lacks %d attempts.\n", log.Dropped)
			}
			if !*suggest {
				return log, err
			} else if refused := onlyRefused(log); len(refused) > 0 {
				fmt.Fprintf(egress.ErrOrStderr(), "Check these before you allow them, since they were refused: %s\n", strings.Join(refused, ", "))
			}
			return log.Suggested, err
		},
		func(t *table, result any) {
			if log, ok := result.(api.EgressLog); ok {
				showEgress(t, log)
			} else {
				_ = json.NewEncoder(t).Encode(result) // Flush reports it
			}
		})
	return parent("sandbox", "Look at a sandbox, checkpoint it or move it", append(durableCommands(), egress)...)
}

func durableCommands() []*cobra.Command {
	// change shows the sandbox as a slow call leaves it.
	change := func(cmd *cobra.Command, doing string, call func(*skerry.Sandbox, context.Context, []string) (*skerry.Sandbox, error)) *cobra.Command {
		return clientReport(cmd, "E2B_API_KEY", func(ctx context.Context, client *skerry.Client, args []string) (api.Sandbox, error) {
			sandbox, err := client.Get(ctx, args[0])
			if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s %s, which is in %s\n", doing, sandbox.SandboxID, sandbox.Region)
				sandbox, err = call(sandbox, cmd.Context(), args) // the gateway bounds it
			}
			if err != nil {
				return api.Sandbox{}, err
			}
			sandbox.EnvdAccessToken, sandbox.TrafficAccessToken = "", ""
			return sandbox.Sandbox, nil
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

// onlyRefused returns the suggested entries that the sandbox never reached.
func onlyRefused(log api.EgressLog) []string {
	return slices.DeleteFunc(slices.Clone(log.Suggested.AllowOut), func(entry string) bool {
		return slices.ContainsFunc(log.Contacts, func(c api.Contact) bool { return c.Allowed && (c.Name == entry || c.Address == entry) })
	})
}

func showEgress(t *table, log api.EgressLog) {
	t.row("LAST", "PROTOCOL", "HOST", "PORT", "TIMES", "OUTCOME", "RULE")
	for _, c := range log.Contacts {
		outcome, port := "allowed", ""
		if !c.Allowed {
			outcome = "refused"
		} else if c.Problem != "" {
			outcome = "failed: " + c.Problem
		}
		if c.Port != 0 {
			port = fmt.Sprint(c.Port)
		}
		t.row(c.Last.Format(time.RFC3339), c.Protocol, cmp.Or(c.Name, c.Address), port, c.Count, outcome, c.Rule)
	}
}
