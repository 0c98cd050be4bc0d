package gateway

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"skerry.dev/skerry/gateway/audit"
	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/clientinfo"
	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/names"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/proxy"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/region/telemetry"
)

// A Server is all of a gateway but its listener: the handler, and the tasks behind that.
type Server struct {
	http.Handler

	cfg       Config
	connect   identity.Connector
	hosts     hostnames.Hosts
	locator   *clientinfo.Locator
	directory *directory.Cache
	audit     *audit.Log
	router    *router.Router
	names     *names.Registry
	nodes     *nodeclient.Pool
	guard     *auth.Guard
	proxy     *proxy.Proxy
	self      *selfLink

	console *taskGroup // ends with the drain
	tasks   *taskGroup // outlast the drain, since its requests need them
}

// Start returns once the regions have had a chance to answer. The end of ctx only begins a
// drain: the server goes on until Close. It does not use cfg.Listener, so it needs a PublicURL.
func Start(ctx context.Context, cfg Config, connect identity.Connector) (*Server, error) {
	s := &Server{cfg: cfg, connect: connect}
	if err := s.openFiles(); err != nil {
		return nil, err
	}
	regions := regionclient.NewSet(s.directory.Current, connect, cfg.Logger)
	s.tasks = newTaskGroup(context.Background())
	s.tasks.start(s.directory.Run)
	s.tasks.start(regions.Run)
	if database := s.locator.Database; database != nil {
		s.tasks.start(func(ctx context.Context) { database.Watch(ctx, cfg.Logger) })
	}
	<-regions.Probed()

	tokens := auth.Tokens{Keys: &cfg.Credentials.Keys}
	s.hosts = hostnames.New(hostnames.Config{
		PublicURL:     cfg.PublicURL,
		Domain:        cfg.Domain,
		SandboxDomain: cfg.SandboxDomain,
	})
	s.router = router.New(regions, s.directory, cfg.Credentials.Keys.NewID)
	s.names = &names.Registry{Router: s.router, Federation: s.directory}
	s.nodes = nodeclient.NewPool(connect)
	s.self = newSelfLink()
	s.guard = auth.NewGuard(auth.Config{
		Directory:  s.directory.Current,
		IsAdminKey: cfg.Credentials.IsAdminKey,
		Tokens:     tokens,
		Audit:      s.audit,
		ClientIP:   s.locator.ClientIP,
		Logger:     cfg.Logger,
		Prepare:    s.resolveName,
	})
	s.proxy = proxy.New(proxy.Config{
		Router:    s.router,
		Nodes:     s.nodes,
		Directory: s.directory.Current,
		Tokens:    tokens,
		IsKey:     s.guard.IsKey,
		ClientIP:  s.locator.ClientIP,
		PublicTLS: strings.HasPrefix(cfg.PublicURL, "https:"),
	})
	control := s.newControlPlane(tokens, ctx.Done())
	cfg.Telemetry.OnScrape(s.measure)
	s.Handler = observe(s.dispatch(control.echo()), telemetry.NewRequests(cfg.Telemetry, cfg.Logger), s.locator.ClientIP)

	s.self.serve(s.Handler)
	s.console = newTaskGroup(ctx)
	s.console.start(control.console.Run)
	cfg.Link.join(s.self)
	if cfg.Certificates != nil {
		s.tasks.start(cfg.Certificates.Run)
	}
	return s, nil
}

// openFiles leaves nothing open after an error.
func (s *Server) openFiles() (err error) {
	cfg := s.cfg
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return err
	}
	s.locator = &clientinfo.Locator{Fallback: cfg.Position, Proxies: cfg.TrustedProxies}
	if cfg.GeoIP != "" {
		s.locator.Database, err = geo.OpenDatabase(cfg.GeoIP)
		if err != nil {
			return err
		}
	}
	cache := filepath.Join(cfg.Dir, "directory")
	s.directory, err = directory.Open(cache, cfg.Federation, cfg.Credentials, s.connect, cfg.Logger)
	if err != nil {
		return err
	}
	s.audit, err = audit.Open(filepath.Join(cfg.Dir, "audit"))
	return err
}

// dispatch sends a request to the data plane or the control plane. Calls into sandboxes bypass
// echo, so that nothing buffers them.
func (s *Server) dispatch(control http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusal := s.hosts.Check(r); refusal != nil {
			refusal.Write(w)
			return
		}
		target, isForSandbox := hostnames.TargetOf(r)
		if !isForSandbox {
			control.ServeHTTP(w, r)
			return
		}
		nameTarget(r, target)
		s.proxy.Serve(w, r, target)
	})
}

// Close stops the tasks. Call it once the last request has been answered.
func (s *Server) Close() {
	s.console.stop() // first, since a terminal hangs up through all the rest
	s.self.stop()
	s.router.Close()
	s.tasks.stop()
	s.audit.Close()
	s.proxy.Close()
	s.nodes.Close()
}

// A taskGroup runs tasks until its parent context ends, or it is stopped.
type taskGroup struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newTaskGroup(parent context.Context) *taskGroup {
	ctx, cancel := context.WithCancel(parent)
	return &taskGroup{ctx: ctx, cancel: cancel}
}

func (t *taskGroup) start(task func(context.Context)) { t.running.Go(func() { task(t.ctx) }) }

// stop returns once the tasks have.
func (t *taskGroup) stop() {
	t.cancel()
	t.running.Wait()
}
