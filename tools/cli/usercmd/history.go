package usercmd

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/cli/remote"
)

const followEvery = time.Second

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs ID",
		Short: "Show what a sandbox did, and what was done to it",
		Args:  cobra.ExactArgs(1),
	}
	var p logPrinter
	cmd.Flags().StringVar(&p.filter.Level, "level", "", "the least grave entries to show: debug, info, warn or error")
	cmd.Flags().StringVar(&p.filter.Search, "search", "", "only entries that hold this `TEXT`")
	cmd.Flags().BoolVarP(&p.follow, "follow", "f", false, "go on until the sandbox ends")
	cmd.Flags().BoolVar(&p.asJSON, "json", false, "print a line of JSON for each entry")
	call := remote.WithClient(cmd, func(ctx context.Context, client *skerry.Client, args []string) (struct{}, error) {
		return struct{}{}, p.print(ctx, client, args[0], cmd.OutOrStdout())
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, err := call(cmd.Context(), args)
		return err
	}
	return cmd
}

// A logPrinter is the flags of `sandbox logs`.
type logPrinter struct {
	filter         skerry.LogOptions
	follow, asJSON bool
}

func (p logPrinter) print(ctx context.Context, client *skerry.Client, id string, out io.Writer) error {
	last := !p.follow
	for {
		entries, err := client.Logs(ctx, id, p.filter)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			p.filter.After = entry.Timestamp
			if err := writeEntry(out, entry, p.asJSON); err != nil {
				return err
			}
		}
		if last {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followEvery):
		}
		if len(entries) == 0 { // if the sandbox has ended, one more round gets its last entries
			_, err := client.Get(ctx, id)
			last = skerry.StatusOf(err) == http.StatusNotFound
		}
	}
}

func writeEntry(out io.Writer, entry api.LogEntry, asJSON bool) error {
	if asJSON {
		return output.WriteJSON(out, entry, "")
	}
	_, err := fmt.Fprintf(out, "%s  %-5s  %s\n", entry.Timestamp.Format("2006-01-02T15:04:05.000Z07:00"),
		output.OneLine(entry.Level), output.OneLine(entry.Message))
	return err
}

func metricsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "metrics ID",
		Short: "Show a sandbox's use of CPU, memory and disk",
		Args:  cobra.ExactArgs(1),
	}
	since := cmd.Flags().Duration("since", time.Minute, "how far back to go")
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]api.Metric, error) {
		return client.Metrics(ctx, args[0], time.Now().Add(-*since), time.Time{})
	}
	show := func(t *output.Table, metrics []api.Metric) {
		t.Row("TIME", "CPU", "MEMORY", "DISK")
		for _, m := range metrics {
			t.Row(m.Timestamp.Format(time.RFC3339), fmt.Sprintf("%.0f%% of %d", m.CPUUsedPct, m.CPUCount),
				progress.Size(m.MemUsed)+" of "+progress.Size(m.MemTotal),
				progress.Size(m.DiskUsed)+" of "+progress.Size(m.DiskTotal))
		}
	}
	return remote.Report(cmd, run, show)
}
