package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/certs/certstest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// run runs a source until the test ends, or stop is called.
func run(t *testing.T, s Source) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// served returns the certificate that a client gets for a name. With no roots, it is not checked.
func served(s Source, name string, roots *x509.CertPool) (*x509.Certificate, error) {
	ours, theirs := net.Pipe()
	defer ours.Close()
	_ = ours.SetDeadline(time.Now().Add(10 * time.Second))
	go func() {
		defer theirs.Close()
		_ = tls.Server(theirs, s.TLSConfig()).Handshake() // the client sees any failure
	}()
	client := tls.Client(ours, &tls.Config{ServerName: name, InsecureSkipVerify: true})
	if err := client.Handshake(); err != nil {
		return nil, err
	}
	chain := client.ConnectionState().PeerCertificates
	if roots == nil {
		return chain[0], nil
	}
	options := x509.VerifyOptions{DNSName: name, Roots: roots, Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(options)
	return chain[0], err
}

func serves(s Source, name string, want certstest.Leaf) bool {
	got, err := served(s, name, nil)
	return err == nil && got.Equal(want.Leaf)
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func TestFilesGoByName(t *testing.T) {
	ca := certstest.NewCA(t)
	api := ca.Issue(2*time.Hour, "api.example.test")
	boxes := ca.Issue(time.Hour, "*.boxes.test")
	pairs := []Pair{{api.CertFile, api.KeyFile}, {boxes.CertFile, boxes.KeyFile}}
	files, err := OpenFiles(pairs, slog.New(slog.DiscardHandler))
	check(t, err)
	served := map[string]certstest.Leaf{"api.example.test": api, "80-x.boxes.test": boxes, "other.test": api, "": api}
	for name, want := range served {
		if !serves(files, name, want) {
			t.Errorf("%q got the wrong certificate", name)
		}
	}
	if expiry, _ := files.Expiry(); !expiry.Equal(boxes.Leaf.NotAfter) {
		t.Errorf("the first is said to expire at %v", expiry)
	}
}

func TestFilesAreReloaded(t *testing.T) {
	t.Parallel()
	ca := certstest.NewCA(t)
	old := ca.Issue(time.Hour, "a.test")
	fresh := ca.Issue(time.Hour, "a.test")
	files, err := OpenFiles([]Pair{{old.CertFile, old.KeyFile}}, slog.New(slog.DiscardHandler))
	check(t, err)
	run(t, files)
	asEditorsSave := append([]byte("\ufeff"), bytes.ReplaceAll(read(t, fresh.CertFile), []byte("\n"), []byte("\r\n"))...)
	check(t, os.WriteFile(old.CertFile, asEditorsSave, 0o600))
	check(t, os.Rename(fresh.KeyFile, old.KeyFile))
	eventually(t, "the new certificate is served", func() bool { return serves(files, "a.test", fresh) })
}

func TestBrokenFilesLeaveTheLastGoodOnes(t *testing.T) {
	ca := certstest.NewCA(t)
	good := ca.Issue(time.Hour, "a.test")
	other := ca.Issue(time.Hour, "a.test")
	expired := ca.Issue(-time.Minute, "a.test")
	chain := read(t, other.CertFile)
	key := read(t, other.KeyFile)
	var log bytes.Buffer
	pair := Pair{good.CertFile, good.KeyFile}
	files, err := OpenFiles([]Pair{pair}, slog.New(slog.NewTextHandler(&log, nil)))
	check(t, err)
	for _, c := range []struct {
		says      string
		cert, key []byte
	}{
		{"does not match", chain, read(t, good.KeyFile)},
		{"failed to find any PEM data", []byte{}, key},
		{"cut short", chain[:len(chain)-100], key},
		{"no such file", chain, nil},
		{"expired", read(t, expired.CertFile), read(t, expired.KeyFile)},
	} {
		check(t, os.WriteFile(pair.Cert, c.cert, 0o600))
		check(t, os.WriteFile(pair.Key, c.key, 0o600))
		if c.key == nil {
			check(t, os.Remove(pair.Key))
		}
		log.Reset()
		for range 5 {
			files.refresh()
		}
		if !serves(files, "a.test", good) || strings.Count(log.String(), c.says) != 1 {
			t.Errorf("%s: the certificate changed, or the log has %q", c.says, &log)
		}
		// An expired one must not keep a gateway from starting, since it may be replaced.
		if _, err := OpenFiles([]Pair{pair}, nil); (err == nil) != (c.says == "expired") {
			t.Errorf("%s: a start gave %v", c.says, err)
		}
	}
	check(t, os.WriteFile(pair.Cert, chain, 0o600))
	check(t, os.WriteFile(pair.Key, key, 0o600))
	files.refresh()
	if !serves(files, "a.test", other) {
		t.Error("good files were not taken after broken ones")
	}
}
