package roles

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/mholt/acmez/v3/acme"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/gateway/certs"
	"skerry.dev/skerry/tools/cli/cmdline"
)

// acmeConfig is the flags for certificates from an ACME server.
type acmeConfig struct {
	email, ca, bundle, binding, dir string
	server, tsigKey, hook, alias    string
	resolvers                       []netip.AddrPort
}

func acmeFlags(flags *pflag.FlagSet, cfg *acmeConfig) {
	flags.StringVar(&cfg.email, "acme-email", "",
		"get certificates by ACME, with an account of this `ADDRESS`; you thereby accept the CA's terms")
	flags.StringVar(&cfg.ca, "acme-ca", "", "the `URL` of the CA's directory (default: Let's Encrypt's)")
	flags.StringVar(&cfg.bundle, "acme-ca-bundle", "", "`FILE` with the roots that vouch for a private CA's server")
	flags.StringVar(&cfg.binding, "acme-eab", "",
		"`FILE` with KEY_ID:HMAC_KEY, for a CA that wants an external account binding")
	flags.StringVar(&cfg.dir, "acme-dir", "",
		"`DIR` for the account and certificates, which gateways may share (default: in the gateway's own)")
	flags.StringVar(&cfg.server, "acme-dns-server", "",
		"the `HOST:PORT` that takes RFC 2136 updates for DNS-01, which the wildcard needs")
	flags.StringVar(&cfg.tsigKey, "acme-dns-key", "", "`FILE` with the TSIG key for those updates")
	flags.StringVar(&cfg.hook, "acme-dns-hook", "",
		"`FILE` of a program for any other DNS provider, run with present|cleanup NAME VALUE")
	flags.StringVar(&cfg.alias, "acme-dns-alias", "",
		"the `NAME` that gets the challenges' records, if a CNAME leads there from _acme-challenge")
	flags.Var((*resolversFlag)(&cfg.resolvers), "acme-resolver",
		"where to look for those records (default: the zone's own servers)")
}

func (cfg *acmeConfig) isOn() bool { return cfg.email != "" }

func (cfg *acmeConfig) check(names publicNames) error {
	if cfg.isOn() {
		_, err := cfg.read(names)
		return err
	}
	given := cmp.Or(cfg.ca, cfg.bundle, cfg.binding, cfg.dir, cfg.server, cfg.tsigKey, cfg.hook, cfg.alias)
	if given != "" || len(cfg.resolvers) > 0 {
		return errors.New("--acme-email: it turns ACME on, so the other settings for ACME need it")
	}
	return nil
}

func (cfg *acmeConfig) open(names publicNames, g gateway.Config) (certs.Source, error) {
	read, err := cfg.read(names)
	if err != nil {
		return nil, err
	}
	read.Dir = cmp.Or(cfg.dir, filepath.Join(g.Dir, "acme"))
	read.Logger = g.Logger
	read.Listener, _ = g.Listener.Addr().(*net.TCPAddr)
	if read.Listener == nil {
		return nil, errors.New("--listen: ACME needs a TCP socket")
	}
	if read.DNS == nil {
		g.Logger.Warn("without --acme-dns-server or --acme-dns-hook there is no wildcard, " +
			"so clients will refuse the names of sandboxes' ports")
	}
	source, err := certs.NewACME(read)
	if err != nil {
		return nil, fmt.Errorf("--acme-dir: %w", err)
	}
	return source, nil
}

// read checks the flags, and reads the files that they name.
func (cfg *acmeConfig) read(names publicNames) (read certs.ACMEConfig, err error) {
	read = certs.ACMEConfig{
		Email: cfg.email,
		CA:    cmp.Or(cfg.ca, certs.DefaultCA),
		Alias: strings.TrimSuffix(strings.ToLower(cfg.alias), "."),
	}
	if address, err := mail.ParseAddress(cfg.email); err != nil || address.Address != cfg.email {
		return read, fmt.Errorf("--acme-email: %.80q is not an address such as ops@example.com", cfg.email)
	}
	if !strings.HasPrefix(read.CA, "https://") || new(cmdline.URLFlag).Set(read.CA) != nil {
		return read, errors.New("--acme-ca: it must be like https://ca.example.com/directory")
	}
	if names.api == "" {
		return read, errors.New("--acme-email: certificates need a name; give --domain, or a --public-url with a host's name")
	}
	if cfg.bundle != "" {
		if read.Roots, err = readRoots(cfg.bundle); err != nil {
			return read, fmt.Errorf("--acme-ca-bundle: %w", err)
		}
	}
	if cfg.binding != "" {
		if read.Binding, err = readBinding(cfg.binding); err != nil {
			return read, fmt.Errorf("--acme-eab: %w", err)
		}
	}
	for _, resolver := range cfg.resolvers {
		read.Resolvers = append(read.Resolvers, resolver.String())
	}
	if err := cfg.checkDNS(); err != nil {
		return read, err
	}
	read.Names = []string{names.api}
	if cfg.hook == "" && cfg.server == "" {
		return read, nil
	}
	read.Names = withWildcard(names)
	read.DNS, err = cfg.readDNS()
	return read, err
}

// withWildcard returns the fewest names that cover both the API and sandboxes' ports.
func withWildcard(names publicNames) []string {
	_, apiParent, _ := strings.Cut(names.api, ".")
	switch names.sandboxes {
	case "":
		return []string{names.api}
	case "*." + apiParent:
		return []string{names.sandboxes}
	}
	return []string{names.api, names.sandboxes}
}

func readRoots(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s has no certificate in PEM", path)
	}
	return roots, nil
}

func readBinding(path string) (*acme.EAB, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	id, key, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff")), ":")
	if id == "" || key == "" {
		return nil, fmt.Errorf("%s must be one line of KEY_ID:HMAC_KEY", path)
	}
	return &acme.EAB{KeyID: id, MACKey: key}, nil
}

// checkDNS finds flags for DNS-01 that do not go together.
func (cfg *acmeConfig) checkDNS() error {
	switch {
	case cfg.hook != "" && cfg.server != "":
		return errors.New("--acme-dns-hook: give either this or --acme-dns-server")
	case (cfg.server == "") != (cfg.tsigKey == ""):
		return errors.New("--acme-dns-server: it and --acme-dns-key need each other")
	case cfg.alias != "" && cfg.hook == "" && cfg.server == "":
		return errors.New("--acme-dns-alias: it needs --acme-dns-server or --acme-dns-hook")
	}
	return nil
}

// readDNS needs either a hook or a server.
func (cfg *acmeConfig) readDNS() (certs.DNS, error) {
	if cfg.hook != "" {
		path, err := exec.LookPath(cfg.hook)
		if err != nil {
			return nil, fmt.Errorf("--acme-dns-hook: %w", err)
		}
		return certs.Hook(path), nil
	}
	if host, port, _ := net.SplitHostPort(cfg.server); host == "" || !isPort(port) {
		return nil, fmt.Errorf("--acme-dns-server: %.80q is not like ns1.example.com:53", cfg.server)
	}
	key, err := certs.ReadTSIGKey(cfg.tsigKey)
	if err != nil {
		return nil, fmt.Errorf("--acme-dns-key: %w", err)
	}
	return certs.Updates{Server: cfg.server, Key: key}, nil
}
