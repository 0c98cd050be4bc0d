package webhook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

// openEgress has no guard, so it is given only servers of the test's. Package egress tests the real one.
type openEgress struct{ transports atomic.Int32 }

func (e *openEgress) Transport(*networkpb.EgressConfig) (*http.Transport, error) {
	e.transports.Add(1)
	return &http.Transport{}, nil
}

func (*openEgress) Judge(_ context.Context, _ *networkpb.EgressConfig, host string) error {
	if host == "closed.test" {
		return fmt.Errorf("%w by a rule", egress.ErrRefused)
	}
	return errors.New("no such name")
}

func TestWhatCountsAsAccepted(t *testing.T) {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /accepts", func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != "event" || r.Header.Get("Signed") != "yes" {
			t.Errorf("it got %q with %v", body, r.Header)
		}
		w.WriteHeader(http.StatusNoContent)
	})
	routes.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 4096))
		}
	})
	routes.HandleFunc("/refuses", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "private words", http.StatusServiceUnavailable)
	})
	routes.HandleFunc("/hangs-up", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	routes.HandleFunc("/upgrades", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		t.Cleanup(func() { conn.Close() })
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: silence\r\n\r\n")
	})
	routes.Handle("/redirects", http.RedirectHandler("/target", http.StatusTemporaryRedirect))
	routes.HandleFunc("/target", func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	server := httptest.NewServer(routes)
	defer server.Close()

	poster := NewPoster(&openEgress{})
	for path, want := range map[string]string{
		"/accepts":   "",
		"/endless":   "",
		"/refuses":   "it answered 503",
		"/upgrades":  "it answered 101",
		"/hangs-up":  "it closed the connection without an answer",
		"/redirects": "it answered 307, and redirects are not followed; give the webhook the final URL",
	} {
		d := &nodepb.Deliver{Url: server.URL + path, Body: []byte("event"), Headers: map[string]string{"Signed": "yes"}}
		if got := poster.Deliver(t.Context(), d); got.Outcome != nodepb.Outcome_OUTCOME_DONE || got.Undelivered != want {
			t.Errorf("%s: %v; want %q", path, got, want)
		}
	}
}

func TestConnectionsAreOneTenantsAndOneCeilings(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	way := &openEgress{}
	poster := NewPoster(way)
	for _, d := range []*nodepb.Deliver{
		{Tenant: "a"}, {Tenant: "a"}, {Tenant: "b"}, {Tenant: "a", Ceiling: &networkpb.Lists{Deny: []string{"x.test"}}},
	} {
		d.Url = server.URL
		poster.Deliver(t.Context(), d)
	}
	if made := way.transports.Load(); made != 3 {
		t.Errorf("it made %d transports", made)
	}
}

func TestACheckFailsOnlyForARefusal(t *testing.T) {
	way := &openEgress{}
	for host, want := range map[string]string{"closed.test": "refused by a rule", "unknown.test": ""} {
		got := NewPoster(way).Deliver(t.Context(), &nodepb.Deliver{Url: "https://" + host + ":8443/x", OnlyCheck: true})
		if got.Undelivered != want || way.transports.Load() != 0 {
			t.Errorf("%s: %v", host, got)
		}
	}
}
