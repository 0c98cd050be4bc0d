package usercmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/terminal"
)

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec [flags] ID PROGRAM [ARG...]",
		Short: "Run a program in a sandbox",
		Args:  cobra.MinimumNArgs(2),
		Long: "Run a program in a sandbox, with this command's stdin, output and exit code. Its arguments arrive\n" +
			"as they are: for pipes and variables, run `bash -c SCRIPT`. Ctrl-C kills it.",
		Example: "  skerry sandbox exec $id pip install scikit-learn",
	}
	run := func(
		ctx context.Context, sandbox *skerry.Sandbox, opts skerry.CommandOptions, stdio skerry.Stdio,
	) (skerry.Exit, error) {
		if opts.Args == nil {
			return skerry.Exit{}, errors.New("name a program after the sandbox's ID")
		}
		return sandbox.Exec(ctx, opts, stdio)
	}
	return programReport(cmd, run)
}

func shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shell [flags] ID [PROGRAM [ARG...]]",
		Short: "Open a terminal in a sandbox",
		Args:  cobra.MinimumNArgs(1),
		Long: "Run a shell, or a program, on a terminal in a sandbox, and return its exit code.\n" +
			"If stdin is not a terminal, or with --json, it gets pipes instead.",
	}
	run := func(
		ctx context.Context, sandbox *skerry.Sandbox, opts skerry.CommandOptions, stdio skerry.Stdio,
	) (skerry.Exit, error) {
		if opts.Args == nil {
			opts.Args = []string{"/bin/sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"}
		}
		if output.WantsJSON(cmd) || !terminal.Present() {
			return sandbox.Exec(ctx, opts, stdio)
		}
		return terminal.Run(ctx, sandbox, opts)
	}
	return programReport(cmd, run)
}

// An execFunc is like Sandbox.Exec.
type execFunc func(context.Context, *skerry.Sandbox, skerry.CommandOptions, skerry.Stdio) (skerry.Exit, error)

// programReport is processReport, for arguments that name a sandbox and perhaps a program.
func programReport(cmd *cobra.Command, run execFunc) *cobra.Command {
	opts := skerry.CommandOptions{Env: map[string]string{}}
	cmd.Flags().VarP(envFlag(opts.Env), "env", "e", envUsage)
	cmd.Flags().StringVarP(&opts.Dir, "workdir", "w", "", "the working `DIR` (default: the user's home)")
	deadlineFlag(cmd, &opts.Timeout)
	user := userFlag(cmd)
	cmd.ValidArgsFunction = completeSandboxes(api.StateRunning)
	call := func(ctx context.Context, client *skerry.Client, args []string, stdio skerry.Stdio) (outcome, error) {
		program := args[1:]
		if len(program) > 0 && program[0] == "--" {
			program = program[1:]
		}
		if len(program) > 0 && strings.HasPrefix(program[0], "-") {
			return outcome{}, fmt.Errorf("%.80q is not a program; flags go before the sandbox's ID", program[0])
		}
		if len(program) > 0 {
			// The profile adds to PATH, and no shell reads the arguments.
			opts.Args = append([]string{"/bin/sh", "-l", "-c", `exec "$@"`, "sh"}, program...)
		}
		sandbox, release, err := keepInUse(ctx, client, args[0])
		if err != nil {
			return outcome{}, err
		}
		defer release()
		exit, err := run(ctx, sandbox.As(*user), opts, stdio)
		return outcomeOf(sandbox, exit), err
	}
	return processReport(cmd, call)
}
