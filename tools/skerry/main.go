// Command skerry runs and operates Skerry: sandboxes for AI agents.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() { stop(interrupted((<-signals).(syscall.Signal))) }()
	// A reader of our output that goes away must not cut a clean-up short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := rootCommand().ExecuteContext(ctx)
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	} else if err != nil {
		complain(os.Stderr, err)
		os.Exit(1)
	}
}

// interrupted is why a command's context has ended.
type interrupted syscall.Signal

func (i interrupted) Error() string        { return syscall.Signal(i).String() + " signal received" }
func (i interrupted) Is(target error) bool { return target == context.Canceled }

// exitCode ends the process, with nothing more to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// complain shows a problem, which may quote a guest.
func complain(out io.Writer, problem any) {
	fmt.Fprintln(out, "skerry:", printable(fmt.Sprint(problem)))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{Use: "skerry", Short: "Self-hosted sandboxes for AI agents", SilenceErrors: true, SilenceUsage: true}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	group := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = id
			root.AddCommand(cmd)
		}
	}
	group("run", "Serve:", devCommand(), serveCommand(), gatewayCommand(), schedulerCommand(), nodeCommand())
	group("use", "Use:", runCommand(), sandboxCommand(), templateCommand(), volumeCommand(), mcpCommand(), endpointCommand())
	group("deploy", "Deploy:", setupCommand(), doctorCommand(), initCommand(), tokenCommand(), joinCommand(), memberCommand(), configCommand(), credentialsCommand(), versionCommand())
	group("operate", "Operate:", statusCommand(), waitCommand(), withRemoval(regionCommand()), drillCommand(), keysCommand(), tenantsCommand(), usageCommand(), auditCommand(),
		templatesCommand(), backupCommand(), restoreCommand(), recoverCommand(), storeCommand(), benchCommand())
	return configurable(root)
}

// parent returns a command that only holds others. Unlike cobra's default, it
// fails on a subcommand that it does not have.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}
