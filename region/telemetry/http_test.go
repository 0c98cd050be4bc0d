package telemetry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"skerry.dev/skerry/proto/api"
)

// codeLabel returns that of the one request which has been counted.
func codeLabel(t *testing.T, registry *prometheus.Registry) string {
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "skerry_requests_total" {
			return family.Metric[0].Label[0].GetValue()
		}
	}
	return ""
}

func routineIsDebug(*Exchange) slog.Level { return slog.LevelDebug }

func TestHowAnAnswerIsCountedAndLogged(t *testing.T) {
	refuse := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { api.Errorf(status, "why").Write(w) }
	}
	abort := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	for name, c := range map[string]struct {
		handler            http.HandlerFunc
		left               bool
		label, level, tail string
	}{
		"an empty answer": {
			handler: func(http.ResponseWriter, *http.Request) {},
			label:   "2xx",
			level:   "DEBUG",
			tail:    "code=200 ms=",
		},
		"a guest's own status": {
			handler: func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "the user's text", 567) },
			label:   "5xx", level: "DEBUG", tail: "code=567 ms=",
		},
		"a status beyond the classes": {
			handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(999) },
			label:   "5xx",
			level:   "DEBUG",
			tail:    "code=999",
		},
		"a bad request":      {handler: refuse(400), label: "400", level: "INFO", tail: "code=400 ms="},
		"a refusal":          {handler: refuse(429), label: "429", level: "INFO", tail: "code=429 error=why"},
		"an outage":          {handler: refuse(503), label: "503", level: "WARN", tail: "code=503 error=why"},
		"a client that left": {handler: abort, left: true, label: "499", level: "INFO", tail: "code=499"},
		"a panic":            {handler: abort, label: "500", level: "WARN", tail: "without an answer"},
		"a stream that broke": {
			handler: func(w http.ResponseWriter, r *http.Request) { w.(http.Flusher).Flush(); abort(w, r) },
			label:   "2xx", level: "INFO", tail: "broke off",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			registry, w := prometheus.NewRegistry(), httptest.NewRecorder()
			requests := NewRequests(Outputs{Metrics: registry},
				slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			if c.left {
				leave()
			}
			func() {
				defer func() { _ = recover() }()
				requests.Serve(w, httptest.NewRequestWithContext(ctx, "GET", "/", nil), KindAPI, "r", Origin{RequestID: "the-id"},
					c.handler, routineIsDebug)
			}()
			label := codeLabel(t, registry)
			if label != c.label || !strings.Contains(log.String(), "level="+c.level) || !strings.Contains(log.String(), c.tail) {
				t.Errorf("it was counted as %s, and logged as %s", label, &log)
			}
			if answered := c.label != "499" && c.label != "500"; answered && w.Header().Get(api.HeaderRequestID) != "the-id" {
				t.Errorf("the answer's headers are %v", w.Header())
			}
		})
	}
}

func TestStreamsAndTunnelsPassThrough(t *testing.T) {
	requests, read := NewRequests(Outputs{}, slog.New(slog.DiscardHandler)), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		guest := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			w.Header().Set(api.HeaderRequestID, "the-guest's")
			_, _ = io.WriteString(w, "a")
			if err := errors.Join(control.EnableFullDuplex(), control.Flush()); err != nil {
				t.Error(err)
			}
			<-read
			conn, _, err := control.Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			_, _ = io.WriteString(conn, "1\r\nb\r\n0\r\n\r\n")
		})
		requests.Serve(w, r, KindPort, "r", Origin{RequestID: "the-id"}, guest, routineIsDebug)
	}))
	defer server.Close()
	resp, err := http.Get(server.URL)
	close(read)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if string(body) != "ab" || err != nil || resp.Header.Get(api.HeaderRequestID) != "the-guest's" {
		t.Errorf("got %q, %v, with %v", body, err, resp.Header)
	}
}

func TestAFloodOfFailuresIsNotAllLogged(t *testing.T) {
	var log bytes.Buffer
	requests := NewRequests(Outputs{}, slog.New(slog.NewTextHandler(&log, nil)))
	requests.failures.SetLimit(0)
	for range 20 * failuresPerSecond {
		requests.Begin(t.Context(), KindAPI, "bad", Origin{RequestID: "id"}).End(Outcome{Failed: true})
	}
	requests.Begin(t.Context(), KindAPI, "good", Origin{RequestID: "id"}).End(Outcome{})
	bad, good := strings.Count(log.String(), "route=bad"), strings.Count(log.String(), "route=good")
	if bad != 10*failuresPerSecond || good != 1 {
		t.Errorf("the log has %d failures and %d successes", bad, good)
	}
}

func TestRoutesAreFewWhateverIsAsked(t *testing.T) {
	for request, want := range map[string]string{
		"POST /process.Process/Start?x=1": "POST /process.Process/Start",
		"POST /contexts/mine/restart":     "POST /contexts/:id/restart",
		"GET /files/mine":                 OtherRoute,
		"BREW /files":                     OtherRoute,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := ServiceRouteOf(httptest.NewRequest(method, path, nil)); got != want {
			t.Errorf("%s is %s, want %s", request, got, want)
		}
	}
}

func TestRedact(t *testing.T) {
	secret := strings.Repeat("0123abcd", 5)
	for text, want := range map[string]string{
		`template "e2b_` + secret + `" was not found`:  `template "e2b_[redacted]" was not found`,
		"skerry_admin_" + secret:                       "skerry_admin_[redacted]",
		`Get "https://h/a/b?signature=s&user=u": EOF`:  `Get "https://h/a/b?[redacted]": EOF`,
		`Get "https://h?token=t": EOF`:                 `Get "https://h?[redacted]": EOF`,
		"dialing socks5://me:p@ss@proxy:1080 failed":   "dialing socks5://[redacted]@proxy:1080 failed",
		"is /var/lib in use? image@sha256:ab, e2b_key": "is /var/lib in use? image@sha256:ab, e2b_key",
	} {
		if got := Redact(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
