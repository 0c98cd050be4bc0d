// Command skerry runs and operates Skerry: sandboxes for AI agents.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// A reader of our output that goes away must not cut a clean-up short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "skerry:", err)
		os.Exit(1)
	}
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
	group("run", "Run:", devCommand(), serveCommand(), gatewayCommand(), schedulerCommand(), nodeCommand())
	group("use", "Use:", sandboxCommand(), templatesCommand(), endpointCommand())
	group("operate", "Operate:", doctorCommand(), statusCommand(), regionCommand(), drillCommand(), keysCommand(), tenantsCommand(), usageCommand(), auditCommand(),
		credentialsCommand(), benchCommand())
	return root
}

// parent returns a command that only holds others. Unlike cobra's default, it
// fails on a subcommand that it does not have.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}
