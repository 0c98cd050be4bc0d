package usercmd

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
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func egressCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "egress ID",
		Short: "Show what a sandbox has contacted, and what it was refused",
		Args:  cobra.ExactArgs(1),
	}
	suggest := cmd.Flags().Bool("suggest", false, "print the network option that would have let all of it through")
	run := func(ctx context.Context, client *skerry.Client, args []string) (any, error) {
		log, err := client.EgressLog(ctx, args[0])
		if log.Dropped > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "The log is full, and lacks %d attempts.\n", log.Dropped)
		}
		if !*suggest {
			return log, err
		}
		if refused := onlyRefused(log); len(refused) > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "Check these before you allow them, since they were refused: %s\n",
				strings.Join(refused, ", "))
		}
		return log.Suggested, err
	}
	show := func(t *output.Table, result any) {
		if log, ok := result.(api.EgressLog); ok {
			showEgress(t, log)
		} else {
			_ = json.NewEncoder(t).Encode(result) // Flush reports it
		}
	}
	return remote.Report(cmd, run, show)
}

// onlyRefused returns the suggested entries that the sandbox never reached.
func onlyRefused(log api.EgressLog) []string {
	return slices.DeleteFunc(slices.Clone(log.Suggested.AllowOut), func(entry string) bool {
		return slices.ContainsFunc(log.Contacts, func(c api.Contact) bool {
			return c.Allowed && (c.Name == entry || c.Address == entry)
		})
	})
}

func showEgress(t *output.Table, log api.EgressLog) {
	t.Row("LAST", "PROTOCOL", "HOST", "PORT", "TIMES", "OUTCOME", "RULE")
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
		t.Row(c.Last.Format(time.RFC3339), c.Protocol, cmp.Or(c.Name, c.Address), port, c.Count, outcome, c.Rule)
	}
}
