package usercmd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/script"
	"skerry.dev/skerry/tools/cli/transfer"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] SCRIPT [ARG...]",
		Short: "Run a script in a sandbox of its own",
		Args:  cobra.MinimumNArgs(1),
		Long: "Run a Python, JavaScript, TypeScript or Bash script in a new sandbox, which ends with it.\n" +
			"It has this command's stdin, output and exit code. Its matplotlib figures, and the images that it\n" +
			"writes in its working directory, are saved here; none replaces a file.",
		Example:           "  skerry run --upload sales.csv report.py --year 2026",
		ValidArgsFunction: completeScript,
	}
	options := createFlags(cmd)
	var timeout time.Duration
	deadlineFlag(cmd, &timeout)
	uploads := cmd.Flags().StringArrayP("upload", "u", nil,
		"copy this file or directory beside the script first (repeatable)")
	imageDir := cmd.Flags().StringP("output", "o", ".", "the `DIR` for its images")
	run := func(ctx context.Context, client *skerry.Client, args []string, stdio skerry.Stdio) (outcome, error) {
		loaded, err := script.Load(args[0])
		if err != nil {
			return outcome{}, err
		}
		sandbox, end, err := startTemporary(ctx, client, options(), cmd.ErrOrStderr())
		if err != nil {
			return outcome{}, err
		}
		defer end()
		for _, local := range *uploads {
			if _, err := copyWith(ctx, transfer.Upload, sandbox, local, "~", cmd.ErrOrStderr()); err != nil {
				return outcome{}, fmt.Errorf("--upload: %w", err)
			}
		}
		installed, err := loaded.Install(ctx, sandbox)
		if err != nil {
			return outcome{}, err
		}
		command := installed.Command
		command.Args = append(command.Args, args[1:]...)
		command.Timeout = timeout
		exit, err := sandbox.Exec(ctx, command, stdio)
		o := outcomeOf(sandbox, exit)
		if err != nil {
			return o, err
		}
		if o.Images, err = installed.SaveImages(ctx, *imageDir); err != nil {
			return o, fmt.Errorf("the script ended with exit code %d, but its images could not all be saved: %w",
				o.ExitCode, err)
		}
		return o, nil
	}
	return processReport(cmd, run)
}

func completeScript(
	_ *cobra.Command, args []string, _ string,
) (extensions []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for _, extension := range script.Extensions() {
		extensions = append(extensions, strings.TrimPrefix(extension, "."))
	}
	return extensions, cobra.ShellCompDirectiveFilterFileExt
}
