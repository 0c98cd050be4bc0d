package usercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/cli/steptext"
	"skerry.dev/skerry/tools/cli/timelinedb"
)

func timelineCommand() *cobra.Command {
	cmd := listStepsCommand("timeline ID")
	cmd.Short = "List a sandbox's steps; show, undo, fork or export them"
	cmd.Long = "List the steps of a sandbox that was made with --timeline. Step 0 is the state before the first.\n" +
		"All but rewind also work for a time after the sandbox has ended."
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("give one sandbox's ID, or first a subcommand, as in `skerry timeline diff ID STEP`; " +
				"see `skerry timeline --help`")
		}
		return nil
	}
	cmd.AddCommand(listStepsCommand("list ID"), showStepCommand(), diffStepCommand(), rewindCommand(),
		forkStepCommand(), exportCommand(), deleteTimelineCommand())
	return cmd
}

// aboutSandbox returns a command whose first argument is a sandbox's ID.
func aboutSandbox(use, short string, args int) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(args), ValidArgsFunction: completeSandboxes("")}
}

// atStep makes an action of the arguments ID and STEP.
func atStep[T any](run func(context.Context, *skerry.Timeline, uint64) (T, error)) remote.Action[*skerry.Client, T] {
	return func(ctx context.Context, client *skerry.Client, args []string) (result T, _ error) {
		step, err := strconv.ParseUint(args[1], 10, 63)
		if err != nil {
			return result, fmt.Errorf("%.40q is not a step's number; `skerry timeline ID` lists them", args[1])
		}
		return run(ctx, client.Timeline(args[0]), step)
	}
}

func listStepsCommand(use string) *cobra.Command {
	cmd := aboutSandbox(use, "List the steps, oldest first", 1)
	var current uint64
	run := func(ctx context.Context, client *skerry.Client, args []string) ([]api.TimelineStep, error) {
		timeline := client.Timeline(args[0])
		if !output.WantsJSON(cmd) {
			outline, err := timeline.Outline(ctx)
			current = outline.Current
			return outline.Steps, err
		}
		steps := []api.TimelineStep{}
		for step, err := range timeline.Steps(ctx) {
			if err != nil {
				return nil, err
			}
			steps = append(steps, step)
		}
		return steps, nil
	}
	show := func(t *output.Table, steps []api.TimelineStep) {
		t.Row("STEP", "KIND", "STATUS", "TOOK", "FILES", "NOTES", "INPUT")
		var previous uint64
		for _, step := range steps {
			files := fmt.Sprint(step.FileCount)
			if step.FilesError != "" || step.EndedAt.IsZero() {
				files = "-"
			}
			t.Row(step.Step, step.Kind, steptext.Outcome(step), steptext.Took(step), files,
				steptext.Notes(step, previous, current), steptext.Gist(step))
			previous = step.Step
		}
	}
	return waitReport(cmd, "Reading", run, show)
}

func showStepCommand() *cobra.Command {
	cmd := aboutSandbox("show ID STEP", "Show a step's input, output, changed files and connections", 2)
	run := func(ctx context.Context, timeline *skerry.Timeline, step uint64) (api.TimelineStep, error) {
		return timeline.Step(ctx, step)
	}
	show := func(t *output.Table, step api.TimelineStep) { t.Text(steptext.Describe(step)) }
	return remote.Report(cmd, atStep(run), show)
}

// A stepDiff has one of its fields, since JSON's strings cannot hold all bytes.
type stepDiff struct {
	Diff   *string `json:"diff,omitempty"`
	Base64 []byte  `json:"diffBase64,omitempty"`
}

func diffStepCommand() *cobra.Command {
	cmd := aboutSandbox("diff ID STEP", "Print what a step has changed in files, as a unified diff", 2)
	cmd.Long = cmd.Short + ".\nOn a terminal, control characters are escaped. A pipe or a file gets the exact bytes."
	run := func(ctx context.Context, timeline *skerry.Timeline, step uint64) (stepDiff, error) {
		patch, err := timeline.Diff(ctx, step)
		switch {
		case err != nil:
			return stepDiff{}, err
		case !output.WantsJSON(cmd):
			return stepDiff{}, writePatch(cmd.OutOrStdout(), string(patch))
		case utf8.Valid(patch):
			return stepDiff{Diff: new(string(patch))}, nil
		}
		return stepDiff{Base64: patch}, nil
	}
	return remote.SlowReport(cmd, atStep(run), output.Nothing)
}

func writePatch(out io.Writer, patch string) error {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		patch = output.Printable(patch)
	}
	_, err := io.WriteString(out, patch)
	return err
}

func rewindCommand() *cobra.Command {
	cmd := aboutSandbox("rewind ID STEP", "Give the sandbox the memory and files that it had just after a step", 2)
	run := func(ctx context.Context, timeline *skerry.Timeline, step uint64) (api.Sandbox, error) {
		return withoutTokens(timeline.Rewind(ctx, step))
	}
	return waitReport(cmd, "Rewinding", atStep(run), output.Nothing)
}

func forkStepCommand() *cobra.Command {
	cmd := aboutSandbox("fork ID STEP", "Start copies of the sandbox as it was just after a step, and print their IDs", 2)
	count := cmd.Flags().IntP("count", "n", 1, "how many copies")
	timeout := timeoutFlag(cmd, "how long each lives")
	run := func(ctx context.Context, timeline *skerry.Timeline, step uint64) ([]api.Sandbox, error) {
		return startedOf(timeline.Fork(ctx, step, *count, *timeout))
	}
	return waitReport(cmd, "Forking", atStep(run), showIDs)
}

func exportCommand() *cobra.Command {
	cmd := aboutSandbox("export ID FILE", "Write the steps with their files, diffs and connections as one SQLite file", 2)
	run := func(ctx context.Context, client *skerry.Client, args []string) (timelinedb.Summary, error) {
		id := args[0]
		if sandbox, err := client.Get(ctx, id); err == nil { // one that has ended has no name
			id = sandbox.SandboxID
		}
		return timelinedb.Export(ctx, client, id, args[1])
	}
	show := func(t *output.Table, s timelinedb.Summary) {
		t.Row(fmt.Sprintf("Wrote %d steps to %s (%s)", s.Steps, s.Path, progress.Size(s.Bytes)))
	}
	return waitReport(cmd, "Exporting", run, show)
}

func deleteTimelineCommand() *cobra.Command {
	cmd := aboutSandbox("delete ID", "Delete the timeline of a sandbox that has ended", 1)
	run := func(ctx context.Context, client *skerry.Client, args []string) (struct{}, error) {
		return struct{}{}, client.Timeline(args[0]).Delete(ctx)
	}
	return remote.Report(cmd, run, output.Nothing)
}
