package gateway

import (
	"log/slog"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/console"
	"skerry.dev/skerry/gateway/handlers/admin"
	"skerry.dev/skerry/gateway/handlers/backups"
	"skerry.dev/skerry/gateway/handlers/drills"
	"skerry.dev/skerry/gateway/handlers/events"
	"skerry.dev/skerry/gateway/handlers/history"
	"skerry.dev/skerry/gateway/handlers/members"
	"skerry.dev/skerry/gateway/handlers/piston"
	"skerry.dev/skerry/gateway/handlers/sandboxes"
	"skerry.dev/skerry/gateway/handlers/secrets"
	"skerry.dev/skerry/gateway/handlers/snapshots"
	"skerry.dev/skerry/gateway/handlers/templates"
	"skerry.dev/skerry/gateway/handlers/volumes"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/netpolicy"
	"skerry.dev/skerry/proto/openapi"
)

// A controlPlane is every route that is not a call into a sandbox. Its zero value can list
// them, and cannot serve them.
type controlPlane struct {
	logger *slog.Logger
	guard  *auth.Guard

	// These take no key.
	probes probes
	issuer auth.Issuer

	// These are for tenants.
	sandboxes sandboxes.Handlers
	history   history.Handlers
	snapshots snapshots.Handlers
	templates *templates.Handlers
	volumes   *volumes.Handlers
	secrets   secrets.Handlers
	events    events.Handlers
	mcp       mcpRoutes
	piston    *piston.Handlers

	// These are for the operator.
	admin   admin.Handlers
	members members.Handlers
	backups backups.Handlers
	drills  drills.Handlers

	console console.Handlers
}

// newControlPlane gives each group of handlers what it needs. draining is closed when the drain begins.
func (s *Server) newControlPlane(tokens auth.Tokens, draining <-chan struct{}) *controlPlane {
	cfg := s.cfg
	current := s.directory.Current
	names := &catalog.Catalog{Directory: s.directory.Revision, Router: s.router}
	network := &netpolicy.Reader{Keys: &cfg.Credentials.Keys, Directory: current, Issuer: cfg.PublicURL}
	builds := &templates.Handlers{
		Router:       s.router,
		Directory:    s.directory,
		Catalog:      names,
		Nodes:        s.nodes,
		Locator:      s.locator,
		Tokens:       tokens,
		UploadOrigin: cfg.givenURL(),
	}
	return &controlPlane{
		logger: cfg.Logger,
		guard:  s.guard,
		probes: probes{router: s.router, directory: current, certificates: cfg.Certificates, draining: draining},
		issuer: auth.Issuer{URL: cfg.PublicURL, VerifyingKeys: cfg.Credentials.Keys.VerifyingKeys},
		sandboxes: sandboxes.Handlers{
			Router:    s.router,
			Directory: current,
			Catalog:   names,
			Names:     s.names,
			Images:    templates.NewImages(builds),
			Network:   network,
			Locator:   s.locator,
			Hosts:     s.hosts,
			Tokens:    tokens,
			Guests:    s.proxy,
			Metrics:   sandboxes.NewMetrics(cfg.Telemetry, s.router),
			DigestKey: cfg.Credentials.TokenKey,
		},
		history:   history.Handlers{Router: s.router, Names: s.names, Nodes: s.nodes},
		snapshots: snapshots.Handlers{Router: s.router, Names: s.names, Catalog: names},
		templates: builds,
		volumes: volumes.New(volumes.Config{
			Router:    s.router,
			Directory: current,
			Catalog:   names,
			Nodes:     s.nodes,
			Locator:   s.locator,
			Hosts:     s.hosts,
			Tokens:    tokens,
			NewID:     cfg.Credentials.Keys.NewID,
		}),
		secrets: secrets.Handlers{Router: s.router, Directory: s.directory, Seal: network.Seal},
		events:  events.Handlers{Router: s.router, Directory: s.directory, Seal: network.Seal},
		mcp:     mcpRoutes{handler: cfg.MCP, self: s.self, inFlight: map[string]int{}},
		piston:  piston.New(s.proxy, s.self.as),
		admin:   admin.Handlers{Router: s.router, Directory: s.directory, Locator: s.locator, Audit: s.audit},
		members: members.Handlers{
			Router:      s.router,
			Directory:   s.directory,
			Credentials: cfg.Credentials,
			Connect:     s.connect,
		},
		backups: backups.Handlers{Credentials: cfg.Credentials, Directory: current, Voters: cfg.Federation},
		drills: drills.Handlers{
			Router:    s.router,
			Directory: s.directory,
			Name:      cfg.Credentials.Name,
			DevDir:    cfg.DevDir,
			Logger:    cfg.Logger,
		},
		console: console.Handlers{
			Router:    s.router,
			Directory: s.directory,
			Tokens:    tokens,
			Audit:     s.audit,
			ClientIP:  s.locator.ClientIP,
			Self:      s.self.as,
			Logger:    cfg.Logger,
		},
	}
}

func (p *controlPlane) echo() *echo.Echo {
	e := echo.New()
	e.HTTPErrorHandler = httpx.ErrorHandler(p.logger)
	e.Use(nameRoute, httpx.EnforceContract)
	e.GET(openapi.Path, func(c echo.Context) error { return c.JSONBlob(http.StatusOK, openapi.Document()) })
	p.probes.register(e)
	p.issuer.Register(e)

	p.sandboxes.Register(e, p.guard)
	p.history.Register(e, p.guard)
	p.snapshots.Register(e, p.guard)
	p.templates.Register(e, p.guard)
	p.volumes.Register(e, p.guard)
	p.secrets.Register(e, p.guard)
	p.events.Register(e, p.guard)
	p.mcp.register(e, p.guard)
	p.piston.Register(e, p.guard)

	p.admin.Register(e, p.guard)
	p.members.Register(e, p.guard)
	p.backups.Register(e, p.guard)
	p.drills.Register(e, p.guard)

	p.console.Register(e, p.guard, &p.history, &p.sandboxes)
	return e
}

// Routes lists those of the control plane, as "METHOD PATH".
func Routes() (routes []string) {
	for _, route := range new(controlPlane).echo().Routes() {
		routes = append(routes, route.Method+" "+route.Path)
	}
	return routes
}
