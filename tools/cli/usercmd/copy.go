package usercmd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/cli/transfer"
)

func copyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or a directory to or from a sandbox",
		Args:  cobra.ExactArgs(2),
		Long: "Copy a file or a directory, as `cp -r` would. One of the two is ID:PATH, where a relative path lies\n" +
			"in the user's home. The other is a path here, or - for stdin or stdout. DIR/. copies a directory's contents.",
		Example:           "  skerry sandbox cp data.csv $id:\n  skerry sandbox cp $id:results .",
		ValidArgsFunction: completeCopy,
	}
	user := userFlag(cmd)
	run := func(ctx context.Context, client *skerry.Client, args []string) (transfer.Summary, error) {
		fromID, from := splitRemote(args[0])
		toID, to := splitRemote(args[1])
		// A file's name may have a colon, and only one side can be a sandbox.
		if ids.IsSandbox(fromID) && !ids.IsSandbox(toID) {
			toID, to = "", args[1]
		} else if ids.IsSandbox(toID) && !ids.IsSandbox(fromID) {
			fromID, from = "", args[0]
		}
		if (fromID == "") == (toID == "") {
			return transfer.Summary{}, errors.New("exactly one of the two has to be ID:PATH, " +
				"with an ID or a name that `skerry sandbox list` shows; write a path here that has a colon as ./PATH")
		}
		if output.WantsJSON(cmd) && args[1] == "-" {
			return transfer.Summary{}, errors.New("--json and the file cannot both go to stdout; name a destination")
		}
		direction := transfer.Upload
		if fromID != "" {
			direction = transfer.Download
		}
		sandbox, release, err := keepInUse(ctx, client, fromID+toID)
		if err != nil {
			return transfer.Summary{}, err
		}
		defer release()
		stderr := cmd.ErrOrStderr()
		if args[1] == "-" {
			stderr = io.Discard // progress would run into the file
		}
		return copyWith(ctx, direction, sandbox.As(*user), from, to, stderr)
	}
	return remote.SlowReport(cmd, run, output.Nothing)
}

// splitRemote returns no ID for a path on this host.
func splitRemote(arg string) (id, path string) {
	id, path, found := strings.Cut(arg, ":")
	if !found || api.CheckName(id) != nil || filepath.VolumeName(arg) != "" {
		return "", arg
	}
	return id, cmp.Or(path, "~")
}

// A copier is transfer.Upload or transfer.Download.
type copier func(context.Context, *skerry.Sandbox, string, string, *progress.Line) (transfer.Summary, error)

// copyWith tells stderr how it goes, and what it has left out.
func copyWith(
	ctx context.Context, direction copier, sandbox *skerry.Sandbox, from, to string, stderr io.Writer,
) (transfer.Summary, error) {
	line := progress.Start(stderr, "Copying")
	summary, err := direction(ctx, sandbox, from, to, line)
	line.Stop()
	for _, skipped := range summary.Skipped {
		output.Complain(stderr, "left out: "+skipped)
	}
	return summary, err
}

// completeCopy offers files unless the start of an ID has been typed.
func completeCopy(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if prefix != "" && !strings.ContainsAny(prefix, "/.:") {
		if found := sandboxesLike(cmd, api.StateRunning, prefix, ":"); found != nil {
			return found, cobra.ShellCompDirectiveNoSpace
		}
	}
	return nil, cobra.ShellCompDirectiveDefault
}
