// Package gateway is the public endpoint. It authenticates clients, chooses a
// region for each new sandbox, and streams calls to the nodes that run them.
// It keeps no state but its audit log, so any number can run side by side.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"skerry.dev/skerry/gateway/audit"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/directory"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/quietio"
	"skerry.dev/skerry/region/regions"
)

// drainTimeout is how long a stopping gateway lets requests finish.
const drainTimeout = 2 * time.Second

// Config describes one gateway.
type Config struct {
	Credentials *identity.Credentials
	// Dir holds the cached directory, and the audit log.
	Dir string
	// Listener is closed when Run returns.
	Listener   net.Listener
	Federation []*directorypb.Member
	// PublicURL is where others reach the deployment, with no slash at its end. It is
	// the issuer of identity tokens. If empty, it is the listener's address.
	PublicURL string
	// Position stands in for clients that cannot be located.
	Position geo.Point
	// GeoIP is the path of a City database, or empty.
	GeoIP string
	// TrustedProxies are the peers whose forwarding headers are believed.
	TrustedProxies []netip.Prefix
	// DevDir, if not empty, is that of the `skerry dev` which drills can ask for real faults.
	DevDir string
	// MCP, if not nil, serves /mcp.
	MCP    MCPHandler
	Logger *slog.Logger
}

type gateway struct {
	cfg       Config
	directory *directory.Cache
	regions   *regions.Set
	locator   *locator
	routes    *routes
	creates   chan struct{} // a token for each create in flight
	tunnels   *http.Transport
	self      *selfLink
	searcher  searcher
	rates     rates
	audit     *audit.Log
	fault     fault.Switch
	refusals  *rate.Limiter // of those that are audited
}

func newGateway(cfg Config) *gateway {
	g := &gateway{
		cfg: cfg, routes: newRoutes(cfg.Credentials), creates: make(chan struct{}, maxCreates),
		searcher: searcher{waiting: make(chan struct{}, maxSearches)}, rates: rates{buckets: map[string]*rate.Limiter{}},
		refusals: rate.NewLimiter(refusalsPerSecond, 10*refusalsPerSecond),
	}
	g.tunnels = g.newTunnels()
	return g
}

// LocalURL is where a client on this host reaches a gateway that listens at an address.
func LocalURL(address net.Addr) string {
	host, port, _ := net.SplitHostPort(address.String())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) (err error) {
	defer cfg.Listener.Close()
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return err
	}
	cfg.PublicURL = cmp.Or(cfg.PublicURL, LocalURL(cfg.Listener.Addr()))
	g := newGateway(cfg)
	defer g.routes.close()
	defer g.tunnels.CloseIdleConnections()
	if g.audit, err = audit.Open(filepath.Join(cfg.Dir, "audit")); err != nil {
		return err
	}
	defer g.audit.Close()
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

	handler := g.handler()
	g.self = startSelfLink(handler)
	defer g.self.stop()
	server := &http.Server{
		Handler:           handler,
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
