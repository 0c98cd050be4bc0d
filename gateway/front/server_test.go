package front

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
)

func TestDrainSendsClientsAwayAndLetsRequestsFinish(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		release := make(chan struct{})
		s := start(t, p, Config{Drain: Drain{Delay: quiet, Timeout: 2 * maxWait}}, blocking(release))
		waiting := s.stream("/wait")
		s.equal(s.fetch("/", nil), "hello")
		s.stop()
		dials := s.dials.Load()
		s.equal(s.fetch("/", nil), "hello") // on the connection that it has
		s.equal(s.dials.Load(), dials)
		s.eventually("it has to connect again", func() bool { return s.fetch("/", nil) == "hello" && s.dials.Load() > dials })
		s.eventually("the listener is closed", func() bool { return !s.admits() })
		close(release)
		s.equal(s.rest(waiting), "begun, hello")
		s.await("the server stops", s.stopped)
	})
}

func TestDrainTellsIdleConnectionsOfHTTP2ToGoAway(t *testing.T) {
	t.Parallel()
	s := start(t, h2, Config{Drain: Drain{Timeout: maxWait}}, hello)
	_, frames := s.dialH2(1<<16, true)
	for {
		frame, err := frames.ReadFrame()
		s.check(err)
		if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
			s.stop()
		} else if away, ok := frame.(*http2.GoAwayFrame); ok {
			s.equal(away.ErrCode, http2.ErrCodeNo)
			return
		}
	}
}

func TestDrainWaitsForUpgradedConnections(t *testing.T) {
	t.Parallel()
	s := start(t, secure, Config{Drain: Drain{Timeout: 2 * maxWait}}, blocking(nil))
	conn := s.upgraded()
	s.stop()
	time.Sleep(bound)
	fmt.Fprintln(conn, "still there")
	s.equal(s.rest(conn), "still there\n")
	s.await("the server stops", s.stopped)
}

func TestDrainEndsWhatOutlastsIt(t *testing.T) {
	each(t, func(t *testing.T, p protocol) {
		s := start(t, p, Config{Drain: Drain{Timeout: bound}}, blocking(nil))
		waiting := s.stream("/wait")
		if p != h2 {
			defer s.wantClosed(s.upgraded())
		}
		s.stop()
		s.await("the server stops", s.stopped)
		if _, err := io.ReadAll(waiting); err == nil {
			t.Error("the answer seemed whole")
		}
	})
}

// BenchmarkServe compares this server with a bare one of net/http.
func BenchmarkServe(b *testing.B) {
	for _, size := range []int{200, 16 << 20} {
		answer := make([]byte, size)
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			for rest := answer; len(rest) > 0; rest = rest[min(len(rest), 64<<10):] {
				_, _ = w.Write(rest[:min(len(rest), 64<<10)])
			}
		})
		bare := func(ctx context.Context, listener net.Listener, certs *tls.Config) error {
			server := &http.Server{Handler: handler, TLSConfig: certs, ReadHeaderTimeout: maxWait, IdleTimeout: maxWait}
			context.AfterFunc(ctx, func() { server.Close() })
			if certs != nil {
				_ = server.ServeTLS(listener, "", "")
			} else {
				_ = server.Serve(listener)
			}
			return nil
		}
		for _, p := range []protocol{plain, h2} {
			b.Run(fmt.Sprintf("%d/%s/bare", size, p), func(b *testing.B) { measure(b, startWith(b, p, bare), size) })
			b.Run(fmt.Sprintf("%d/%s/bounded", size, p), func(b *testing.B) { measure(b, start(b, p, Config{}, handler), size) })
		}
	}
}

func measure(b *testing.B, s *site, size int) {
	b.SetBytes(int64(size))
	b.ReportAllocs()
	for b.Loop() {
		resp, err := s.client.Post(s.url("/"), "", strings.NewReader("{}"))
		s.check(err)
		_, err = io.Copy(io.Discard, resp.Body)
		s.check(err)
		resp.Body.Close()
	}
}
