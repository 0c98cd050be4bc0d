package scheduler

import (
	"context"
	"errors"
	"net"

	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/keys"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/transport/bus"
	"skerry.dev/skerry/region/transport/portmux"
)

// Run serves until ctx ends. Stopping a scheduler ends no sandbox.
func Run(ctx context.Context, cfg Config) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	// It starts again, as a newcomer, whenever one of its Raft groups turns out to have been
	// restored or recovered without it.
	for {
		life, end := context.WithCancelCause(ctx)
		err := run(life, cfg, end)
		end(nil)
		if err != nil || ctx.Err() != nil || !errors.Is(context.Cause(life), raftlog.ErrSuperseded) {
			return err
		}
	}
}

// run gives a Server what a real process has: a port, NATS, gossip, and the keys and join services.
func run(ctx context.Context, cfg Config, superseded func(error)) error {
	creds := cfg.Credentials
	start, err := startOf(cfg)
	if err != nil {
		return err
	}
	port, err := net.Listen("tcp", start.address.String())
	if err != nil {
		return err
	}
	defer port.Close()
	mux := portmux.New(port)
	commands, err := bus.Listen(start.address.Bus(), creds, cfg.Logger)
	if err != nil {
		return err
	}
	defer commands.Close()

	s, err := New(cfg, Deps{
		Nodes:   commands,
		Connect: creds.Connect,
		Clock:   lease.Now,
		Raft: func(_ Group, voter *raftlog.Config) {
			voter.Mux = mux
			voter.Superseded = superseded
		},
	})
	if err != nil {
		return err
	}
	defer s.Close()
	member, err := gossip.Listen(gossip.Config{
		Credentials: creds,
		Address:     start.address.Gossip(),
		Seeds:       s.roster.gossipSeeds(),
		OnReport:    s.Observe,
		Logger:      cfg.Logger,
	})
	if err != nil {
		return err
	}
	defer member.Close()

	s.tasks = append(s.tasks, mux.Serve, member.Run, func(ctx context.Context) { s.membership.follow(ctx, member) })
	s.listenForCalls(mux)
	s.tasks = append(s.tasks, keys.Listen(mux, creds, s.directory, s.record.Get).Run)
	if s.voter != nil {
		s.tasks = append(s.tasks, func(ctx context.Context) { s.voter.KeepSealed(ctx, creds) })
	}
	if cfg.Place != nil {
		s.tasks = append(s.tasks, join.Listen(mux, start.address.String(), creds, s.voter, s.directory.Current).Run)
	}
	cfg.Logger.Info("scheduler is listening", "address", start.address.String())
	return s.Run(ctx)
}

func (s *Server) listenForCalls(mux *portmux.Mux) {
	creds := s.cfg.Credentials
	callers := creds.TLS(identity.ID{Role: identity.Gateway}, identity.ID{Role: identity.Scheduler})
	calls := mux.Listen(portmux.HTTP, callers)
	s.tasks = append(s.tasks, func(ctx context.Context) {
		server := creds.Server(s.handler)
		defer server.Close()
		stopWatching := context.AfterFunc(ctx, func() { server.Close() })
		defer stopWatching()
		s.fail(server.Serve(calls))
	})
}
