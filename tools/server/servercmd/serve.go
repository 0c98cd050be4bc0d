package servercmd

import (
	"context"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/datadir"
	"skerry.dev/skerry/tools/server/hosts"
	"skerry.dev/skerry/tools/server/monitor"
	"skerry.dev/skerry/tools/server/roles"
)

func serveCommand() *cobra.Command {
	var s roles.Server
	var position optionalPoint
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run all of this host's roles in one process",
		Args:  cobra.NoArgs,
		Long: "Run the roles that `skerry init` or `skerry join` has given DIR. " +
			"An empty DIR becomes a deployment of its own,\n" +
			"with a gateway, a scheduler and a node, and DIR/env appears once that is ready.\n" +
			"Sandboxes outlive it, and the next start adopts them; `skerry node purge --dir DIR/node` ends them.",
	}
	flags := cmd.Flags()
	flags.StringVar(&s.Dir, "dir", hosts.DefaultDir, "`DIR` for all state; for an ordinary user, ~/.local/share/skerry")
	flags.StringVar(&s.Internal, "internal", "",
		"`HOST:PORT`, the first of six ports for the other members ("+hosts.DefaultAddress.String()+
			" at first, then as last set)")
	flags.StringVar(&s.Region, "region", "",
		"the region's `NAME`, which cannot change later (default: "+hosts.DefaultRegion+")")
	flags.Var(&position, "position", "where the region is")
	pool := roles.AddPoolFlag(flags)
	roles.AddMonitorFlags(flags, &s.Monitor)
	s.Gateway.AddFlags(flags)
	roles.AddSchedulerFlags(flags, &s.Scheduler)
	s.Node.AddFlags(flags)
	s.Node.AddStoreFlag(flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := pool.Check(); err != nil {
			return err
		}
		s.Pool = pool.Size()
		s.Position = position.Get()
		if s.Dir == hosts.DefaultDir {
			s.Dir = datadir.Own(s.Dir)
		}
		if s.HasNode() {
			if err := userns.Enter(s.NodeDir()); err != nil {
				return err
			}
		}
		if err := s.Check(cmd.Context()); err != nil {
			return err
		}
		return s.Run(cmd.Context(), cmd.ErrOrStderr())
	}
	return cmd
}

func gatewayCommand() *cobra.Command {
	var cfg roles.Gateway
	var position optionalPoint
	run := func(ctx context.Context, cmd *cobra.Command, m roles.Member) error {
		if err := m.CheckFlags(cmd.Flags(), "federation"); err != nil {
			return err
		}
		return m.RunGateway(ctx, &cfg, position.Get())
	}
	cmd := memberCommand(identity.Gateway, "Run a gateway, the public endpoint", run)
	cfg.AddFlags(cmd.Flags())
	cmd.Flags().Var(roles.MembersFlag(&cfg.Federation), "federation",
		"the federation's voters, for credentials that were issued by hand")
	cmd.Flags().Var(&position, "position", "where clients that cannot be located are taken to be")
	cmd.Flags().StringVar(&cfg.DevDir, "dev-dir", "", "set by skerry dev, so that drills find it")
	cmd.Flags().Lookup("dev-dir").Hidden = true
	return cmd
}

// memberCommand returns a command that loads a role's credentials, and then runs it.
func memberCommand(
	role identity.Role, short string, run func(context.Context, *cobra.Command, roles.Member) error,
) *cobra.Command {
	cmd := &cobra.Command{
		Use:   string(role),
		Short: short,
		Args:  cobra.NoArgs,
	}
	dir := cmd.Flags().String("dir", join.Host(hosts.DefaultDir).Dir(role),
		"`DIR` for this process's state, with its credentials in it")
	var watching monitor.Config
	roles.AddMonitorFlags(cmd.Flags(), &watching)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if role == identity.Node {
			if err := userns.Enter(nodeDir(cmd)); err != nil {
				return err
			}
			if err := doctor.Preflight(cmd.Context(), assets.Find()); err != nil {
				return err
			}
		}
		watch, err := roles.OpenMonitor(watching)
		if err != nil {
			return err
		}
		defer watch.Close()
		m, err := roles.OpenMember(*dir, role, watch)
		if err != nil {
			return err
		}
		return run(cmd.Context(), cmd, m)
	}
	return cmd
}

func schedulerCommand() *cobra.Command {
	var cfg scheduler.Config
	var position optionalPoint
	var peers []*directorypb.Member
	run := func(ctx context.Context, cmd *cobra.Command, m roles.Member) error {
		if err := m.CheckFlags(cmd.Flags(), "schedulers", "federation"); err != nil {
			return err
		}
		if m.IssuedByHand() {
			if err := m.CheckFlags(cmd.Flags(), "position"); err != nil {
				return err
			}
		}
		return m.RunScheduler(ctx, cfg, position.Get(), peers)
	}
	cmd := memberCommand(identity.Scheduler, "Run one of a region's schedulers", run)
	cmd.Flags().Var(roles.MembersFlag(&peers), "schedulers",
		"the region's schedulers, this one among them, for credentials that were issued by hand")
	cmd.Flags().Var(roles.MembersFlag(&cfg.Federation), "federation",
		"the federation's voters, for credentials that were issued by hand")
	cmd.Flags().Var(&position, "position", "where the region is")
	roles.AddSchedulerFlags(cmd.Flags(), &cfg)
	return cmd
}

// An optionalPoint is a flag of LAT,LON that knows whether it was given.
type optionalPoint struct {
	cmdline.PointFlag
	given bool
}

func (p *optionalPoint) Set(text string) error {
	p.given = true
	return p.PointFlag.Set(text)
}

// Get returns nil if the flag was left out.
func (p *optionalPoint) Get() *geo.Point {
	if !p.given {
		return nil
	}
	return new(geo.Point(p.PointFlag))
}
