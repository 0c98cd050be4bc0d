// Package acmetest runs Pebble, which is Let's Encrypt's server for tests, and a name server
// for it to ask. Both are on loopback, and neither asks anybody else.
package acmetest

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"

	"skerry.dev/skerry/gateway/certs/certstest"
)

// Options may all be left out.
type Options struct {
	// Life is that of the certificates.
	Life time.Duration
	// TLSPort is where TLS-ALPN-01 challenges go.
	TLSPort int
	// DNSAddress is where the name server listens, in place of a free port.
	DNSAddress string
	// KeyID and MACKey, if given, are an external account that clients have to be bound to.
	KeyID, MACKey string
}

// A CA checks its challenges in earnest.
type CA struct {
	URL string
	DNS *NameServer
	// Server vouches for the server at URL.
	Server *certstest.CA
	// Roots vouch for what it issues, and so does RootsFile.
	Roots     *x509.CertPool
	RootsFile string
	// Down makes it drop every request.
	Down   atomic.Bool
	Orders atomic.Int32
}

// Start runs one until the test ends.
func Start(t testing.TB, o Options) *CA {
	os.Setenv("PEBBLE_VA_NOSLEEP", "1")
	os.Setenv("PEBBLE_WFE_NONCEREJECT", "0")
	c := &CA{
		DNS:       StartNameServer(t, o.DNSAddress),
		Server:    certstest.NewCA(t),
		Roots:     x509.NewCertPool(),
		RootsFile: filepath.Join(t.TempDir(), "roots.pem"),
	}
	quiet := log.New(io.Discard, "", 0)
	store := db.NewMemoryStore()
	if o.KeyID != "" {
		check(t, store.AddExternalAccountKeyByID(o.KeyID, o.MACKey))
	}
	profiles := map[string]ca.Profile{"default": {ValidityPeriod: uint64(o.Life.Seconds())}}
	issuer := ca.New(quiet, store, "", "ecdsa", 0, 1, profiles)
	validator := va.New(quiet, 0, o.TLSPort, false, c.DNS.Address, store)
	front := wfe.New(quiet, store, validator, issuer, []string{"ca.test"}, false, o.KeyID != "", 1, 1)
	c.Roots.AddCert(issuer.GetRootCert(0).Cert)
	check(t, os.WriteFile(c.RootsFile, issuer.GetRootCert(0).PEM(), 0o600))

	handler := front.Handler()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.Down.Load() {
			panic(http.ErrAbortHandler)
		}
		if r.URL.Path == "/order-plz" {
			c.Orders.Add(1)
		}
		handler.ServeHTTP(w, r)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{c.Server.Issue(time.Hour, "127.0.0.1").Certificate}}
	server.StartTLS()
	t.Cleanup(server.Close)
	c.URL = server.URL + wfe.DirectoryPath
	return c
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
