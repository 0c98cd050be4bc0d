package roles

import (
	"errors"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/gateway"
	"skerry.dev/skerry/gateway/certs"
)

// tlsConfig says where a gateway's certificates come from.
type tlsConfig struct {
	certs, keys []string
	acme        acmeConfig
}

func tlsFlags(flags *pflag.FlagSet, cfg *tlsConfig) {
	flags.StringArrayVar(&cfg.certs, "tls-cert", nil,
		"`FILE` with a certificate and its chain in PEM, reloaded when it changes (repeatable)")
	flags.StringArrayVar(&cfg.keys, "tls-key", nil, "`FILE` with its key, one for each --tls-cert")
	acmeFlags(flags, &cfg.acme)
}

func (cfg *tlsConfig) isOn() bool { return len(cfg.certs) > 0 || cfg.acme.isOn() }

func (cfg *tlsConfig) check(names publicNames) error {
	if len(cfg.certs) > 0 && cfg.acme.isOn() {
		return errors.New("--acme-email: give either this or --tls-cert")
	}
	_, err := cfg.openFiles(slog.New(slog.DiscardHandler))
	return errors.Join(err, cfg.acme.check(names))
}

// open is for a gateway that isOn.
func (cfg *tlsConfig) open(names publicNames, g gateway.Config) (certs.Source, error) {
	if cfg.acme.isOn() {
		return cfg.acme.open(names, g)
	}
	files, err := cfg.openFiles(g.Logger)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{names.api, names.sandboxes} {
		if name != "" && !files.Covers(strings.Replace(name, "*", "any-port", 1)) {
			g.Logger.Warn("no --tls-cert is for this name, so clients will refuse it", "name", name)
		}
	}
	return files, nil
}

func (cfg *tlsConfig) openFiles(logger *slog.Logger) (*certs.Files, error) {
	if len(cfg.certs) > len(cfg.keys) {
		return nil, errors.New("--tls-cert: each needs a --tls-key, in the same order")
	}
	if len(cfg.certs) < len(cfg.keys) {
		return nil, errors.New("--tls-key: each needs a --tls-cert, in the same order")
	}
	var pairs []certs.Pair
	for i := range cfg.certs {
		pairs = append(pairs, certs.Pair{Cert: cfg.certs[i], Key: cfg.keys[i]})
	}
	return certs.OpenFiles(pairs, logger)
}
