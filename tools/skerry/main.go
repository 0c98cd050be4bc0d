// Command skerry runs and operates Skerry: sandboxes for AI agents.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/tools/cli/admincmd"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/terminal"
	"skerry.dev/skerry/tools/cli/usercmd"
)

func main() { os.Exit(run()) }

// run returns the exit code.
func run() int {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		received := <-signals
		stop(cmdline.Interrupted(received.(syscall.Signal)))
	}()
	// A reader of our output that goes away must not cut a clean-up short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	restore := terminal.EnableEscapes()
	defer restore()

	err := rootCommand().ExecuteContext(ctx)
	if code, ok := errors.AsType[cmdline.ExitCode](err); ok {
		return int(code)
	}
	if err != nil {
		output.Complain(os.Stderr, err)
		return 1
	}
	return 0
}

// The groups in which the help lists commands.
const (
	groupServe   = "run"
	groupUse     = "use"
	groupDeploy  = "deploy"
	groupOperate = "operate"
)

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "skerry",
		Short:         "Self-hosted sandboxes for AI agents",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddGroup(
		&cobra.Group{ID: groupServe, Title: "Serve:"},
		&cobra.Group{ID: groupUse, Title: "Use:"},
		&cobra.Group{ID: groupDeploy, Title: "Deploy:"},
		&cobra.Group{ID: groupOperate, Title: "Operate:"},
	)
	add(root, groupUse, usercmd.Commands()...)
	add(root, groupDeploy, admincmd.Deploy()...)
	add(root, groupDeploy, versionCommand())
	add(root, groupOperate, admincmd.Operate()...)
	addHostCommands(root)
	cmdline.FoldRegionFlags(root)
	return root
}

func add(root *cobra.Command, group string, commands ...*cobra.Command) {
	for _, cmd := range commands {
		cmd.GroupID = group
		root.AddCommand(cmd)
	}
}
