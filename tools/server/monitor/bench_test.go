package monitor

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/telemetry"
)

// These repeat what the roles' instruments do for one request, with none of its work.
// Traced, they include the export.

type nowhere http.Header

func (n nowhere) Header() http.Header       { return http.Header(n) }
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
func (nowhere) WriteHeader(int)             {}

func benchmark(b *testing.B, once func(requests *telemetry.Requests, r *http.Request)) {
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	defer collector.Close()
	for name, endpoint := range map[string]string{"untraced": "", "traced": collector.URL} {
		b.Run(name, func(b *testing.B) {
			m, err := Open(Config{Log: io.Discard, OTLPEndpoint: endpoint})
			if err != nil {
				b.Fatal(err)
			}
			defer m.Close()
			logger, out := m.Role(identitytest.NewIssuer(b)(identity.Gateway, "", "g"))
			requests := telemetry.NewRequests(out, logger)
			r := httptest.NewRequest("POST", "/process.Process/Start", nil)
			for b.ReportAllocs(); b.Loop(); {
				once(requests, r)
			}
		})
	}
}

func note(r *http.Request, keys ...string) {
	for _, key := range keys {
		telemetry.Note(r.Context(), key, "sjcabcdefghijklmnopqrst")
	}
}

func atLevel(level slog.Level) func(*telemetry.Exchange) slog.Level {
	return func(*telemetry.Exchange) slog.Level { return level }
}

func BenchmarkCreate(b *testing.B) {
	w := nowhere{}
	benchmark(b, func(requests *telemetry.Requests, r *http.Request) {
		clear(w)
		requests.Serve(w, r, telemetry.KindAPI, telemetry.RouteOf(r, "/sandboxes"),
			telemetry.Origin{RequestID: ids.Random()},
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				note(r, "client", "sandbox", "region", "node", "pool", "tenant", "key_id", "target")
				telemetry.Stamp(r)
				ctx, call := telemetry.Call(r.Context(), "call scheduler", "s")
				scheduler := requests.Begin(b.Context(), telemetry.KindCall, "Create", telemetry.OriginOf(ctx))
				ctx, send := telemetry.Call(scheduler, "send to node", "n")
				node := requests.Begin(b.Context(), telemetry.KindCommand, "place", telemetry.OriginOf(ctx))
				for _, key := range []string{"sandbox", "node", "pool"} {
					telemetry.Note(scheduler, key, "sjcabcdefghijklmnopqrst")
					telemetry.Note(node, key, "sjcabcdefghijklmnopqrst")
				}
				node.End(succeeded)
				send.End(nil)
				scheduler.End(succeeded)
				call.End(nil)
			}), atLevel(slog.LevelInfo))
	})
}

func BenchmarkCallIntoASandbox(b *testing.B) {
	w := nowhere{}
	guest := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { note(r, "sandbox") })
	benchmark(b, func(requests *telemetry.Requests, r *http.Request) {
		clear(w)
		requests.Serve(w, r, telemetry.KindSandbox, telemetry.ServiceRouteOf(r),
			telemetry.Origin{RequestID: ids.Random()},
			http.HandlerFunc(func(w http.ResponseWriter, stamped *http.Request) {
				note(stamped, "client", "sandbox", "region", "node")
				telemetry.Stamp(stamped)
				requests.Serve(w, r, telemetry.KindSandbox, telemetry.ServiceRouteOf(r),
					telemetry.OriginIn(stamped.Header), guest,
					atLevel(slog.LevelDebug))
			}), atLevel(slog.LevelInfo))
	})
}
