// Package gateway is the public endpoint. It authenticates clients, chooses a region for each
// new sandbox, and streams calls to the nodes that run them. It keeps no state but its audit
// log, so any number can run side by side.
//
// This package only wires the others together. A request comes through front, and then goes
// one of two ways:
//
//   - A call into a sandbox goes to proxy, and from there straight to a node.
//   - Any other passes auth, and reaches one of the packages in handlers, or console.
//
// Both ways find their region with router, which has all that happens in a failover.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"skerry.dev/skerry/gateway/certs"
	"skerry.dev/skerry/gateway/front"
	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/proxy"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
)

// Config describes one gateway.
type Config struct {
	Credentials *identity.Credentials
	// Dir has the cached directory, and the audit log.
	Dir string
	// Listener is closed when Run returns.
	Listener   net.Listener
	Federation []*directorypb.Member
	// PublicURL is where others reach the deployment, with no slash at its end. It is
	// the issuer of identity tokens. If empty, it is the listener's address.
	PublicURL string
	// Domain, if not empty, has a wildcard name that leads to the gateways. It may end in a port.
	Domain string
	// SandboxDomain, if not empty, is the only one under which sandboxes' own ports have
	// names, and has nothing else. It is in lower case, and may end in a port.
	SandboxDomain string
	// Certificates, if not nil, turn on TLS and HTTP/2.
	Certificates certs.Source
	Limits       front.Limits
	Drain        front.Drain
	// KeepAlive is how often a call that has no answer yet gets an interim one. Zero means never.
	KeepAlive time.Duration
	// Balancers are the peers that speak the PROXY protocol.
	Balancers []netip.Prefix
	// Link, if not nil, leads to this gateway once it serves.
	Link *Link
	// Position stands in for clients that cannot be located.
	Position geo.Point
	// GeoIP is the path of a City database, or empty.
	GeoIP string
	// TrustedProxies are the peers whose forwarding headers are believed.
	TrustedProxies []netip.Prefix
	// DevDir, if not empty, is that of the `skerry dev` which drills can ask for real faults.
	DevDir string
	// MCP, if not nil, serves /mcp.
	MCP       MCPHandler
	Logger    *slog.Logger
	Telemetry telemetry.Outputs
}

// LocalURL is where a client on this host reaches a gateway that listens at an address.
func LocalURL(address net.Addr) string {
	host, port, _ := net.SplitHostPort(address.String())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}

// OwnURL is the PublicURL of a gateway that has been given none.
func (cfg *Config) OwnURL() string {
	if cfg.Certificates != nil {
		return "https" + strings.TrimPrefix(LocalURL(cfg.Listener.Addr()), "http")
	}
	return LocalURL(cfg.Listener.Addr())
}

// givenURL returns the PublicURL, or "" if that is only the listener's address.
func (cfg *Config) givenURL() string {
	if cfg.Listener != nil && cfg.PublicURL == cfg.OwnURL() {
		return ""
	}
	return cfg.PublicURL
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	defer cfg.Listener.Close()
	cfg.PublicURL = cmp.Or(cfg.PublicURL, cfg.OwnURL())
	server, err := Start(ctx, cfg, cfg.Credentials.Connect)
	if err != nil {
		return err
	}
	defer server.Close()
	serving := front.Config{
		Handler: keepAlive(server, cfg.KeepAlive), Limits: cfg.Limits, Drain: cfg.Drain,
		Proxies: cfg.TrustedProxies, Balancers: cfg.Balancers,
		IsDialogue: proxy.IsDialogue, Logger: cfg.Logger,
	}
	if cfg.Certificates != nil {
		serving.TLS = cfg.Certificates.TLSConfig()
	}
	cfg.Logger.Info("gateway is listening", "address", cfg.Listener.Addr().String(), "tls", serving.TLS != nil)
	return front.Serve(ctx, cfg.Listener, serving)
}

// keepAlive leaves out sandboxes' own ports, whose clients and answers are not ours.
func keepAlive(handler http.Handler, interval time.Duration) http.Handler {
	keptAlive := front.KeepAlive(handler, interval)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if target, ok := hostnames.TargetOf(r); ok && !target.IsService() {
			handler.ServeHTTP(w, r)
		} else {
			keptAlive.ServeHTTP(w, r)
		}
	})
}
