package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"skerry.dev/skerry/gateway/certs/acmetest"
)

// testConfig names only the test's own CA and name server. certmagic keeps some state for the
// whole process by name, so each test has a domain of its own.
func testConfig(t *testing.T, ca *acmetest.CA, names ...string) ACMEConfig {
	key, err := ReadTSIGKey(ca.DNS.KeyFile)
	check(t, err)
	return ACMEConfig{
		Names: names, CA: ca.URL, Roots: ca.Server.Roots, Email: "ops@example.test", Dir: t.TempDir(),
		DNS: Updates{ca.DNS.Address, key}, Resolvers: []string{ca.DNS.Address}, Logger: slog.New(slog.DiscardHandler),
	}
}

func startACME(t *testing.T, cfg ACMEConfig) (_ *ACME, stop func()) {
	a, err := NewACME(cfg)
	check(t, err)
	return a, run(t, a)
}

// awaitServed returns the valid certificate for a name, once the source has all of its own.
func awaitServed(t *testing.T, s Source, ca *acmetest.CA, name string) *x509.Certificate {
	t.Helper()
	eventually(t, "there are certificates", func() bool { _, err := s.Expiry(); return err == nil })
	cert, err := served(s, name, ca.Roots)
	check(t, err)
	return cert
}

func TestACMEGetsTheWildcardByDNS(t *testing.T) {
	t.Parallel()
	binding := &acme.EAB{KeyID: "ours", MACKey: base64.RawURLEncoding.EncodeToString([]byte(strings.Repeat("k", 32)))}
	ca := acmetest.Start(t, acmetest.Options{KeyID: binding.KeyID, MACKey: binding.MACKey})
	cfg := testConfig(t, ca, "api.one.test", "*.boxes.test")
	cfg.Binding = binding
	a, _ := startACME(t, cfg)
	api := awaitServed(t, a, ca, "api.one.test")
	awaitServed(t, a, ca, "8000-ABC.boxes.test")
	if forCheckers, err := served(a, "", nil); err != nil || !forCheckers.Equal(api) {
		t.Errorf("a client that names no host got another certificate, or %v", err)
	}
	if left := ca.DNS.Texts("_acme-challenge.boxes.test."); len(left) > 0 {
		t.Errorf("records are left: %q", left)
	}
}

func TestACMEFollowsAnAlias(t *testing.T) {
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{})
	ca.DNS.Alias("_acme-challenge.aliased.test.", "challenges.elsewhere.test.")
	cfg := testConfig(t, ca, "*.aliased.test")
	cfg.Alias = "challenges.elsewhere.test"
	a, _ := startACME(t, cfg)
	awaitServed(t, a, ca, "api.aliased.test")
}

func TestACMEWithoutDNSAnswersOnItsOwnPort(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	address := listener.Addr().(*net.TCPAddr)
	ca := acmetest.Start(t, acmetest.Options{TLSPort: address.Port})
	cfg := testConfig(t, ca, "api.alpn.test")
	cfg.DNS = nil
	cfg.Listener = address
	a, _ := startACME(t, cfg)
	server := &http.Server{ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)}
	go func() { _ = server.Serve(tls.NewListener(listener, a.TLSConfig())) }()
	defer server.Close()
	awaitServed(t, a, ca, "api.alpn.test")
}

// together makes each gateway wait with its record until all have added theirs.
type together struct {
	DNS
	added *sync.WaitGroup
}

func (d together) Add(ctx context.Context, r Record) error {
	defer d.added.Wait()
	defer d.added.Done()
	return d.DNS.Add(ctx, r)
}

func TestGatewaysAnswerChallengesForOneNameAtOnce(t *testing.T) {
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{})
	var added sync.WaitGroup
	gateways := make([]*ACME, 3)
	added.Add(len(gateways))
	for i := range gateways {
		cfg := testConfig(t, ca, "*.apart.test")
		cfg.DNS = together{cfg.DNS, &added}
		gateways[i], _ = startACME(t, cfg)
	}
	for _, a := range gateways {
		awaitServed(t, a, ca, "api.apart.test")
	}
	if orders := ca.Orders.Load(); orders != 3 {
		t.Errorf("it took %d orders", orders)
	}
}

