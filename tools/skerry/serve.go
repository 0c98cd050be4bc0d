package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/launch"
	"skerry.dev/skerry/tools/server/monitor"
)

const (
	defaultRegion = "local"
	announceRetry = 10 * time.Second
)

var defaultInternal = ports.Address{Host: "127.0.0.1", Port: join.DefaultPort}

// A server is all of a host's roles in one process.
type server struct {
	dir string
	// These three are left as the directory has them, if they are empty.
	internal, region string
	position         *geo.Point
	pool             *uint32

	monitor   monitor.Config
	gateway   gatewayConfig
	scheduler scheduler.Config
	node      nodeConfig
}

func serveCommand() *cobra.Command {
	var s server
	var position geo.Point
	cmd := &cobra.Command{Use: "serve", Short: "Run all of this host's roles in one process", Args: cobra.NoArgs,
		Long: "Run the roles that `skerry init` or `skerry join` has given DIR. An empty DIR becomes a deployment of its own,\n" +
			"with a gateway, a scheduler and a node, and DIR/env appears once that is ready.\n" +
			"Sandboxes outlive it, and the next start adopts them; `skerry node purge --dir DIR/node` ends them."}
	flags := cmd.Flags()
	flags.StringVar(&s.dir, "dir", hostDir, "`DIR` for all state")
	flags.StringVar(&s.internal, "internal", "", "`HOST:PORT`, the first of six ports for the other members ("+defaultInternal.String()+" at first, then as last set)")
	flags.StringVar(&s.region, "region", "", "the region's `NAME`, which cannot change later (default: "+defaultRegion+")")
	flags.Var((*pointFlag)(&position), "position", "where the region is")
	pool := poolFlag(cmd)
	monitorFlags(flags, &s.monitor)
	gatewayFlags(cmd, &s.gateway)
	schedulerFlags(flags, &s.scheduler)
	nodeFlags(flags, &s.node)
	storeFlag(flags, &s.node)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ifGiven(flags, "position", &s.position, &position)
		if s.pool, err = pool(); err != nil {
			return err
		}
		errs := []error{ids.CheckRegion(cmp.Or(s.region, defaultRegion))}
		if places, _ := join.Host(s.dir).Places(); len(places) == 0 || places[identity.Node] != nil { // run reports the error
			errs = append(errs, s.node.check(), doctor.Preflight(cmd.Context(), assets.Find()))
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
		return s.run(cmd.Context(), cmd.ErrOrStderr())
	}
	return cmd
}

func (s *server) run(ctx context.Context, out io.Writer) (err error) {
	watch, err := openMonitor(s.monitor)
	if err != nil {
		return err
	}
	defer watch.Close()
	lock, err := stored.Lock(s.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := launch.RemoveEnv(s.dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, launch.RemoveEnv(s.dir)) }()
	members, err := s.openMembers(watch)
	if err != nil {
		return err
	}

	// Each role stops after those that drain through it.
	var roles []func(context.Context) error
	if m, ok := members[identity.Gateway]; ok {
		m.configureGateway(&s.gateway.Config, false)
		if err := s.gateway.open(); err != nil {
			return err
		}
		roles = append(roles, func(ctx context.Context) error {
			return m.run(ctx, func(ctx context.Context) error { return gateway.Run(ctx, s.gateway.Config) })
		})
	}
	if m, ok := members[identity.Node]; ok {
		roles = append(roles, func(ctx context.Context) error { return m.runNode(ctx, s.node) })
	}
	if m, ok := members[identity.Scheduler]; ok {
		roles = append(roles, func(ctx context.Context) error { return m.runScheduler(ctx, s.scheduler, m.position(), nil) })
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return runInOrder(ctx, roles, out) })
	if len(members) == len(join.Roles) && join.Host(s.dir).HasAuthority() {
		group.Go(func() error { return s.announce(ctx, members, out) })
	}
	return group.Wait()
}

// runInOrder stops the roles one after another, once ctx ends or one fails. One that has
// been removed from the deployment only says so, unless it is the last.
func runInOrder(ctx context.Context, roles []func(context.Context) error, out io.Writer) error {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	errs, stops := make([]error, len(roles)), make([]func(), len(roles))
	var running sync.WaitGroup
	for i, run := range roles {
		own, stop := context.WithCancel(context.WithoutCancel(ctx))
		done := make(chan struct{})
		stops[i] = func() { stop(); <-done }
		running.Go(func() {
			defer close(done)
			errs[i] = run(own)
			if errors.Is(errs[i], join.ErrRemoved) {
				complain(out, errs[i])
				errs[i] = nil
			} else {
				fail()
			}
		})
	}
	allRemoved := make(chan struct{})
	go func() { running.Wait(); close(allRemoved) }()
	select {
	case <-ctx.Done():
	case <-allRemoved:
	}
	if ctx.Err() == nil {
		return join.ErrRemoved
	}
	for _, stop := range stops {
		stop()
	}
	return errors.Join(errs...)
}

// openMembers founds a deployment in a directory that has joined none.
func (s *server) openMembers(watch *monitor.Monitor) (map[identity.Role]member, error) {
	host := join.Host(s.dir)
	var internal *ports.Address
	if s.internal != "" {
		address, err := ports.Parse(s.internal)
		if err != nil {
			return nil, fmt.Errorf("--internal: %w", err)
		}
		internal = &address
	}
	places, err := host.Places()
	if err != nil {
		return nil, err
	}
	if len(places) == 0 || places[identity.Scheduler] == nil && host.HasAuthority() {
		region := cmp.Or(s.region, defaultRegion)
		if old, err := identity.Load(identity.Dir(host.Dir(identity.Scheduler)), identity.Scheduler); err == nil {
			region = cmp.Or(s.region, old.Region)
		}
		_, err = host.Found(join.Founding{Region: region, Address: defaultInternal, Roles: join.Roles})
	}
	if err != nil {
		return nil, err
	}
	for _, role := range []identity.Role{identity.Scheduler, identity.Node} {
		if old, err := identity.Load(identity.Dir(host.Dir(role)), role); err == nil && s.region != "" && old.Region != s.region {
			return nil, fmt.Errorf("%s holds region %s; use --region %[2]s, or another --dir", s.dir, old.Region)
		}
	}
	if err := host.Move(internal, s.position); err != nil {
		return nil, err
	}
	members := map[identity.Role]member{}
	if places, err = host.Places(); err != nil {
		return nil, err
	}
	for role := range places {
		if members[role], err = openMember(host.Dir(role), role, watch); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// announce writes the env file once this host is ready. If it is all that there is, it stops the server otherwise.
func (s *server) announce(ctx context.Context, members map[identity.Role]member, out io.Writer) error {
	authority, err := identity.OpenAuthority(join.Host(s.dir).AuthorityDir())
	if err != nil {
		return err
	}
	deployment := launch.Deployment{
		Dir: s.dir, Gateway: s.gateway.Listener.Addr(), Secure: s.gateway.secure(),
		Regions: 1, Nodes: 1, Only: members[identity.Node].creds.Name, Pool: s.pool,
	}
	if deployment.AdminKey, err = authority.AdminKey(); err != nil {
		return err
	}
	for {
		err := deployment.Finish(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			fmt.Fprintf(out, "Ready at %s. To point an SDK at it:\n  . %s\n", deployment.URL(), launch.EnvFile(s.dir))
			return nil
		case len(members[identity.Scheduler].place.Seeds) <= 1:
			return err
		}
		complain(out, err)
		select {
		case <-ctx.Done():
		case <-time.After(announceRetry):
		}
	}
}
