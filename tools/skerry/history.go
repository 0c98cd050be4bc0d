package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/endpoints"
	"skerry.dev/skerry/tools/cli/progress"
)

const followEvery = time.Second

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logs ID", Short: "Show what a sandbox did, and what was done to it", Args: cobra.ExactArgs(1)}
	var filter skerry.LogOptions
	cmd.Flags().StringVar(&filter.Level, "level", "", "the least grave entries to show: debug, info, warn or error")
	cmd.Flags().StringVar(&filter.Search, "search", "", "only entries that hold this `TEXT`")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on until the sandbox ends")
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each entry")
	call := withClient(cmd, endpoints.APIKeyVariable, func(ctx context.Context, client *skerry.Client, args []string) (none struct{}, _ error) {
		for last := !*follow; ; {
			entries, err := client.Logs(ctx, args[0], filter)
			if err != nil {
				return none, err
			}
			for _, entry := range entries {
				filter.After = entry.Timestamp
				if err == nil {
					err = writeEntry(cmd.OutOrStdout(), entry, *asJSON)
				}
			}
			if err != nil || last {
				return none, err
			}
			select {
			case <-ctx.Done():
				return none, nil
			case <-time.After(followEvery):
			}
			if len(entries) == 0 {
				_, err := client.Get(ctx, args[0])
				last = skerry.StatusOf(err) == http.StatusNotFound
			}
		}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, err := call(cmd.Context(), args)
		return err
	}
	return cmd
}

func writeEntry(out io.Writer, entry api.LogEntry, asJSON bool) error {
	if asJSON {
		return writeJSON(out, entry, "")
	}
	_, err := fmt.Fprintf(out, "%s  %-5s  %s\n", entry.Timestamp.Format("2006-01-02T15:04:05.000Z07:00"), oneLine(entry.Level), oneLine(entry.Message))
	return err
}

func metricsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "metrics ID", Short: "Show a sandbox's use of CPU, memory and disk", Args: cobra.ExactArgs(1)}
	since := cmd.Flags().Duration("since", time.Minute, "how far back to go")
	return clientReport(cmd, endpoints.APIKeyVariable, func(ctx context.Context, client *skerry.Client, args []string) ([]api.Metric, error) {
		return client.Metrics(ctx, args[0], time.Now().Add(-*since), time.Time{})
	}, func(t *table, metrics []api.Metric) {
		t.row("TIME", "CPU", "MEMORY", "DISK")
		for _, m := range metrics {
			t.row(m.Timestamp.Format(time.RFC3339), fmt.Sprintf("%.0f%% of %d", m.CPUUsedPct, m.CPUCount),
				progress.Size(m.MemUsed)+" of "+progress.Size(m.MemTotal), progress.Size(m.DiskUsed)+" of "+progress.Size(m.DiskTotal))
		}
	})
}
