package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/gateway/front"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/tools/server/launch"
	"skerry.dev/skerry/tools/server/mcptools"
)

const (
	defaultListen       = "127.0.0.1:3000"
	defaultDrainTimeout = 10 * time.Second
)

// gatewayConfig is a gateway's, before its sockets are open.
type gatewayConfig struct {
	gateway.Config
	listen string
	domain string
	tls    tlsConfig
}

// gatewayFlags mean the same to gateway and to serve.
func gatewayFlags(cmd *cobra.Command, cfg *gatewayConfig) {
	cmd.Flags().StringVar(&cfg.listen, "listen", defaultListen, "`HOST:PORT` for clients, or fd:N for an inherited socket")
	publicURLFlag(cmd.Flags(), &cfg.PublicURL)
	locationFlags(cmd, &cfg.GeoIP, &cfg.TrustedProxies)
	flags := cmd.Flags()
	flags.Var((*domainFlag)(&cfg.domain), "domain", "clients' E2B_DOMAIN: the API is at api.DOMAIN, and sandboxes' ports at PORT-ID.DOMAIN")
	flags.Var((*domainFlag)(&cfg.SandboxDomain), "sandbox-domain", "another domain for sandboxes' ports, which keeps their pages apart from the API")
	flags.Var((*prefixesFlag)(&cfg.Balancers), "proxy-protocol", "balancers that start each connection with a PROXY header (repeatable)")
	flags.DurationVar(&cfg.KeepAlive, "keepalive-interval", front.DefaultKeepAlive,
		"how often a call that has no answer yet gets an interim one, so that balancers do not cut it; 0 for never")
	tlsFlags(flags, &cfg.tls)
	drainFlags(flags, &cfg.Drain)
	limitFlags(flags, &cfg.Limits)
}

func drainFlags(flags *pflag.FlagSet, d *front.Drain) {
	flags.DurationVar(&d.Delay, "drain-delay", 0, "how long a stopping gateway goes on serving while /readyz fails")
	flags.DurationVar(&d.Timeout, "drain-timeout", defaultDrainTimeout, "how long the requests that are under way after that may take")
}

func limitFlags(flags *pflag.FlagSet, l *front.Limits) {
	d := front.DefaultLimits
	flags.DurationVar(&l.Header, "header-timeout", d.Header, "how long a client may take for its TLS handshake, and for a request's headers")
	flags.DurationVar(&l.Stall, "stall-timeout", d.Stall, "how long a client may stop sending a body, or stop reading an answer")
	flags.DurationVar(&l.Idle, "idle-timeout", d.Idle, "how long a connection with no request is kept")
	flags.IntVar(&l.Connections, "max-connections", d.Connections, "connections of all clients; idle ones make room")
	flags.IntVar(&l.ClientConnections, "max-client-connections", d.ClientConnections, "connections of one address, unless it is a proxy's")
	flags.IntVar(&l.Streams, "max-streams", d.Streams, "requests at once on one HTTP/2 connection")
}

// check finds bad flags before anything is started, and reads the files that flags name.
func (cfg *gatewayConfig) check() error {
	var errs []error
	if _, inherited := inheritedSocket(cfg.listen); !inherited {
		if _, port, err := net.SplitHostPort(cfg.listen); err != nil || !isPort(port) {
			errs = append(errs, fmt.Errorf("--listen: %.80q is not HOST:PORT or fd:N", cfg.listen))
		}
	}
	if err := checkGeoIP(cfg.GeoIP); err != nil {
		errs = append(errs, fmt.Errorf("--geoip: %w", err))
	}
	l := cfg.Limits
	errs = append(errs,
		atLeast("drain-delay", cfg.Drain.Delay, 0), atLeast("drain-timeout", cfg.Drain.Timeout, 0),
		atLeast("keepalive-interval", cfg.KeepAlive, 0),
		atLeast("header-timeout", l.Header, time.Second), atLeast("stall-timeout", l.Stall, time.Second), atLeast("idle-timeout", l.Idle, time.Second),
		atLeast("max-connections", l.Connections, 1), atLeast("max-client-connections", l.ClientConnections, 1), atLeast("max-streams", l.Streams, 1),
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
func (cfg *gatewayConfig) open() (err error) {
	if err := cfg.check(); err != nil {
		return err
	} else if cfg.Listener, err = listen(cfg.listen); err != nil {
		return err
	}
	names := cfg.names()
	cfg.MCP, cfg.Link, cfg.PublicURL = mcptools.NewHandler().Serve, new(gateway.Link), names.url
	cfg.Domain = names.domain
	if cfg.Certificates, err = cfg.tls.open(names, cfg.Config); err != nil {
		cfg.Listener.Close()
	}
	return err
}

// secure is for launch.Deployment, after open.
func (cfg *gatewayConfig) secure() *launch.Secure {
	if cfg.Certificates == nil {
		return nil
	}
	return &launch.Secure{URL: cmp.Or(cfg.PublicURL, cfg.OwnURL()), Domain: cfg.names().domain, Link: cfg.Link}
}

func gatewayCommand() *cobra.Command {
	var cfg gatewayConfig
	cmd := memberCommandFor(identity.Gateway, "Run a gateway, the public endpoint", func(ctx context.Context, cmd *cobra.Command, m member) error {
		m.configureGateway(&cfg.Config, cmd.Flags().Changed("position"))
		if err := m.checkFlags(cmd, "federation"); err != nil {
			return err
		}
		if err := cfg.open(); err != nil {
			return err
		}
		return m.run(ctx, func(ctx context.Context) error { return gateway.Run(ctx, cfg.Config) })
	})
	gatewayFlags(cmd, &cfg)
	cmd.Flags().Var((*membersFlag)(&cfg.Federation), "federation", "the federation's voters, for credentials that were issued by hand")
	cmd.Flags().Var((*pointFlag)(&cfg.Position), "position", "where clients that cannot be located are taken to be")
	cmd.Flags().StringVar(&cfg.DevDir, "dev-dir", "", "set by skerry dev, so that drills find it")
	cmd.Flags().Lookup("dev-dir").Hidden = true
	return cmd
}

func inheritedSocket(address string) (fd uintptr, ok bool) {
	text, inherited := strings.CutPrefix(address, "fd:")
	number, err := strconv.ParseUint(text, 10, 16)
	return uintptr(number), inherited && err == nil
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
