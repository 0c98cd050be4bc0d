// Package gateway is the public endpoint. It authenticates clients, chooses a
// region for each new sandbox, and streams calls to the nodes that run them.
// It keeps no state of its own, so any number can run side by side.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/regions"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/directory"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/quietio"
)

// drainTimeout is how long a stopping gateway lets requests finish.
const drainTimeout = 2 * time.Second

// Config describes one gateway.
type Config struct {
	Credentials *identity.Credentials
	// Dir holds the cached directory.
	Dir string
	// Listener is closed when Run returns.
	Listener   net.Listener
	Federation []*directorypb.Member
	// Position stands in for clients that cannot be located.
	Position geo.Point
	// GeoIP is the path of a City database, or empty.
	GeoIP string
	// TrustedProxies are the peers whose forwarding headers are believed.
	TrustedProxies []netip.Prefix
	Logger         *slog.Logger
}

type gateway struct {
	cfg       Config
	directory *directory.Cache
	regions   *regions.Set
	locator   *locator
	routes    *routes
	creates   chan struct{} // a token for each create in flight
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) (err error) {
	defer cfg.Listener.Close()
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return err
	}
	g := &gateway{cfg: cfg, routes: newRoutes(cfg.Credentials), creates: make(chan struct{}, maxCreates)}
	defer g.routes.close()
	if g.locator, err = newLocator(cfg); err != nil {
		return err
	}
	if g.directory, err = directory.Open(filepath.Join(cfg.Dir, "directory"), cfg.Federation, cfg.Credentials, cfg.Logger); err != nil {
		return err
	}
	g.regions = regions.NewSet(g.directory.Current, cfg.Credentials, cfg.Logger)

	// These outlast ctx, since requests need them while they drain.
	var tasks sync.WaitGroup
	defer tasks.Wait()
	background, cancel := context.WithCancel(context.Background())
	defer cancel()
	tasks.Go(func() { g.directory.Run(background) })
	tasks.Go(func() { g.regions.Run(background) })
	if g.locator.database != nil {
		tasks.Go(func() { g.locator.database.Watch(background, cfg.Logger) })
	}
	<-g.regions.Probed()

	server := &http.Server{
		Handler:           g.handler(),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       10 * time.Minute, // longer than the SDKs keep a connection
		MaxHeaderBytes:    64 << 10,
	}
	cfg.Logger.Info("gateway is listening", "address", cfg.Listener.Addr().String())
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(quietio.Listener(cfg.Listener)) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	drain, cancelDrain := context.WithTimeout(background, drainTimeout)
	defer cancelDrain()
	if server.Shutdown(drain) != nil {
		server.Close()
	}
	return err
}

func (g *gateway) handler() http.Handler {
	e := echo.New()
	e.HTTPErrorHandler = g.writeError
	e.GET("/healthz", g.healthz)

	for _, generation := range []string{"", "/v2"} {
		e.POST(generation+"/sandboxes", g.create, g.requireKey)
		e.GET(generation+"/sandboxes", g.list, g.requireKey)
		e.POST(generation+"/sandboxes/:id/connect", g.connect, g.requireKey)
	}
	e.GET("/sandboxes/:id", g.get, g.requireKey)
	e.DELETE("/sandboxes/:id", g.kill, g.requireKey)
	e.POST("/sandboxes/:id/timeout", g.setTimeout, g.requireKey)
	e.POST("/sandboxes/:id/pause", g.pause, g.requireKey)
	e.POST("/sandboxes/:id/resume", g.resume, g.requireKey)
	e.PUT("/sandboxes/:id/paused-retention", g.setRetention, g.requireKey)
	e.POST("/sandboxes/:id/fork", g.fork, g.requireKey)
	e.POST("/sandboxes/:id/rollback", g.rollback, g.requireKey)
	e.GET("/sandboxes/:id/diff", g.diff, g.requireKey)
	e.POST("/sandboxes/:id/snapshots", g.createSnapshot, g.requireKey)
	e.GET("/snapshots", g.listSnapshots, g.requireKey)
	e.DELETE("/templates/:id", g.deleteSnapshot, g.requireKey)
	e.GET("/regions", g.listRegions, g.requireKey)
	// To these, an SDK would take 404 to mean that the sandbox is gone.
	for _, route := range []string{"network", "metrics", "logs", "checkpoint", "migrate"} {
		e.Any("/sandboxes/:id/"+route, func(echo.Context) error { return unsupported("the " + route + " route") }, g.requireKey)
	}

	e.GET("/admin/status", g.status, g.requireAdmin)
	e.GET("/admin/keys", g.listKeys, g.requireAdmin)
	e.POST("/admin/keys", g.createKey, g.requireAdmin)
	e.DELETE("/admin/keys/:id", g.revokeKey, g.requireAdmin)
	e.GET("/admin/tenants", g.listTenants, g.requireAdmin)
	e.PUT("/admin/tenants/:id", g.putTenant, g.requireAdmin)
	e.GET("/admin/templates", g.listTemplates, g.requireAdmin)
	e.GET("/admin/templates/:id", g.getTemplate, g.requireAdmin)
	e.PUT("/admin/templates/:id", g.putTemplate, g.requireAdmin)

	// Calls into sandboxes bypass echo, so that nothing wraps or buffers them.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if target, ok := targetOf(r); ok {
			g.proxy(w, r, target)
		} else {
			e.ServeHTTP(w, r)
		}
	})
}

var errNoDirectory = api.Errorf(http.StatusServiceUnavailable,
	"this gateway has not reached the federation yet; check that its schedulers are running")

func (g *gateway) healthz(c echo.Context) error {
	if g.directory.Current().Version == 0 {
		return errNoDirectory
	}
	return c.String(http.StatusOK, "ok\n")
}

func unsupported(what string) *api.Error {
	return api.Errorf(http.StatusNotImplemented, "this release of Skerry does not support %s", what)
}

// writeError shows an *api.Error to the user, and logs anything else.
func (g *gateway) writeError(err error, c echo.Context) {
	var visible *api.Error
	var routing *echo.HTTPError
	r := c.Request()
	switch {
	case c.Response().Committed:
		return
	case errors.As(err, &visible):
	case errors.As(err, &routing):
		visible = api.Errorf(routing.Code, "there is no route %s %.100q", r.Method, r.URL.Path)
	case r.Context().Err() != nil:
		panic(http.ErrAbortHandler) // the client has left
	default:
		g.cfg.Logger.Error("request failed", "method", r.Method, "route", c.Path(), "error", err)
		visible = api.Errorf(http.StatusInternalServerError, "internal error; the gateway's log has the cause")
	}
	visible.Write(c.Response())
}
