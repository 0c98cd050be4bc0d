package roles

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/egress/uplink"
)

const (
	// proxyVariable keeps a proxy's password out of the list of processes.
	proxyVariable = "SKERRY_UPSTREAM_PROXY"
	maxRootsBytes = 4 << 20
)

// egressInputs are the flags that have to be read before they are an egress.Config.
type egressInputs struct{ caBundle, proxy string }

func egressFlags(flags *pflag.FlagSet, cfg *egress.Config, inputs *egressInputs) {
	flags.Var((*resolversFlag)(&cfg.Uplink.Resolvers), "dns",
		"upstream resolvers for sandboxes' lookups (default: those of /etc/resolv.conf)")
	flags.StringVar(&inputs.caBundle, "ca-bundle", "", "`FILE` of extra roots, for the proxy and inside sandboxes")
	flags.StringVar(&inputs.proxy, "upstream-proxy", "",
		"http:// or socks5:// `URL` through which sandboxes go out; also $"+proxyVariable)
	flags.BoolVar(&cfg.Uplink.ProxyResolves, "upstream-proxy-resolves", false,
		"leave names to that proxy, which must then refuse private addresses itself")
	flags.Var((*prefixesFlag)(&cfg.Allow), "egress-allow", "closed ranges that sandboxes may reach after all (repeatable)")
	flags.Var((*prefixesFlag)(&cfg.Deny), "egress-deny", "more ranges that no sandbox may reach (repeatable)")
}

func (in egressInputs) read(cfg *egress.Config) (err error) {
	if proxy := cmp.Or(in.proxy, os.Getenv(proxyVariable)); proxy != "" {
		if cfg.Uplink.Proxy, err = uplink.ParseProxy(proxy); err != nil {
			return fmt.Errorf("--upstream-proxy: %w", err)
		}
	} else if cfg.Uplink.ProxyResolves {
		return errors.New("--upstream-proxy-resolves needs --upstream-proxy")
	}
	if in.caBundle == "" {
		return nil
	}
	cfg.Roots, err = os.ReadFile(in.caBundle)
	if err != nil {
		return fmt.Errorf("--ca-bundle: %w", err)
	}
	if len(cfg.Roots) > maxRootsBytes {
		return fmt.Errorf("--ca-bundle: %s has more than %d MiB", in.caBundle, maxRootsBytes>>20)
	}
	cfg.Roots = egress.OnlyCertificates(cfg.Roots)
	if !x509.NewCertPool().AppendCertsFromPEM(cfg.Roots) {
		return fmt.Errorf("--ca-bundle: %s holds no PEM certificate", in.caBundle)
	}
	return nil
}

// HostBundle returns the file of this host's roots, or "".
func HostBundle() string {
	candidates := []string{
		os.Getenv("SSL_CERT_FILE"),
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem",
	}
	for _, path := range candidates {
		inputs := egressInputs{caBundle: path}
		if path != "" && inputs.read(&egress.Config{}) == nil {
			return path
		}
	}
	return ""
}
