// Package certs keeps the public endpoint's certificates, which come from files or from an ACME server.
package certs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"
)

const (
	reloadInterval = time.Second
	maxFileBytes   = 1 << 20
)

// A Source gives certificates. It is safe for concurrent use.
type Source interface {
	// TLSConfig is for a server.
	TLSConfig() *tls.Config
	// Expiry returns when the first of them ends, or an error while one is missing.
	Expiry() (time.Time, error)
	// Run keeps them fresh until ctx ends.
	Run(ctx context.Context)
}

// A Pair names a chain of certificates and its key, in PEM.
type Pair struct{ Cert, Key string }

// Files is a Source that follows changes to its files.
type Files struct {
	pairs  []*loadedPair
	logger *slog.Logger
}

type loadedPair struct {
	Pair
	current atomic.Pointer[tls.Certificate]
	sum     [sha256.Size]byte // of the files that gave current
	// A failure is logged the second time in a row, since two files are not replaced at once.
	failure  string
	failures int
}

// OpenFiles loads at least one pair. The first is for clients that ask for a name which none has.
func OpenFiles(pairs []Pair, logger *slog.Logger) (*Files, error) {
	f := &Files{logger: logger}
	for _, pair := range pairs {
		p := &loadedPair{Pair: pair}
		if _, err := p.reload(); err != nil {
			return nil, err
		}
		f.pairs = append(f.pairs, p)
	}
	return f, nil
}

// TLSConfig implements Source.
func (f *Files) TLSConfig() *tls.Config {
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		for _, p := range f.pairs {
			if cert := p.current.Load(); hello.SupportsCertificate(cert) == nil {
				return cert, nil
			}
		}
		return f.pairs[0].current.Load(), nil
	}}
}

// Expiry implements Source.
func (f *Files) Expiry() (first time.Time, _ error) {
	for _, p := range f.pairs {
		first = earlier(first, p.current.Load().Leaf.NotAfter)
	}
	return first, nil
}

// earlier takes a zero for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}

// Covers reports whether there is a certificate for a host.
func (f *Files) Covers(host string) bool {
	for _, p := range f.pairs {
		if p.current.Load().Leaf.VerifyHostname(host) == nil {
			return true
		}
	}
	return false
}

// Run implements Source. Files that cannot be used leave the last good ones in use.
func (f *Files) Run(ctx context.Context) {
	for _, p := range f.pairs {
		if err := checkDates(p.current.Load()); err != nil {
			f.logger.Error("clients will refuse this certificate", "path", p.Cert, "error", err)
		}
	}
	ticker := time.NewTicker(reloadInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			f.refresh()
		}
	}
}

func (f *Files) refresh() {
	for _, p := range f.pairs {
		loaded, err := p.reload()
		if loaded {
			f.logger.Info("reloaded the certificate", "path", p.Cert, "expires", p.current.Load().Leaf.NotAfter)
		}
		if err == nil {
			p.failure = ""
			continue
		}
		if err.Error() != p.failure {
			p.failure = err.Error()
			p.failures = 0
		}
		p.failures++
		if p.failures == 2 {
			f.logger.Error("keeping the last good certificate", "error", err)
		}
	}
}

// reload goes by the files' contents, so it does not matter how they were replaced.
func (p *loadedPair) reload() (loaded bool, _ error) {
	certPEM, err := readFile(p.Cert)
	if err != nil {
		return false, fmt.Errorf("--tls-cert: %w", err)
	}
	keyPEM, err := readFile(p.Key)
	if err != nil {
		return false, fmt.Errorf("--tls-key: %w", err)
	}
	sum := sha256.Sum256(append(certPEM[:len(certPEM):len(certPEM)], keyPEM...))
	if sum == p.sum {
		return false, nil
	}
	cert, err := parsePair(certPEM, keyPEM)
	if old := p.current.Load(); err == nil && old != nil && checkDates(old) == nil {
		err = checkDates(&cert)
	}
	if err != nil {
		return false, fmt.Errorf("--tls-cert: %s, with the key %s: %w", p.Cert, p.Key, err)
	}
	p.sum = sum
	p.current.Store(&cert)
	return true, nil
}

func parsePair(certPEM, keyPEM []byte) (tls.Certificate, error) {
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	// It would take a chain that is half written for a shorter one.
	if err == nil && bytes.Count(certPEM, []byte("-----BEGIN CERTIFICATE")) != len(cert.Certificate) {
		err = errors.New("a certificate of the chain is cut short or damaged")
	}
	return cert, err
}

func checkDates(cert *tls.Certificate) error {
	now := time.Now()
	if now.After(cert.Leaf.NotAfter) {
		return fmt.Errorf("it expired at %s", cert.Leaf.NotAfter.Format(time.RFC3339))
	}
	if now.Before(cert.Leaf.NotBefore) {
		return fmt.Errorf("it is not valid before %s", cert.Leaf.NotBefore.Format(time.RFC3339))
	}
	return nil
}

// readFile drops the byte order mark that some editors put first.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", path, maxFileBytes)
	}
	data, err := os.ReadFile(path)
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}
