package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/node"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/assets"
	"skerry.dev/skerry/tools/doctor"
	"skerry.dev/skerry/tools/runtimes"
)

func newLogger(process string) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, nil)).With("process", process)
}

// roleCommand returns a command that loads a role's credentials, and then runs it.
func roleCommand(role identity.Role, short string, run func(ctx context.Context, dir string, creds *identity.Credentials, logger *slog.Logger) error) *cobra.Command {
	cmd := &cobra.Command{Use: string(role), Short: short, Args: cobra.NoArgs}
	dir := cmd.Flags().String("dir", "", "`DIR` for this process's state, with its credentials in it")
	require(cmd, "dir")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if role == identity.Node {
			if err := doctor.Preflight(cmd.Context(), assets.Find()); err != nil {
				return err
			}
		}
		creds, err := identity.Load(identity.Dir(*dir), role)
		if errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%w; make them with `skerry credentials issue`", err)
		} else if err != nil {
			return err
		}
		logger := newLogger(creds.Name)
		slog.SetDefault(logger)
		return run(cmd.Context(), *dir, creds, logger)
	}
	return cmd
}

func schedulerCommand() *cobra.Command {
	var cfg scheduler.Config
	var position geo.Point
	var peers []*directorypb.Member
	cmd := roleCommand(identity.Scheduler, "Run one of a region's schedulers",
		func(ctx context.Context, dir string, creds *identity.Credentials, logger *slog.Logger) error {
			cfg.Dir, cfg.Credentials, cfg.Logger = dir, creds, logger
			cfg.Region = &directorypb.Region{Name: creds.Region, Latitude: position.Lat, Longitude: position.Lon, Schedulers: peers}
			return scheduler.Run(ctx, cfg)
		})
	cmd.Flags().Var((*membersFlag)(&peers), "schedulers", "the region's schedulers, this one among them")
	cmd.Flags().Var((*membersFlag)(&cfg.Federation), "federation", "the federation's voters")
	cmd.Flags().Var((*pointFlag)(&position), "position", "where the region is")
	schedulerFlags(cmd.Flags(), &cfg)
	require(cmd, "schedulers", "federation", "position")
	return cmd
}

func nodeCommand() *cobra.Command {
	var cfg nodeConfig
	cmd := roleCommand(identity.Node, "Run a node, which runs sandboxes",
		func(ctx context.Context, dir string, creds *identity.Credentials, logger *slog.Logger) error {
			cfg.Dir, cfg.Credentials, cfg.Logger = dir, creds, logger
			if err := cfg.check(); err != nil {
				return err
			}
			return runNode(ctx, cfg)
		})
	cmd.Flags().StringVar(&cfg.Address, "listen", "", "`HOST:PORT` at which gateways and schedulers reach this node")
	cmd.Flags().Var((*membersFlag)(&cfg.Schedulers), "schedulers", "the region's schedulers")
	nodeFlags(cmd.Flags(), &cfg)
	storeFlag(cmd.Flags(), &cfg)
	cmd.Flags().StringVar(&cfg.Egress.Uplink.Namespace, "egress-netns", "", "`PATH` of the network namespace that sandboxes go out from (default: the node's own)")
	require(cmd, "listen", "schedulers")

	purge := &cobra.Command{Use: "purge", Short: "End the sandboxes of a stopped node, and remove what they hold", Args: cobra.NoArgs}
	dir := purge.Flags().String("dir", "", "the node's `DIR`")
	require(purge, "dir")
	purge.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := identity.Load(identity.Dir(*dir), identity.Node); err != nil {
			return fmt.Errorf("%s is not a node's directory: %w", *dir, err)
		}
		return instance.Purge(cmd.Context(), *dir)
	}
	cmd.AddCommand(append(drainableNode.commands(), purge)...)
	return cmd
}

// runNode chooses a runtime, and runs a node with it.
func runNode(ctx context.Context, cfg nodeConfig) error {
	choice, err := runtimes.Choose(ctx, assets.Find(), cfg.runtime, cfg.Dir)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	cfg.Logger.Info("chose a runtime", "runtime", choice.Runtime.Info().Name, "why", choice.Reason)
	cfg.Kit = choice.Kit
	return node.Run(ctx, cfg.Config)
}
