package usercmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/cli/remote"
)

// defaultLife is the timeout of a new or resumed sandbox. One that is in use has it renewed.
const defaultLife = 5 * time.Minute

func sandboxCommand() *cobra.Command {
	commands := []*cobra.Command{
		createCommand(), listCommand(), killCommand(),
		execCommand(), shellCommand(), copyCommand(),
		logsCommand(), metricsCommand(), egressCommand(),
		forkCommand(), pauseCommand(), resumeCommand(),
		checkpointCommand(), migrateCommand(), eventsCommand(),
	}
	for _, cmd := range commands {
		if cmd.ValidArgsFunction == nil && strings.Contains(cmd.Use, "ID") {
			cmd.ValidArgsFunction = completeSandboxes("")
		}
	}
	return cmdline.Parent("sandbox", "Create sandboxes, and work in them", commands...)
}

// waitReport is remote.SlowReport, for work that prints nothing until it is done.
func waitReport[T any](
	cmd *cobra.Command, doing string, run remote.Action[*skerry.Client, T], show func(*output.Table, T),
) *cobra.Command {
	call := func(ctx context.Context, client *skerry.Client, args []string) (T, error) {
		defer progress.Start(cmd.ErrOrStderr(), doing).Stop()
		return run(ctx, client, args)
	}
	return remote.SlowReport(cmd, call, show)
}

// withoutTokens keeps them out of terminals and logs.
func withoutTokens(s *skerry.Sandbox, err error) (api.Sandbox, error) {
	if err != nil {
		return api.Sandbox{}, err
	}
	shown := s.Sandbox
	shown.EnvdAccessToken, shown.TrafficAccessToken = "", ""
	return shown, nil
}

func showID(t *output.Table, s api.Sandbox) { t.Row(s.SandboxID) }

func createCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create", Short: "Start a sandbox, and print its ID"}
	options := createFlags(cmd)
	timeout := timeoutFlag(cmd, "how long it lives")
	name := cmd.Flags().String("name", "", "a `NAME` to use in place of its ID; if a sandbox has it, resume that one")
	autoPause := cmd.Flags().Bool("auto-pause", false, "pause it at its timeout, and wake it for the next call")
	run := func(ctx context.Context, client *skerry.Client, _ []string) (api.Sandbox, error) {
		opts := options()
		if cmd.Flags().Changed("name") {
			opts.Metadata[api.MetadataName] = *name
		}
		opts.Timeout = *timeout
		opts.AutoPause, opts.AutoResume = *autoPause, *autoPause
		return withoutTokens(client.Create(ctx, opts))
	}
	return waitReport(cmd, "Starting", run, showID)
}

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List sandboxes, newest first",
	}
	filter := skerry.ListOptions{Metadata: map[string]string{}}
	cmd.Flags().StringVar(&filter.State, "state", "", "only those that are running, or paused")
	cmd.Flags().StringVarP(&filter.Template, "template", "t", "", "only those of this template")
	cmd.Flags().VarP(pairsFlag(filter.Metadata), "metadata", "m", "only those that have this entry (repeatable)")
	limit := cmd.Flags().Uint("limit", 0, "at most this many (default: all)")
	run := func(ctx context.Context, client *skerry.Client, _ []string) ([]api.Sandbox, error) {
		return listSandboxes(ctx, client, filter, int(*limit))
	}
	show := func(t *output.Table, list []api.Sandbox) {
		t.Row("SANDBOX", "TEMPLATE", "REGION", "STATE", "STARTED", "ENDS", "METADATA")
		for _, s := range list {
			var metadata []string
			for _, key := range slices.Sorted(maps.Keys(s.Metadata)) {
				metadata = append(metadata, key+"="+s.Metadata[key])
			}
			ends := ""
			if s.State == api.StateRunning {
				ends = s.EndAt.Format(time.RFC3339)
			} else if s.ExpiresAt != nil {
				ends = s.ExpiresAt.Format(time.RFC3339)
			}
			t.Row(s.SandboxID, s.TemplateID, s.ClientID, s.State, s.StartedAt.Format(time.RFC3339), ends,
				strings.Join(metadata, ","))
		}
	}
	return remote.Report(cmd, run, show)
}

