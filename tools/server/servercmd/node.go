package servercmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/node"
	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/transport/localsocket"
	"skerry.dev/skerry/tools/server/datadir"
	"skerry.dev/skerry/tools/server/hosts"
	"skerry.dev/skerry/tools/server/roles"
)

func nodeCommand() *cobra.Command {
	cmd := agentCommand("Run a node, which runs sandboxes", false)
	cmd.AddCommand(purgeCommand(), shutdownCommand())
	return cmd
}

// nodeDir returns a command's --dir, after pointing its default at an ordinary user's own node.
func nodeDir(cmd *cobra.Command) string {
	flag := cmd.Flag("dir")
	if flag.Value.String() == flag.DefValue {
		_ = flag.Value.Set(datadir.Existing(flag.DefValue)) // any text is valid
	}
	return flag.Value.String()
}

func purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge",
		Short: "End the sandboxes of a stopped node, and remove what they hold",
		Args:  cobra.NoArgs,
	}
	cmd.Flags().String("dir", join.Host(hosts.DefaultDir).Dir(identity.Node), "the node's `DIR`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir := nodeDir(cmd)
		if _, err := identity.Load(identity.Dir(dir), identity.Node); err != nil {
			return fmt.Errorf("%s is not a node's directory: %w", dir, err)
		}
		if err := userns.Enter(dir); err != nil {
			return err
		}
		return instance.Purge(cmd.Context(), dir)
	}
	return cmd
}

// shutdownCommand takes a node's settings, since it has to be the node's agent if that is not running.
func shutdownCommand() *cobra.Command {
	cmd := agentCommand("Save every sandbox of this host's node, and stop its agent", true)
	cmd.Use = "shutdown"
	cmd.Long = "Save every sandbox of this host's node in the store, " +
		"and stop its agent. Each goes on at its next call.\n" +
		"The unit skerry-shutdown runs this when the host shuts down. If the agent is not running, it is run for that long."
	runAgent := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir := nodeDir(cmd)
		err := node.ShutDown(cmd.Context(), dir)
		if !errors.Is(err, localsocket.ErrNobody) {
			return err
		}
		if !instance.HasSandboxes(dir) {
			return nil
		}
		return runAgent(cmd, args)
	}
	return cmd
}

// agentCommand returns a command that runs a node's agent. With shutDown, that ends
// once it has saved its sandboxes.
func agentCommand(short string, shutDown bool) *cobra.Command {
	var cfg roles.Node
	cfg.ShutDown = shutDown
	run := func(ctx context.Context, cmd *cobra.Command, m roles.Member) error {
		if m.IssuedByHand() && cfg.Address == "" {
			return m.CheckFlags(cmd.Flags(), "listen", "schedulers")
		}
		if err := errors.Join(m.CheckFlags(cmd.Flags(), "schedulers"), cfg.Check()); err != nil {
			return err
		}
		return m.RunNode(ctx, cfg)
	}
	cmd := memberCommand(identity.Node, short, run)
	cmd.Flags().StringVar(&cfg.Address, "listen", "",
		"`HOST:PORT` at which gateways and schedulers reach this node (default: as it has joined)")
	cmd.Flags().Var(roles.MembersFlag(&cfg.Schedulers), "schedulers",
		"the region's schedulers, for credentials that were issued by hand")
	cfg.AddFlags(cmd.Flags())
	cfg.AddStoreFlag(cmd.Flags())
	cmd.Flags().StringVar(&cfg.Egress.Uplink.Namespace, "egress-netns", "",
		"`PATH` of the network namespace that sandboxes go out from (default: the node's own)")
	return cmd
}