func TestGatewaysThatShareADirectoryOrderOnce(t *testing.T) {
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{})
	cfg := testConfig(t, ca, "*.shared.test")
	first, _ := startACME(t, cfg)
	second, _ := startACME(t, cfg)
	isShared := awaitServed(t, first, ca, "api.shared.test").Equal(awaitServed(t, second, ca, "api.shared.test"))
	if !isShared || ca.Orders.Load() != 1 {
		t.Errorf("they have different certificates, or made %d orders", ca.Orders.Load())
	}
}

func TestACMERenews(t *testing.T) {
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{Life: 15 * time.Second})
	cfg := testConfig(t, ca, "*.renewed.test")
	cfg.CheckEvery = 2 * time.Second
	a, _ := startACME(t, cfg)
	eventually(t, "there is a certificate", func() bool { _, err := a.Expiry(); return err == nil })
	first, _ := a.Expiry()
	eventually(t, "it is renewed", func() bool {
		cert, err := served(a, "api.renewed.test", nil)
		check(t, err) // there is no gap
		return cert.NotAfter.After(first)
	})
}

func TestACMERenewsAtOnceWhatHasExpiredMeanwhile(t *testing.T) {
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{Life: 2 * time.Second})
	cfg := testConfig(t, ca, "*.expired.test")
	a, stop := startACME(t, cfg)
	eventually(t, "there is a certificate", func() bool { _, err := a.Expiry(); return err == nil })
	first, _ := a.Expiry()
	stop()
	time.Sleep(time.Until(first))
	a, _ = startACME(t, cfg)
	eventually(t, "it is renewed", func() bool { expiry, _ := a.Expiry(); return expiry.After(first) })
}

func TestACMEStartsWhileTheCAIsDown(t *testing.T) {
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{})
	ca.Down.Store(true)
	cfg := testConfig(t, ca, "*.down.test")
	failures := make(lines, 100)
	cfg.Logger = slog.New(slog.NewTextHandler(failures, &slog.HandlerOptions{Level: slog.LevelError}))
	a, stop := startACME(t, cfg)
	failures.await(t, "retryIn=2s")
	if _, err := a.Expiry(); err == nil || !strings.Contains(err.Error(), "*.down.test") {
		t.Errorf("with no certificate, it says %v", err)
	}
	ca.Down.Store(false)
	first := awaitServed(t, a, ca, "api.down.test")

	stop()
	ca.Down.Store(true)
	a, err := NewACME(cfg)
	check(t, err)
	defer func() { run(t, a) }() // only afterwards, and to free its resources
	if again, err := served(a, "api.down.test", ca.Roots); err != nil || !again.Equal(first) {
		t.Errorf("it did not serve what it had stored at once: %v", err)
	}
}

func TestACMEWaitsLongAfterARefusal(t *testing.T) {
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{})
	cfg := testConfig(t, ca, "*.refused.test")
	cfg.DNS = Updates{ca.DNS.Address, TSIGKey{"gateways.", "hmac-sha256.", "d3Jvbmc="}}
	failures := make(lines, 100)
	cfg.Logger = slog.New(slog.NewTextHandler(failures, &slog.HandlerOptions{Level: slog.LevelError}))
	startACME(t, cfg)
	line := failures.await(t, "retryIn=2m0s")
	if !strings.Contains(line, "NOTAUTH") || !strings.Contains(line, "key gateways.") {
		t.Errorf("the log has %s", line)
	}
}

// lines is a log.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func (l lines) await(t *testing.T, part string) string {
	t.Helper()
	for giveUp := time.After(time.Minute); ; {
		select {
		case line := <-l:
			t.Log(line)
			if strings.Contains(line, part) {
				return line
			}
		case <-giveUp:
			t.Fatalf("the log never said %q", part)
		}
	}
}

