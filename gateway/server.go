package gateway

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"skerry.dev/skerry/gateway/audit"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/regionclient"
)

// A Server is all of a gateway but its listener: the handler, and the tasks behind that.
type Server struct {
	http.Handler
	gateway     *gateway
	tasks       sync.WaitGroup
	stopTasks   context.CancelFunc
	stopConsole func()
}

// Start returns once the regions have had a chance to answer. The end of ctx only begins a
// drain: the server goes on until Close. It does not use cfg.Listener, so it needs a PublicURL.
func Start(ctx context.Context, cfg Config, connect identity.Connector) (_ *Server, err error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	g := newGateway(cfg, connect)
	g.draining = ctx.Done()
	if g.locator, err = newLocator(cfg); err != nil {
		return nil, err
	}
	cache := filepath.Join(cfg.Dir, "directory")
	if g.directory, err = directory.Open(cache, cfg.Federation, cfg.Credentials, connect, cfg.Logger); err != nil {
		return nil, err
	}
	if g.audit, err = audit.Open(filepath.Join(cfg.Dir, "audit")); err != nil {
		return nil, err
	}
	g.regions = regionclient.NewSet(g.directory.Current, connect, cfg.Logger)

	// These outlast ctx, since requests need them while they drain.
	background, stopTasks := context.WithCancel(context.Background())
	s := &Server{gateway: g, stopTasks: stopTasks}
	s.tasks.Go(func() { g.directory.Run(background) })
	s.tasks.Go(func() { g.regions.Run(background) })
	if g.locator.database != nil {
		s.tasks.Go(func() { g.locator.database.Watch(background, cfg.Logger) })
	}
	<-g.regions.Probed()

	g.measures = g.instrument(cfg.Telemetry)
	s.Handler = g.measures.observe(g.handler(), g.locator.clientIP)
	g.self = startSelfLink(s.Handler)
	s.stopConsole = g.startConsole(ctx)
	cfg.Link.join(g.self)
	if cfg.Certificates != nil {
		s.tasks.Go(func() { cfg.Certificates.Run(background) })
	}
	return s, nil
}

// Close stops the tasks. Call it once the last request has been answered.
func (s *Server) Close() {
	s.stopConsole()
	s.gateway.self.stop()
	s.stopTasks()
	s.tasks.Wait()
	s.gateway.audit.Close()
	s.gateway.tunnels.CloseIdleConnections()
	s.gateway.routes.close()
}