func listSandboxes(
	ctx context.Context, client *skerry.Client, filter skerry.ListOptions, limit int,
) (list []api.Sandbox, incomplete error) {
	list = []api.Sandbox{} // not null, in JSON
	for {
		page, err := client.ListPage(ctx, filter)
		if err != nil {
			return nil, err
		}
		if len(page.MissingRegions) > 0 {
			missing := strings.Join(page.MissingRegions, ",")
			incomplete = output.ShownError("these regions did not answer, and are left out: " + missing)
		}
		list = append(list, page.Items...)
		if limit > 0 && len(list) >= limit {
			return list[:limit], incomplete
		}
		filter.NextToken = page.NextToken
		if page.NextToken == "" {
			return list, incomplete
		}
	}
}

func forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "fork ID",
		Short:             "Copy a sandbox with its memory, and print the copies' IDs",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes(api.StateRunning),
	}
	count := cmd.Flags().IntP("count", "n", 1, "how many copies")
	timeout := timeoutFlag(cmd, "how long each lives")
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]api.Sandbox, error) {
		sandbox, err := client.Get(ctx, args[0])
		if err != nil {
			return nil, err
		}
		return startedOf(sandbox.Fork(ctx, *count, *timeout))
	}
	return waitReport(cmd, "Forking", run, showIDs)
}

// startedOf returns the children that have started, and an error if any has not.
func startedOf(children []skerry.Child, err error) ([]api.Sandbox, error) {
	started := []api.Sandbox{}
	for i, child := range children {
		if shown, failure := withoutTokens(child.Sandbox, child.Err); failure == nil {
			started = append(started, shown)
		} else {
			err = output.ShownError(fmt.Sprintf("%d of %d copies did not start: %v", i+1-len(started), len(children), failure))
		}
	}
	return started, err
}

func showIDs(t *output.Table, sandboxes []api.Sandbox) {
	for _, s := range sandboxes {
		showID(t, s)
	}
}

func pauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "pause ID",
		Short:             "Save a sandbox and stop it, until it is resumed",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeSandboxes(api.StateRunning),
	}
	var opts skerry.PauseOptions
	cmd.Flags().BoolVar(&opts.FilesOnly, "files-only", false, "drop its memory and processes")
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.Sandbox, error) {
		sandbox, err := client.Get(ctx, args[0])
		if err == nil {
			_, err = sandbox.Pause(ctx, opts)
		}
		if err != nil {
			return api.Sandbox{}, err
		}
		return withoutTokens(client.Get(ctx, sandbox.SandboxID))
	}
	return waitReport(cmd, "Pausing", run, showID)
}

func resumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume ID",
		Short: "Resume a paused sandbox, or lengthen the life of a running one",
		Args:  cobra.ExactArgs(1),
	}
	timeout := timeoutFlag(cmd, "the least that it lives from now")
	run := func(ctx context.Context, client *skerry.Client, args []string) (api.Sandbox, error) {
		return withoutTokens(client.Connect(ctx, args[0], skerry.ConnectOptions{Timeout: *timeout}))
	}
	return waitReport(cmd, "Resuming", run, showID)
}

func killCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "kill ID...",
		Short:             "End sandboxes, running or paused",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeManySandboxes,
	}
	run := func(ctx context.Context, client *skerry.Client, ids []string) ([]string, error) {
		killed := []string{}
		var errs []error
		for _, id := range ids {
			err := client.Kill(ctx, id)
			if err == nil {
				killed = append(killed, id)
				continue
			}
			errs = append(errs, err)
			if ctx.Err() != nil {
				break
			}
		}
		if errs != nil {
			return killed, output.ShownError(errors.Join(errs...).Error())
		}
		return killed, nil
	}
	show := func(t *output.Table, killed []string) {
		for _, id := range killed {
			t.Row(id)
		}
	}
	return waitReport(cmd, "Killing", run, show)
}
