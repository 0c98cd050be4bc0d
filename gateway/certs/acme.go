package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
)

// DefaultCA is Let's Encrypt's.
const DefaultCA = certmagic.LetsEncryptProductionCA

const (
	challengeTTL = time.Minute
	// propagationTimeout is how long a challenge's record may take to reach every name server.
	propagationTimeout = 5 * time.Minute
	orderTimeout       = 15 * time.Minute
)

// A backoff doubles a pause, within its bounds.
type backoff struct{ least, most time.Duration }

func (b backoff) after(last time.Duration) time.Duration { return min(max(2*last, b.least), b.most) }

var (
	// A CA counts failed orders against a limit: Let's Encrypt allows five an hour.
	afterRefusal = backoff{2 * time.Minute, time.Hour}
	afterSilence = backoff{2 * time.Second, time.Minute}
)

// ACMEConfig says what to get from an ACME server, and how.
type ACMEConfig struct {
	// Names get a certificate each. The first is for clients that ask for another name, or none.
	Names []string
	// CA is the URL of a directory. Roots, if not nil, are the only ones that vouch for it.
	CA    string
	Roots *x509.CertPool
	// Email is the account's, whose owner accepts the CA's terms.
	Email string
	// Binding, if not nil, ties the account to one that the CA knows.
	Binding *acme.EAB
	// Dir has the account and the certificates. Gateways that share it share those, and take turns.
	Dir string

	// DNS answers DNS-01 challenges, which a wildcard needs. If it is nil, TLS-ALPN-01 is
	// answered by the server at Listener.
	DNS      DNS
	Listener *net.TCPAddr
	// Alias, if not empty, is where a CNAME leads from each challenge's name.
	Alias string
	// Resolvers, if any, are asked for a zone and its new records, in place of the host's and the zone's own.
	Resolvers []string

	// CheckEvery is how often it looks whether a renewal is due. Zero stands for 10 minutes.
	CheckEvery time.Duration
	Logger     *slog.Logger
}

// ACME is a Source that gets and renews its certificates.
type ACME struct {
	cfg   ACMEConfig
	cache *certmagic.Cache
	magic *certmagic.Config
}

// NewACME loads what is stored, and calls nobody yet. Its Run has to be called.
func NewACME(cfg ACMEConfig) (*ACME, error) {
	if err := openStorage(cfg.Dir); err != nil {
		return nil, err
	}
	a := &ACME{cfg: cfg}
	logger := zapTo(cfg.Logger)
	made := make(chan struct{})
	defer close(made)
	a.cache = certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) {
			<-made
			return a.magic, nil
		},
		RenewCheckInterval: cfg.CheckEvery, Logger: logger,
	})
	a.magic = certmagic.New(a.cache, certmagic.Config{
		Storage: &certmagic.FileStorage{Path: cfg.Dir}, Issuers: []certmagic.Issuer{}, Logger: logger,
		OCSP: certmagic.OCSPConfig{DisableStapling: true}, // or a start would wait for the CA
	})
	issuer := certmagic.ACMEIssuer{
		CA: cfg.CA, TrustedRoots: cfg.Roots, Email: cfg.Email, Agreed: true, ExternalAccount: cfg.Binding,
		DisableHTTPChallenge: true, CertObtainTimeout: orderTimeout, Logger: logger,
	}
	if cfg.DNS != nil {
		issuer.DNS01Solver = &certmagic.DNS01Solver{DNSManager: certmagic.DNSManager{
			DNSProvider: provider{cfg.DNS}, TTL: challengeTTL, PropagationTimeout: propagationTimeout,
			OverrideDomain: cfg.Alias, Resolvers: cfg.Resolvers, Logger: logger,
		}}
	} else { // certmagic finds this address taken, and so opens no port of its own
		issuer.ListenHost = cfg.Listener.IP.String()
		issuer.AltTLSALPNPort = cfg.Listener.Port
	}
	a.magic.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(a.magic, issuer)}
	for _, name := range cfg.Names {
		// Clients may be waiting at an inherited socket. One that is missing or due is left to Run.
		cert, err := a.magic.CacheManagedCertificate(context.Background(), name)
		if err == nil && cert.NeedsRenewal(a.magic) {
			a.cache.Remove([]string{cert.Hash()})
		}
	}
	return a, nil
}

// TLSConfig implements Source.
func (a *ACME) TLSConfig() *tls.Config {
	return &tls.Config{
		NextProtos: []string{"h2", "http/1.1", acmez.ACMETLS1Protocol},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			isChallenge := a.cfg.DNS == nil && slices.Contains(hello.SupportedProtos, acmez.ACMETLS1Protocol)
			if isChallenge && slices.Contains(a.cfg.Names, hello.ServerName) {
				return a.magic.GetCertificate(hello)
			}
			if cert := cmp.Or(a.find(strings.ToLower(hello.ServerName)), a.find(a.cfg.Names[0])); cert != nil {
				return cert, nil
			}
			return nil, missing(a.cfg.Names[0])
		},
	}
}

func missing(name string) error { return fmt.Errorf("there is no certificate for %s yet", name) }

// find returns the certificate for a name that lasts longest, or nil.
func (a *ACME) find(name string) (best *tls.Certificate) {
	for _, cert := range a.cache.AllMatchingCertificates(name) {
		if best == nil || cert.Leaf.NotAfter.After(best.Leaf.NotAfter) {
			best = &cert.Certificate
		}
	}
	return best
}

// Expiry implements Source.
func (a *ACME) Expiry() (first time.Time, _ error) {
	for _, name := range a.cfg.Names {
		cert := a.find(name)
		if cert == nil {
			return time.Time{}, missing(name)
		}
		first = earlier(first, cert.Leaf.NotAfter)
	}
	return first, nil
}

// Run implements Source. What is stored is served at once, whether or not the CA answers.
func (a *ACME) Run(ctx context.Context) {
	defer a.cache.Stop() // until then, it renews them
	var names sync.WaitGroup
	defer names.Wait()
	for _, name := range a.cfg.Names {
		names.Go(func() { a.obtain(ctx, name) })
	}
	<-ctx.Done()
}

// obtain loads a certificate or gets one. certmagic's own retries would hold a shared
// directory's lock between attempts, and keep out the gateways that could do better.
func (a *ACME) obtain(ctx context.Context, name string) {
	for pause := time.Duration(0); ; {
		err := a.magic.ManageSync(ctx, []string{name})
		if err == nil || ctx.Err() != nil {
			return
		}
		if _, unanswered := errors.AsType[*url.Error](err); unanswered {
			pause = afterSilence.after(pause)
		} else {
			pause = afterRefusal.after(pause)
		}
		a.cfg.Logger.Error("could not get a certificate", "name", name, "error", err, "retryIn", pause)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
