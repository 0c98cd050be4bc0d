package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/node"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/transport/localsocket"
)

// shutdownCommand takes a node's settings, since it has to be the node's agent if that is not running.
func shutdownCommand() *cobra.Command {
	cmd := nodeCommandFor("Save every sandbox of this host's node, and stop its agent", true)
	cmd.Use = "shutdown"
	cmd.Long = "Save every sandbox of this host's node in the store, and stop its agent. Each goes on at its next call.\n" +
		"The unit skerry-shutdown runs this when the host shuts down. If the agent is not running, it is run for that long."
	runAgent := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir := cmd.Flag("dir").Value.String()
		err := node.ShutDown(cmd.Context(), dir)
		if !errors.Is(err, localsocket.ErrNobody) {
			return err
		}
		if !instance.HasMachines(dir) {
			return nil
		}
		return runAgent(cmd, args)
	}
	return cmd
}

// nodeCommandFor returns a command that runs a node's agent, if shutDown is set only until it has saved its sandboxes.
func nodeCommandFor(short string, shutDown bool) *cobra.Command {
	var cfg nodeConfig
	cfg.ShutDown = shutDown
	cmd := memberCommandFor(identity.Node, short, func(ctx context.Context, cmd *cobra.Command, m member) error {
		if m.place == nil && cfg.Address == "" {
			return m.checkFlags(cmd, "listen", "schedulers")
		}
		if err := errors.Join(m.checkFlags(cmd, "schedulers"), cfg.check()); err != nil {
			return err
		}
		return m.runNode(ctx, cfg)
	})
	cmd.Flags().StringVar(&cfg.Address, "listen", "", "`HOST:PORT` at which gateways and schedulers reach this node (default: as it has joined)")
	cmd.Flags().Var((*membersFlag)(&cfg.Schedulers), "schedulers", "the region's schedulers, for credentials that were issued by hand")
	nodeFlags(cmd.Flags(), &cfg)
	storeFlag(cmd.Flags(), &cfg)
	cmd.Flags().StringVar(&cfg.Egress.Uplink.Namespace, "egress-netns", "", "`PATH` of the network namespace that sandboxes go out from (default: the node's own)")
	return cmd
}
