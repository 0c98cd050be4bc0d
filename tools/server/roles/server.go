package roles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/ops/doctor"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/hosts"
	"skerry.dev/skerry/tools/server/launch"
	"skerry.dev/skerry/tools/server/monitor"
	"skerry.dev/skerry/tools/server/rootless"
)

// announceRetry is the pause after a wait for the deployment has failed.
const announceRetry = 10 * time.Second

// A Server is all of a host's roles in one process.
type Server struct {
	Dir string
	// These four are left as the directory has them, if they are empty.
	Internal string
	Region   string
	Position *geo.Point
	Pool     *uint32

	Monitor   monitor.Config
	Gateway   Gateway
	Scheduler scheduler.Config
	Node      Node
}

// Check finds what is wrong with the region's name and, if the host is to run a node, with that.
func (s *Server) Check(ctx context.Context) error {
	errs := []error{ids.CheckRegion(cmp.Or(s.Region, hosts.DefaultRegion))}
	if s.HasNode() {
		errs = append(errs, s.Node.Check(), doctor.Preflight(ctx, assets.Find()),
			rootless.CheckAddress(ctx, s.NodeDir(), "listen", s.Gateway.address()),
			rootless.CheckAddress(ctx, s.NodeDir(), "internal", cmp.Or(s.Internal, hosts.DefaultAddress.String())))
	}
	return errors.Join(errs...)
}

// HasNode reports whether the host is to run one.
func (s *Server) HasNode() bool {
	places, _ := join.Host(s.Dir).Places() // Run reports the error
	return len(places) == 0 || places[identity.Node] != nil
}

// NodeDir is that node's directory.
func (s *Server) NodeDir() string { return join.Host(s.Dir).Dir(identity.Node) }

// Run serves until ctx ends or a role fails. It tells out once the host is ready.
func (s *Server) Run(ctx context.Context, out io.Writer) (err error) {
	watch, err := OpenMonitor(s.Monitor)
	if err != nil {
		return err
	}
	defer watch.Close()
	lock, err := stored.Lock(s.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := launch.RemoveEnv(s.Dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, launch.RemoveEnv(s.Dir)) }()
	members, err := s.openMembers(watch)
	if err != nil {
		return err
	}

	// Each role stops after those that drain through it.
	var roles []func(context.Context) error
	if m, ok := members[identity.Gateway]; ok {
		if err := m.openGateway(&s.Gateway, nil); err != nil {
			return err
		}
		roles = append(roles, func(ctx context.Context) error { return m.serveGateway(ctx, &s.Gateway) })
	}
	if m, ok := members[identity.Node]; ok {
		rootless.Warn(out, s.NodeDir())
		roles = append(roles, func(ctx context.Context) error { return m.RunNode(ctx, s.Node) })
	}
	if m, ok := members[identity.Scheduler]; ok {
		roles = append(roles, func(ctx context.Context) error { return m.RunScheduler(ctx, s.Scheduler, nil, nil) })
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return runInOrder(ctx, roles, out) })
	if len(members) == len(join.Roles) && join.Host(s.Dir).HasAuthority() {
		group.Go(func() error { return s.announce(ctx, members, out) })
	}
	return group.Wait()
}

// runInOrder stops the roles one after another, once ctx ends or one fails. One that has
// been removed from the deployment only says so, unless it is the last.
func runInOrder(ctx context.Context, roles []func(context.Context) error, out io.Writer) error {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	errs := make([]error, len(roles))
	stops := make([]func(), len(roles))
	var running sync.WaitGroup
	for i, run := range roles {
		own, stop := context.WithCancel(context.WithoutCancel(ctx))
		done := make(chan struct{})
		stops[i] = func() {
			stop()
			<-done
		}
		running.Go(func() {
			defer close(done)
			errs[i] = run(own)
			if errors.Is(errs[i], join.ErrRemoved) {
				output.Complain(out, errs[i])
				errs[i] = nil
			} else {
				fail()
			}
		})
	}
	allRemoved := make(chan struct{})
	go func() {
		running.Wait()
		close(allRemoved)
	}()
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

// prepareHost founds a deployment in a directory that has joined none, and records a new address or position.
func (s *Server) prepareHost(host join.Host) error {
	var internal *ports.Address
	if s.Internal != "" {
		address, err := ports.Parse(s.Internal)
		if err != nil {
			return fmt.Errorf("--internal: %w", err)
		}
		internal = &address
	}
	isMember, err := hosts.IsInDeployment(host)
	if err != nil {
		return err
	}
	if !isMember {
		region := cmp.Or(s.Region, hosts.DefaultRegion)
		if old, err := identity.Load(identity.Dir(host.Dir(identity.Scheduler)), identity.Scheduler); err == nil {
			region = cmp.Or(s.Region, old.Region)
		}
		if _, err := host.Found(join.Founding{Region: region, Address: hosts.DefaultAddress, Roles: join.Roles}); err != nil {
			return err
		}
	}
	if err := hosts.CheckRegion(host, s.Region); err != nil {
		return err
	}
	return host.Move(internal, s.Position)
}

func (s *Server) openMembers(watch *monitor.Monitor) (map[identity.Role]Member, error) {
	host := join.Host(s.Dir)
	if err := s.prepareHost(host); err != nil {
		return nil, err
	}
	places, err := host.Places()
	if err != nil {
		return nil, err
	}
	members := map[identity.Role]Member{}
	for role := range places {
		if members[role], err = OpenMember(host.Dir(role), role, watch); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// announce writes the env file once this host is ready. A failure stops a server that is a
// whole deployment. One with other hosts keeps trying, since they may be what it waits for.
func (s *Server) announce(ctx context.Context, members map[identity.Role]Member, out io.Writer) error {
	adminKey, err := hosts.AdminKey(join.Host(s.Dir))
	if err != nil {
		return err
	}
	deployment := launch.Deployment{
		Dir:      s.Dir,
		Gateway:  s.Gateway.Listener.Addr(),
		TLS:      s.Gateway.tlsAccess(),
		AdminKey: adminKey,
		Regions:  1,
		Nodes:    1,
		Only:     members[identity.Node].creds.Name,
		Pool:     s.Pool,
	}
	for {
		err := deployment.Finish(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			fmt.Fprintf(out, "Ready at %s. To point an SDK at it:\n  . %s\n", deployment.URL(), launch.EnvFile(s.Dir))
			return nil
		case len(members[identity.Scheduler].place.Seeds) <= 1:
			return err
		}
		output.Complain(out, err)
		select {
		case <-ctx.Done():
		case <-time.After(announceRetry):
		}
	}
}
