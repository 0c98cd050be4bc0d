package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/node"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/monitor"
	"skerry.dev/skerry/tools/server/runtimes"
)

// A member is one role of this process, with what init or join has given it.
type member struct {
	dir   string
	creds *identity.Credentials
	// place is nil if the credentials were issued by hand.
	place     *joinpb.Place
	logger    *slog.Logger
	telemetry telemetry.Outputs
}

func openMember(dir string, role identity.Role, watch *monitor.Monitor) (m member, err error) {
	m.dir = dir
	m.creds, err = identity.Load(identity.Dir(dir), role)
	if errors.Is(err, os.ErrNotExist) {
		return m, fmt.Errorf("%s holds no %s; run `skerry init` on a deployment's first host, and `skerry join` on the others", dir, role)
	}
	if err != nil {
		return m, err
	}
	m.place, err = join.ReadPlace(dir)
	if err != nil {
		return m, err
	}
	if m.place == nil && time.Now().After(m.creds.Expires()) {
		return m, fmt.Errorf("the certificate in %s has expired; issue another with `skerry credentials issue`", dir)
	}
	m.logger, m.telemetry = watch.Role(m.creds)
	return m, nil
}

// run keeps the member's certificate fresh while it serves, and stops it if it is removed.
func (m member) run(ctx context.Context, serve func(context.Context) error) error {
	if m.place == nil {
		return serve(ctx)
	}
	ctx, stop := context.WithCancel(ctx)
	kept := make(chan error, 1)
	go func() {
		defer stop()
		kept <- join.Keep(ctx, m.dir, m.place, m.creds, m.logger)
	}()
	err := serve(ctx)
	stop()
	if removed := <-kept; removed != nil && m.creds.Role == identity.Node {
		return fmt.Errorf("%s: %w; end its sandboxes with `skerry node purge --dir %s`", m.creds.Name, removed, m.dir)
	} else if removed != nil {
		return fmt.Errorf("%s: %w", m.creds.Name, removed)
	}
	return err
}

// checkFlags refuses the flags that name other members, unless the credentials were issued by hand and need them.
func (m member) checkFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if given := cmd.Flags().Changed(name); m.place == nil && !given {
			return fmt.Errorf("--%s is required, since the credentials in %s were issued by hand", name, m.dir)
		} else if m.place != nil && given {
			return fmt.Errorf("--%s is only for credentials that were issued by hand; %s finds the other members by itself", name, m.creds.Name)
		}
	}
	return nil
}

func (m member) position() geo.Point {
	return geo.Point{Lat: m.place.GetLatitude(), Lon: m.place.GetLongitude()}
}

// memberCommandFor returns a command that loads a role's credentials, and then runs it.
func memberCommandFor(role identity.Role, short string, run func(context.Context, *cobra.Command, member) error) *cobra.Command {
	cmd := &cobra.Command{Use: string(role), Short: short, Args: cobra.NoArgs}
	dir := cmd.Flags().String("dir", join.Host(hostDir).Dir(role), "`DIR` for this process's state, with its credentials in it")
	var watching monitor.Config
	monitorFlags(cmd.Flags(), &watching)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if role == identity.Node {
			if err := doctor.Preflight(cmd.Context(), assets.Find()); err != nil {
				return err
			}
		}
		watch, err := openMonitor(watching)
		if err != nil {
			return err
		}
		defer watch.Close()
		m, err := openMember(*dir, role, watch)
		if err != nil {
			return err
		}
		return run(cmd.Context(), cmd, m)
	}
	return cmd
}

// configureGateway leaves a position that has been given.
func (m member) configureGateway(cfg *gateway.Config, hasPosition bool) {
	cfg.Dir, cfg.Credentials, cfg.Logger, cfg.Telemetry = m.dir, m.creds, m.logger, m.telemetry
	if m.place != nil {
		cfg.Federation = join.Seeds(m.place)
	}
	if !hasPosition {
		cfg.Position = m.position()
	}
}

func (m member) runScheduler(ctx context.Context, cfg scheduler.Config, position geo.Point, peers []*directorypb.Member) error {
	cfg.Dir, cfg.Credentials, cfg.Logger, cfg.Telemetry, cfg.Place = m.dir, m.creds, m.logger, m.telemetry, m.place
	cfg.Region = &directorypb.Region{Name: m.creds.Region, Latitude: position.Lat, Longitude: position.Lon, Schedulers: peers}
	return m.run(ctx, func(ctx context.Context) error { return scheduler.Run(ctx, cfg) })
}

func schedulerCommand() *cobra.Command {
	var cfg scheduler.Config
	var position geo.Point
	var peers []*directorypb.Member
	cmd := memberCommandFor(identity.Scheduler, "Run one of a region's schedulers", func(ctx context.Context, cmd *cobra.Command, m member) error {
		switch err := m.checkFlags(cmd, "schedulers", "federation"); {
		case err != nil:
			return err
		case m.place == nil:
			if err := m.checkFlags(cmd, "position"); err != nil {
				return err
			}
		case cmd.Flags().Changed("position"):
			m.place.Relocate = true
		default:
			position = m.position()
		}
		return m.runScheduler(ctx, cfg, position, peers)
	})
	cmd.Flags().Var((*membersFlag)(&peers), "schedulers", "the region's schedulers, this one among them, for credentials that were issued by hand")
	cmd.Flags().Var((*membersFlag)(&cfg.Federation), "federation", "the federation's voters, for credentials that were issued by hand")
	cmd.Flags().Var((*pointFlag)(&position), "position", "where the region is")
	schedulerFlags(cmd.Flags(), &cfg)
	return cmd
}

func nodeCommand() *cobra.Command {
	cmd := nodeCommandFor("Run a node, which runs sandboxes", false)

	purge := &cobra.Command{Use: "purge", Short: "End the sandboxes of a stopped node, and remove what they hold", Args: cobra.NoArgs}
	dir := purge.Flags().String("dir", join.Host(hostDir).Dir(identity.Node), "the node's `DIR`")
	purge.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := identity.Load(identity.Dir(*dir), identity.Node); err != nil {
			return fmt.Errorf("%s is not a node's directory: %w", *dir, err)
		}
		return instance.Purge(cmd.Context(), *dir)
	}
	cmd.AddCommand(append(drainableNode.commands(), purge, shutdownCommand())...)
	return cmd
}

// runNode chooses a runtime, and runs a node with it.
func (m member) runNode(ctx context.Context, cfg nodeConfig) error {
	cfg.Dir, cfg.Credentials, cfg.Logger, cfg.Telemetry = m.dir, m.creds, m.logger, m.telemetry
	if m.place != nil {
		cfg.Address, cfg.Schedulers = cmp.Or(cfg.Address, m.place.Address), join.Seeds(m.place)
	}
	choice, err := runtimes.Choose(ctx, assets.Find(), cfg.runtime, cfg.Dir)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	cfg.Logger.Info("chose a runtime", "runtime", choice.Runtime.Info().Name, "why", choice.Reason)
	cfg.Kit = choice.Kit
	return m.run(ctx, func(ctx context.Context) error { return node.Run(ctx, cfg.Config) })
}
