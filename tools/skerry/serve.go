package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/ports"
	"skerry.dev/skerry/region/stored"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/assets"
	"skerry.dev/skerry/tools/doctor"
	"skerry.dev/skerry/tools/launch"
)

// A server is all three roles in one process, as one region.
type server struct {
	dir, internal, region string
	pool                  *uint32

	gateway   gatewayConfig
	scheduler scheduler.Config
	node      nodeConfig
}

func serveCommand() *cobra.Command {
	var s server
	cmd := &cobra.Command{Use: "serve", Short: "Run a gateway, a scheduler and a node as one region", Args: cobra.NoArgs,
		Long: "Run a gateway, a scheduler and a node in one process, as one region. DIR/env appears once it is ready.\n" +
			"Sandboxes outlive it, and the next start adopts them; `skerry node purge --dir DIR/node` ends them."}
	flags := cmd.Flags()
	flags.StringVar(&s.dir, "dir", "/var/lib/skerry", "`DIR` for all state")
	flags.StringVar(&s.internal, "internal", "127.0.0.1:7400", "`HOST:PORT`, the first of six ports that the roles use among themselves")
	flags.StringVar(&s.region, "region", "local", "the region's `NAME`, which cannot change later")
	flags.Var((*pointFlag)(&s.gateway.Position), "position", "where the region is")
	pool := poolFlag(cmd)
	gatewayFlags(cmd, &s.gateway)
	schedulerFlags(flags, &s.scheduler)
	nodeFlags(flags, &s.node)
	storeFlag(flags, &s.node)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if s.pool, err = pool(); err != nil {
			return err
		}
		if err := errors.Join(ids.CheckRegion(s.region), s.node.check(), doctor.Preflight(cmd.Context(), assets.Find())); err != nil {
			return err
		}
		return s.run(cmd.Context(), cmd.ErrOrStderr())
	}
	return cmd
}

func (s *server) run(ctx context.Context, out io.Writer) (err error) {
	lock, err := stored.Lock(s.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := errors.Join(launch.RemoveEnv(s.dir), s.configure()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, launch.RemoveEnv(s.dir)) }()
	if err := s.gateway.open(); err != nil {
		return err
	}
	deployment := launch.Deployment{
		Dir: s.dir, Gateway: s.gateway.Listener.Addr(), AdminKey: s.gateway.Credentials.AdminKey, Regions: 1, Nodes: 1, Pool: s.pool,
		Secure: s.gateway.secure(),
	}

	group, ctx := errgroup.WithContext(ctx)
	// The region stops after the gateway, which drains through it.
	region, stopRegion := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return scheduler.Run(region, s.scheduler) })
	group.Go(func() error { return runNode(region, s.node) })
	group.Go(func() error {
		defer stopRegion()
		return gateway.Run(ctx, s.gateway.Config)
	})
	group.Go(func() error {
		if err := deployment.Finish(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		fmt.Fprintf(out, "Ready at %s. To point an SDK at it:\n  . %s\n", deployment.URL(), launch.EnvFile(s.dir))
		return nil
	})
	return group.Wait()
}

// configure gives the roles their directories, credentials and addresses.
func (s *server) configure() error {
	address, err := ports.Parse(s.internal)
	if err != nil {
		return fmt.Errorf("--internal: %w", err)
	}
	dirOf := func(role identity.Role) string { return filepath.Join(s.dir, string(role)) }
	if old, err := identity.Load(identity.Dir(dirOf(identity.Scheduler)), identity.Scheduler); err == nil && old.Region != s.region {
		return fmt.Errorf("%s holds region %s; use --region %[2]s, or another --dir", s.dir, old.Region)
	}
	authority, err := identity.OpenAuthority(filepath.Join(s.dir, "authority"))
	if err != nil {
		return err
	}
	var errs []error
	issue := func(id identity.ID) *identity.Credentials {
		creds, err := authority.Credentials(id, identity.Dir(dirOf(id.Role)))
		errs = append(errs, err)
		return creds
	}
	schedulerID := identity.ID{Role: identity.Scheduler, Region: s.region, Name: s.region + "-scheduler-1"}
	nodeID := identity.ID{Role: identity.Node, Region: s.region, Name: s.region + "-node-1"}
	gatewayID := identity.ID{Role: identity.Gateway, Name: "gateway"}
	voters := []*directorypb.Member{{Name: schedulerID.Name, Address: address.String()}}

	g, sc, n := &s.gateway, &s.scheduler, &s.node
	g.Dir, g.Credentials, g.Logger, g.Federation = dirOf(identity.Gateway), issue(gatewayID), newLogger(gatewayID.Name), voters
	sc.Dir, sc.Credentials, sc.Logger, sc.Federation = dirOf(identity.Scheduler), issue(schedulerID), newLogger(schedulerID.Name), voters
	sc.Region = &directorypb.Region{Name: s.region, Latitude: g.Position.Lat, Longitude: g.Position.Lon, Schedulers: voters}
	n.Dir, n.Credentials, n.Logger, n.Schedulers = dirOf(identity.Node), issue(nodeID), newLogger(nodeID.Name), voters
	n.Address = ports.Address{Host: address.Host, Port: address.Port + ports.Span}.String()
	return errors.Join(errs...)
}
