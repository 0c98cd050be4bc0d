package usercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/clip"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
	"skerry.dev/skerry/tools/cli/terminal"
	"skerry.dev/skerry/tools/cli/work"
)

// Exit codes, as timeout(1), docker and shells have them.
const (
	exitTimedOut = 124
	exitFailed   = 125 // it is not the process that has failed
	exitSignal   = 128 // plus the signal's number
)

// maxCaptured is how much of each stream --json shows.
const maxCaptured = 16 << 20

// An outcome is how a process in a sandbox has ended.
type outcome struct {
	SandboxID string `json:"sandboxID"`
	ExitCode  int    `json:"exitCode"`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	// Truncated says that one of the two has a marker in place of its middle.
	Truncated bool     `json:"truncated,omitempty"`
	Problem   string   `json:"problem,omitempty"`
	Images    []string `json:"images,omitempty"`
	// Work is what `skerry work` has brought back.
	Work *work.Report `json:"work,omitempty"`
}

func outcomeOf(sandbox *skerry.Sandbox, exit skerry.Exit) outcome {
	o := outcome{SandboxID: sandbox.SandboxID, ExitCode: exit.Code, Problem: exit.Problem}
	if exit.TimedOut {
		o.ExitCode = exitTimedOut
	} else if exit.Code < 0 || exit.Code > 255 {
		o.ExitCode = exitFailed // a system keeps only eight bits, which could be zero
	}
	return o
}

// A processFunc runs a process in a sandbox, with a command's arguments.
type processFunc func(context.Context, *skerry.Client, []string, skerry.Stdio) (outcome, error)

// processReport makes cmd stand for a process in a sandbox: it has that one's streams and
// exit code, and takes no flags after its first argument. With --json it prints the outcome instead.
func processReport(cmd *cobra.Command, run processFunc) *cobra.Command {
	cmd.Flags().SetInterspersed(false)
	asJSON := cmd.Flags().Bool("json", false, "print the output and the exit code at the end, as JSON")
	stdio := skerry.Stdio{In: os.Stdin}
	call := remote.WithClient(cmd, func(ctx context.Context, client *skerry.Client, args []string) (outcome, error) {
		return run(ctx, client, args, stdio)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		stdout, stderr := clip.New(maxCaptured), clip.New(maxCaptured)
		if *asJSON {
			stdio.Out, stdio.Err = stdout, stderr
		} else {
			stdio.Out, stdio.Err = interruptible{cmd.Context(), os.Stdout}, interruptible{cmd.Context(), os.Stderr}
		}
		o, err := call(cmd.Context(), args)
		if err != nil {
			o.ExitCode, o.Problem = failureOf(cmd.Context(), err)
		}
		if *asJSON {
			o.Stdout, o.Stderr = stdout.String(), stderr.String()
			o.Truncated = stdout.Cut() || stderr.Cut()
			if err := output.WriteJSON(cmd.OutOrStdout(), o, "  "); err != nil {
				return err
			}
			return cmdline.ExitCode(o.ExitCode)
		}
		for _, image := range o.Images {
			fmt.Fprintln(cmd.ErrOrStderr(), "Saved", image)
		}
		if o.Problem != "" {
			output.Complain(cmd.ErrOrStderr(), o.Problem)
		}
		return cmdline.ExitCode(o.ExitCode)
	}
	return cmd
}

// interruptible is for output whose reader may stop reading, which must not delay a clean-up.
type interruptible struct {
	ctx context.Context
	out io.Writer
}

func (w interruptible) Write(p []byte) (int, error) {
	var n int
	done := make(chan error, 1)
	own := slices.Clone(p) // the write may outlast this call
	go func() {
		var err error
		n, err = w.out.Write(own)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-w.ctx.Done():
		return 0, w.ctx.Err()
	}
}

// failureOf says nothing about what the user has done themselves.
func failureOf(ctx context.Context, err error) (code int, problem string) {
	if signal, ok := errors.AsType[cmdline.Interrupted](context.Cause(ctx)); ok {
		return exitSignal + int(signal), ""
	}
	if terminal.IsClosedPipe(err) && errors.As(err, new(*os.PathError)) { // as under `| head`
		return exitSignal + int(syscall.SIGPIPE), ""
	}
	return exitFailed, err.Error()
}
