package roles

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/gateway/front"
	"skerry.dev/skerry/tools/cli/mcptools"
	"skerry.dev/skerry/tools/server/launch"
)

const (
	// DefaultListen is where a gateway takes clients, unless it is told otherwise.
	DefaultListen       = "127.0.0.1:3000"
	defaultDrainTimeout = 10 * time.Second
)

// Gateway is a gateway's settings, before its sockets are open.
type Gateway struct {
	gateway.Config
	// Listen is HOST:PORT, or fd:N for an inherited socket.
	Listen string
	domain string
	tls    tlsConfig
}

// AddFlags adds those that mean the same to gateway and to serve.
func (cfg *Gateway) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&cfg.Listen, "listen", DefaultListen, "`HOST:PORT` for clients, or fd:N for an inherited socket")
	AddPublicURLFlag(flags, &cfg.PublicURL)
	AddLocationFlags(flags, &cfg.GeoIP, &cfg.TrustedProxies)
	flags.Var((*domainFlag)(&cfg.domain), "domain",
		"clients' E2B_DOMAIN: the API is at api.DOMAIN, and sandboxes' ports at PORT-ID.DOMAIN")
	flags.Var((*domainFlag)(&cfg.SandboxDomain), "sandbox-domain",
		"another domain for sandboxes' ports, which keeps their pages apart from the API")
	flags.Var((*prefixesFlag)(&cfg.Balancers), "proxy-protocol",
		"balancers that start each connection with a PROXY header (repeatable)")
	flags.DurationVar(&cfg.KeepAlive, "keepalive-interval", front.DefaultKeepAlive,
		"how often a call that has no answer yet gets an interim one, so that balancers do not cut it; 0 for never")
	tlsFlags(flags, &cfg.tls)
	drainFlags(flags, &cfg.Drain)
	limitFlags(flags, &cfg.Limits)
}

func drainFlags(flags *pflag.FlagSet, d *front.Drain) {
	flags.DurationVar(&d.Delay, "drain-delay", 0, "how long a stopping gateway goes on serving while /readyz fails")
	flags.DurationVar(&d.Timeout, "drain-timeout", defaultDrainTimeout,
		"how long the requests that are under way after that may take")
}

func limitFlags(flags *pflag.FlagSet, l *front.Limits) {
	d := front.DefaultLimits
	flags.DurationVar(&l.Header, "header-timeout", d.Header,
		"how long a client may take for its TLS handshake, and for a request's headers")
	flags.DurationVar(&l.Stall, "stall-timeout", d.Stall,
		"how long a client may stop sending a body, or stop reading an answer")
	flags.DurationVar(&l.Idle, "idle-timeout", d.Idle, "how long a connection with no request is kept")
	flags.IntVar(&l.Connections, "max-connections", d.Connections, "connections of all clients; idle ones make room")
	flags.IntVar(&l.ClientConnections, "max-client-connections", d.ClientConnections,
		"connections of one address, unless it is a proxy's")
	flags.IntVar(&l.Streams, "max-streams", d.Streams, "requests at once on one HTTP/2 connection")
}

// Check finds bad flags before anything is started, and reads the files that flags name.
func (cfg *Gateway) Check() error {
	var errs []error
	if _, inherited := inheritedSocket(cfg.Listen); !inherited {
		if _, port, err := net.SplitHostPort(cfg.Listen); err != nil || !isPort(port) {
			errs = append(errs, fmt.Errorf("--listen: %.80q is not HOST:PORT or fd:N", cfg.Listen))
		}
	}
	if err := CheckGeoIP(cfg.GeoIP); err != nil {
		errs = append(errs, fmt.Errorf("--geoip: %w", err))
	}
	l := cfg.Limits
	errs = append(errs,
		atLeast("drain-delay", cfg.Drain.Delay, 0),
		atLeast("drain-timeout", cfg.Drain.Timeout, 0),
		atLeast("keepalive-interval", cfg.KeepAlive, 0),
		atLeast("header-timeout", l.Header, time.Second),
		atLeast("stall-timeout", l.Stall, time.Second),
		atLeast("idle-timeout", l.Idle, time.Second),
		atLeast("max-connections", l.Connections, 1),
		atLeast("max-client-connections", l.ClientConnections, 1),
		atLeast("max-streams", l.Streams, 1),
		cfg.tls.check(cfg.names()))
	return errors.Join(errs...)
}

func atLeast[T int | time.Duration](flag string, value, least T) error {
	if value < least {
		return fmt.Errorf("--%s: it must be at least %v, not %v", flag, least, value)
	}
	return nil
}

// open makes cfg.Config ready for gateway.Run.
func (cfg *Gateway) open() (err error) {
	if err := cfg.Check(); err != nil {
		return err
	}
	if cfg.Listener, err = listen(cfg.Listen); err != nil {
		return err
	}
	names := cfg.names()
	cfg.MCP = mcptools.NewHandler().Serve
	cfg.Link = new(gateway.Link)
	cfg.PublicURL = names.url
	cfg.Domain = names.domain
	if !cfg.tls.isOn() {
		return nil
	}
	if cfg.Certificates, err = cfg.tls.open(names, cfg.Config); err != nil {
		cfg.Listener.Close()
	}
	return err
}

// tlsAccess returns nil for plain HTTP. It is valid after open.
func (cfg *Gateway) tlsAccess() *launch.TLS {
	if cfg.Certificates == nil {
		return nil
	}
	return &launch.TLS{URL: cmp.Or(cfg.PublicURL, cfg.OwnURL()), Domain: cfg.names().domain, Link: cfg.Link}
}

func inheritedSocket(address string) (fd uintptr, ok bool) {
	text, inherited := strings.CutPrefix(address, "fd:")
	number, err := strconv.ParseUint(text, 10, 16)
	return uintptr(number), inherited && err == nil
}

// address is Listen, as HOST:PORT.
func (cfg *Gateway) address() string {
	fd, inherited := inheritedSocket(cfg.Listen)
	if !inherited {
		return cfg.Listen
	}
	switch bound, _ := unix.Getsockname(int(fd)); bound := bound.(type) {
	case *unix.SockaddrInet4:
		return net.JoinHostPort(net.IP(bound.Addr[:]).String(), strconv.Itoa(bound.Port))
	case *unix.SockaddrInet6:
		return net.JoinHostPort(net.IP(bound.Addr[:]).String(), strconv.Itoa(bound.Port))
	}
	return cfg.Listen
}

func listen(address string) (listener net.Listener, err error) {
	if fd, inherited := inheritedSocket(address); inherited {
		socket := os.NewFile(fd, address)
		defer socket.Close()
		listener, err = net.FileListener(socket)
	} else {
		listener, err = net.Listen("tcp", address)
	}
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	return listener, nil
}