func TestACMERefusesALaterFormat(t *testing.T) {
	dir := t.TempDir()
	check(t, openStorage(dir))
	check(t, openStorage(dir))
	check(t, os.WriteFile(filepath.Join(dir, "format"), []byte("2\n"), 0o600))
	if err := openStorage(dir); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestUpdatesLeaveOtherValues(t *testing.T) {
	server := acmetest.StartNameServer(t, "")
	key, err := ReadTSIGKey(server.KeyFile)
	check(t, err)
	updates := Updates{server.Address, key}
	ours := Record{"test.", "a.test.", "ours"}
	theirs := Record{"test.", "a.test.", "theirs"}
	check(t, updates.Add(t.Context(), theirs))
	check(t, updates.Add(t.Context(), ours))
	check(t, updates.Remove(t.Context(), ours))
	if left := server.Texts("a.test."); !slices.Equal(left, []string{"theirs"}) {
		t.Errorf("%q is left", left)
	}
}

func TestTSIGKeys(t *testing.T) {
	want := TSIGKey{"acme.example.", "hmac-sha512.", "c2VjcmV0"}
	for text, refusal := range map[string]string{
		"\ufeffHMAC-SHA512:Acme.example:c2VjcmV0\r\n":                                    "",
		"# ours\nkey acme.example. { secret \"c2VjcmV0\"; algorithm \"hmac-sha512\"; };": "",
		"c2VjcmV0":                "ALGORITHM:NAME:SECRET",
		"hmac-md5:acme:c2VjcmV0":  "hmac-sha256",
		"hmac-sha256:a:c2VjcmV0!": "base64",
	} {
		path := filepath.Join(t.TempDir(), "key")
		check(t, os.WriteFile(path, []byte(text), 0o600))
		got, err := ReadTSIGKey(path)
		isRight := got == want
		if refusal != "" {
			isRight = err != nil && strings.Contains(err.Error(), refusal) && !strings.Contains(err.Error(), want.Secret)
		}
		if !isRight {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

// hookBeside runs a hook, and has the name server follow what that has written down.
type hookBeside struct {
	Hook
	server DNS
}

func (h hookBeside) Add(ctx context.Context, r Record) error {
	if err := h.Hook.Add(ctx, r); err != nil {
		return err
	}
	text, err := os.ReadFile(string(h.Hook) + ".present")
	if said := strings.Fields(string(text)); len(said) == 3 {
		return h.server.Add(ctx, Record{said[0], said[1], said[2]})
	}
	return err
}

func TestHook(t *testing.T) {
	// Not parallel until the program is written: a fork meanwhile would keep it busy.
	hook := filepath.Join(t.TempDir(), "a hook")
	const script = `#!/bin/sh
[ "$3" != bad ] || { echo no such zone >&2; exit 3; }
echo "$ACME_ZONE $2 $3" >"$0.$1"
`
	check(t, os.WriteFile(hook, []byte(script), 0o700))
	t.Parallel()
	ca := acmetest.Start(t, acmetest.Options{})
	cfg := testConfig(t, ca, "*.hooked.test")
	cfg.DNS = hookBeside{Hook(hook), cfg.DNS}
	a, _ := startACME(t, cfg)
	awaitServed(t, a, ca, "api.hooked.test")
	present := string(read(t, hook+".present"))
	cleanup := string(read(t, hook+".cleanup"))
	if !strings.HasPrefix(present, "test. _acme-challenge.hooked.test. ") || present != cleanup {
		t.Errorf("it presented %q, and cleaned up %q", present, read(t, hook+".cleanup"))
	}
	err := Hook(hook).Add(t.Context(), Record{Value: "bad"})
	if err == nil || !strings.Contains(err.Error(), `exit status 3: "no such zone"`) {
		t.Errorf("a failure gave %v", err)
	}
}
