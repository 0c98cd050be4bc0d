package opscmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/ops/dev"
	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/monitor"
	"skerry.dev/skerry/tools/server/roles"
	"skerry.dev/skerry/tools/server/rootless"
	"skerry.dev/skerry/tools/server/runtimes"
)

func devCommand() *cobra.Command {
	var cfg dev.Config
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a gateway and several regions on this host",
		Args:  cobra.NoArgs,
		Long: "Run a gateway and several regions on this host, each region in a network namespace of its own.\n" +
			"DIR/env appears once it is ready. SIGTERM or Ctrl-C ends every process and sandbox.",
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Dir, "dir", "", "`DIR` for all state and logs")
	flags.StringVar(&cfg.Listen, "listen", roles.DefaultListen, "the gateway's `HOST:PORT`")
	flags.IntVar(&cfg.Regions, "regions", 3, "regions: sjc, fra, sin, and up to four more")
	flags.IntVar(&cfg.Schedulers, "schedulers", 3, "schedulers in each region")
	flags.IntVar(&cfg.Nodes, "nodes", 1, "nodes in each region")
	pool := roles.AddPoolFlag(cmd.Flags())
	roles.AddLocationFlags(flags, &cfg.GeoIP, &cfg.TrustedProxies)
	gatewayArgs := passOn(flags, func(f *pflag.FlagSet) { roles.AddPublicURLFlag(f, new(string)) })
	schedulerArgs := passOn(flags, func(f *pflag.FlagSet) { roles.AddSchedulerFlags(f, &scheduler.Config{}) })
	var node roles.Node
	nodeArgs := passOn(flags, node.AddFlags)
	var watching monitor.Config
	logArgs := passOn(flags, func(f *pflag.FlagSet) { roles.AddLogFlags(f, &watching) })
	roles.AddExportFlags(flags, &watching)
	flags.Lookup("ca-bundle").Usage += " (default: this host's)"
	cmdline.Require(cmd, "dir")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		cfg.GatewayArgs = append(gatewayArgs(), logArgs()...)
		cfg.SchedulerArgs = append(schedulerArgs(), logArgs()...)
		cfg.NodeArgs = append(nodeArgs(), logArgs()...)
		cfg.Out = cmd.ErrOrStderr()
		cfg.MetricsListen = watching.MetricsListen
		if cfg.Traces, _, err = monitor.TracesURL(watching.OTLPEndpoint); err != nil {
			return err
		}
		if !flags.Changed("ca-bundle") {
			cfg.NodeArgs = append(cfg.NodeArgs, "--ca-bundle="+roles.HostBundle())
		}
		if err := pool.Check(); err != nil {
			return err
		}
		cfg.Pool = pool.Size()
		if err := errors.Join(node.Check(), roles.CheckGeoIP(cfg.GeoIP)); err != nil {
			return err
		}
		if err := userns.Enter(cfg.Dir); err != nil {
			return err
		}
		if err := doctor.Preflight(cmd.Context(), assets.Find()); err != nil {
			return err
		}
		if err := rootless.CheckAddress(cmd.Context(), cfg.Dir, "listen", cfg.Listen); err != nil {
			return err
		}
		rootless.Warn(cfg.Out, cfg.Dir)
		// The nodes then find the answer remembered.
		choice, err := runtimes.Choose(cmd.Context(), assets.Find(), node.Runtime, cfg.Dir)
		if err != nil {
			return err
		}
		fmt.Fprintf(cfg.Out, "Sandboxes run under %s, since %s\n", choice.Runtime.Info().Name, choice.Reason)
		return dev.Run(cmd.Context(), cfg)
	}
	cmd.AddCommand(restartCommand(), rebootCommand())
	return cmd
}

func restartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restart NAME...",
		Short: "Restart processes, dead or alive, named in DIR/processes.json",
		Args:  cobra.MinimumNArgs(1),
	}
	dir := cmd.Flags().String("dir", "", "the `DIR` of a running skerry dev")
	cmdline.Require(cmd, "dir")
	cmd.RunE = func(cmd *cobra.Command, names []string) error { return dev.Restart(cmd.Context(), *dir, names) }
	return cmd
}

func rebootCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reboot NODE",
		Short: "Reboot a node as its host would",
		Args:  cobra.ExactArgs(1),
		Long:  "Shut a node down as its host would, end all its processes and machines, and start it again.",
	}
	dir := cmd.Flags().String("dir", "", "the `DIR` of a running skerry dev")
	hard := cmd.Flags().Bool("hard", false, "lose power instead, so that nothing is saved")
	cmdline.Require(cmd, "dir")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return dev.Reboot(cmd.Context(), *dir, args[0], *hard) }
	return cmd
}

// passOn adds flags to a command, and returns a function that repeats those
// that were given as arguments for another.
func passOn(to *pflag.FlagSet, define func(*pflag.FlagSet)) func() []string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	define(flags)
	to.AddFlagSet(flags)
	return func() (args []string) {
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				args = append(args, "--"+f.Name+"="+f.Value.String())
			}
		})
		return args
	}
}
