// Package roles wires up a host's gateway, scheduler and node from their flags and
// credentials, and runs one of them or all in one process.
package roles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/node"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/monitor"
	"skerry.dev/skerry/tools/server/rootless"
	"skerry.dev/skerry/tools/server/runtimes"
)

// A Member is one role of this process, with what init or join has given it.
type Member struct {
	dir   string
	creds *identity.Credentials
	// place is nil if the credentials were issued by hand.
	place     *joinpb.Place
	logger    *slog.Logger
	telemetry telemetry.Outputs
}

// OpenMember loads a role's credentials from its directory.
func OpenMember(dir string, role identity.Role, watch *monitor.Monitor) (Member, error) {
	m, err := ReadMember(dir, role)
	if err != nil {
		return m, err
	}
	if m.IssuedByHand() && time.Now().After(m.creds.Expires()) {
		return m, fmt.Errorf("the certificate in %s has expired; issue another with `skerry credentials issue`", dir)
	}
	m.logger, m.telemetry = watch.Role(m.creds)
	return m, nil
}

// ReadMember is OpenMember, for a member that is only checked and never run.
func ReadMember(dir string, role identity.Role) (m Member, err error) {
	m.dir = dir
	m.creds, err = identity.Load(identity.Dir(dir), role)
	if errors.Is(err, os.ErrNotExist) {
		return m, fmt.Errorf("%s holds no %s; run `skerry init` on a deployment's first "+
			"host, and `skerry join` on the others", dir, role)
	}
	if err != nil {
		return m, err
	}
	m.place, _, err = join.ReadPlace(dir)
	return m, err
}

// IssuedByHand reports whether the credentials are from `skerry credentials issue`, and not from init or join.
func (m Member) IssuedByHand() bool { return m.place == nil }

// run keeps the member's certificate fresh while it serves, and stops it if it is removed.
func (m Member) run(ctx context.Context, serve func(context.Context) error) error {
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
	removed := <-kept
	if removed != nil && m.creds.Role == identity.Node {
		return fmt.Errorf("%s: %w; end its sandboxes with `skerry node purge --dir %s`", m.creds.Name, removed, m.dir)
	}
	if removed != nil {
		return fmt.Errorf("%s: %w", m.creds.Name, removed)
	}
	return err
}

// CheckFlags refuses the flags that name other members, unless the credentials were issued
// by hand. Then it requires them.
func (m Member) CheckFlags(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		given := flags.Changed(name)
		if m.IssuedByHand() && !given {
			return fmt.Errorf("--%s is required, since the credentials in %s were issued by hand", name, m.dir)
		}
		if !m.IssuedByHand() && given {
			return fmt.Errorf("--%s is only for credentials that were issued by hand; %s finds the other members by itself",
				name, m.creds.Name)
		}
	}
	return nil
}

// positionOr returns the position that was given, or else the one that the host has joined with.
func (m Member) positionOr(given *geo.Point) geo.Point {
	if given != nil {
		return *given
	}
	return geo.Point{Lat: m.place.GetLatitude(), Lon: m.place.GetLongitude()}
}

// RunGateway serves until ctx ends. With a nil position, that is the one that the host has joined with.
func (m Member) RunGateway(ctx context.Context, cfg *Gateway, position *geo.Point) error {
	if err := m.openGateway(cfg, position); err != nil {
		return err
	}
	return m.serveGateway(ctx, cfg)
}

func (m Member) openGateway(cfg *Gateway, position *geo.Point) error {
	cfg.Dir, cfg.Credentials = m.dir, m.creds
	cfg.Logger, cfg.Telemetry = m.logger, m.telemetry
	cfg.Position = m.positionOr(position)
	if m.place != nil {
		cfg.Federation = join.Seeds(m.place)
	}
	return cfg.open()
}

func (m Member) serveGateway(ctx context.Context, cfg *Gateway) error {
	return m.run(ctx, func(ctx context.Context) error { return gateway.Run(ctx, cfg.Config) })
}

// RunScheduler serves until ctx ends. A position that is not nil moves the region there.
// peers are for credentials that were issued by hand.
func (m Member) RunScheduler(
	ctx context.Context, cfg scheduler.Config, position *geo.Point, peers []*directorypb.Member,
) error {
	if position != nil && m.place != nil {
		m.place.Relocate = true
	}
	cfg.Dir, cfg.Credentials, cfg.Place = m.dir, m.creds, m.place
	cfg.Logger, cfg.Telemetry = m.logger, m.telemetry
	at := m.positionOr(position)
	cfg.Region = &directorypb.Region{Name: m.creds.Region, Latitude: at.Lat, Longitude: at.Lon, Schedulers: peers}
	return m.run(ctx, func(ctx context.Context) error { return scheduler.Run(ctx, cfg) })
}

// RunNode chooses a runtime, and runs a node with it.
func (m Member) RunNode(ctx context.Context, cfg Node) error {
	cfg.Dir, cfg.Credentials = m.dir, m.creds
	cfg.Logger, cfg.Telemetry = m.logger, m.telemetry
	if m.place != nil {
		cfg.Address = cmp.Or(cfg.Address, m.place.Address)
		cfg.Schedulers = join.Seeds(m.place)
	}
	if err := rootless.CheckAddress(ctx, cfg.Dir, "listen", cfg.Address); err != nil {
		return err
	}
	choice, err := runtimes.Choose(ctx, assets.Find(), cfg.Runtime, cfg.Dir)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	cfg.Logger.Info("chose a runtime", "runtime", choice.Runtime.Info().Name, "why", choice.Reason)
	cfg.Kit = choice.Kit
	if cfg.Kit.ExtraImages, err = assets.Find().ExtraImages(); err != nil {
		return err
	}
	return m.run(ctx, func(ctx context.Context) error { return node.Run(ctx, cfg.Config) })
}
