package monitor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/tools/server/monitor/collectortest"
)

type sharedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *sharedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *sharedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func open(t *testing.T, cfg Config) (*Monitor, *sharedLog) {
	t.Helper()
	log := new(sharedLog)
	cfg.Log = log
	m, err := Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m, log
}

func requestsOf(t *testing.T, m *Monitor, role identity.Role, region, name string) *telemetry.Requests {
	logger, out := m.Role(identitytest.NewIssuer(t)(role, region, name))
	return telemetry.NewRequests(out, logger)
}

var succeeded = telemetry.Outcome{Code: "ok"}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestRolesShareOneListener(t *testing.T) {
	m, _ := open(t, Config{MetricsListen: "127.0.0.1:0"})
	for _, requests := range []*telemetry.Requests{
		requestsOf(t, m, identity.Gateway, "", "g"),
		requestsOf(t, m, identity.Node, "fra", "n"),
	} {
		requests.Begin(t.Context(), "api", "r", telemetry.Origin{}).End(succeeded)
	}
	resp, err := http.Get("http://" + m.metrics.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	wantIn(t, string(text), "\ngo_goroutines ", `skerry_build_info{go="go`,
		`skerry_requests_total{code="ok",kind="api",process="g",role="gateway",route="r"} 1`,
		`skerry_requests_total{code="ok",kind="api",process="n",region="fra",role="node",route="r"} 1`)

	_, err = Open(Config{Log: io.Discard, MetricsListen: m.metrics.Addr})
	if err == nil || !strings.Contains(err.Error(), "--metrics-listen") {
		t.Errorf("a port in use gave %v", err)
	}
}

func TestLogHoldsNoSecrets(t *testing.T) {
	key := "e2b_" + strings.Repeat("5ec2", 10)
	for _, format := range []string{"text", "JSON"} {
		m, log := open(t, Config{LogFormat: format})
		signed := &url.Error{Op: "Get", URL: "https://u:5ec2@blobs.example/layer?X-Amz-Signature=5ec2", Err: io.EOF}
		m.Logger().With("early", key).WithGroup("g").Error("about "+key, "error", signed, "plain", 7)
		wantIn(t, log.String(), "blobs.example/layer?[redacted]", "e2b_[redacted]", "plain")
		if strings.Contains(log.String(), "5ec2") {
			t.Errorf("a secret is in %s", log)
		}
		if isJSON := json.Valid([]byte(log.String())); isJSON != (format == "JSON") {
			t.Errorf("in %s: %s", format, log)
		}
	}
}

func TestRoutineLinesComeLateButInOrder(t *testing.T) {
	m, log := open(t, Config{})
	requests := requestsOf(t, m, identity.Gateway, "", "g")
	serve := func(id string) {
		requests.Begin(t.Context(), "api", "r", telemetry.Origin{RequestID: id}).End(succeeded)
	}
	serve("first")
	m.Logger().Info("second")
	first, second := strings.Index(log.String(), "first"), strings.Index(log.String(), "second")
	if first < 0 || second < first {
		t.Errorf("a line that is no request's has to be written at once, after the earlier ones:\n%s", log)
	}
	serve("third")
	for deadline := time.Now().Add(time.Minute); !strings.Contains(log.String(), "third"); time.Sleep(batchWait / 4) {
		if time.Now().After(deadline) {
			t.Fatal("a request's line is never written by itself")
		}
	}
	serve("last")
	m.Close()
	wantIn(t, log.String(), "last")
}

func TestLevel(t *testing.T) {
	m, log := open(t, Config{LogLevel: slog.LevelWarn})
	requests := requestsOf(t, m, identity.Gateway, "", "g")
	requests.Begin(t.Context(), "api", "r", telemetry.Origin{RequestID: "fine"}).End(succeeded)
	broken := requests.Begin(t.Context(), "api", "r", telemetry.Origin{RequestID: "broken"})
	broken.End(telemetry.Outcome{Level: slog.LevelWarn})
	m.Close()
	if strings.Contains(log.String(), "fine") || !strings.Contains(log.String(), "broken") {
		t.Errorf("at level warn:\n%s", log)
	}
}

func TestTracesURL(t *testing.T) {
	for _, c := range []struct{ flag, env, want string }{
		{"", "", "<nil>"},
		{"http://c:4318", "", "http://c:4318/v1/traces"},
		{"https://c/otlp/", "", "https://c/otlp/v1/traces"},
		{"http://c/v1/traces", "", "http://c/v1/traces"},
		{"http://flag", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://env OTEL_SDK_DISABLED=true", "http://flag/v1/traces"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=http://c", "http://c/v1/traces"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://d/spans", "http://d/spans"},
		{"", "OTEL_TRACES_EXPORTER=otlp", "http://localhost:4318/v1/traces"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_TRACES_EXPORTER=none", "<nil>"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_SDK_DISABLED=TRUE", "<nil>"},
		{"", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "<nil>"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "not gRPC"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=c:4318", "OTEL_EXPORTER_OTLP_ENDPOINT must be"},
		{"http://user:password@c", "", "--otlp-endpoint must be"},
	} {
		t.Run(c.flag+" "+c.env, func(t *testing.T) {
			for _, name := range []string{
				"SDK_DISABLED", "TRACES_EXPORTER",
				"EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_PROTOCOL",
			} {
				t.Setenv("OTEL_"+name, "")
			}
			for pair := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			u, exported, err := TracesURL(c.flag)
			if err != nil {
				wantIn(t, err.Error(), c.want)
				return
			}
			got := "<nil>"
			if exported {
				got = u.String()
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestOneTraceCrossesAProcessThatDoesNotTrace(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=ours")
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test")
	collector := collectortest.Start(t)
	m, log := open(t, Config{OTLPEndpoint: collector.URL})
	untraced := telemetry.NewRequests(telemetry.Outputs{}, slog.New(slog.DiscardHandler))

	first := requestsOf(t, m, identity.Gateway, "", "g").Begin(t.Context(), "api", "first",
		telemetry.Origin{RequestID: "the-request"})
	ctx, step := telemetry.Call(telemetry.Carry(context.Background(), first), "call", "s")
	middle := untraced.Begin(t.Context(), "call", "middle", telemetry.OriginOf(ctx))
	last := requestsOf(t, m, identity.Node, "fra", "n").Begin(t.Context(), "command", "last", telemetry.OriginOf(middle))
	last.End(telemetry.Outcome{Level: slog.LevelWarn, Problem: "GET /files?signature=s: \xff"})
	step.End(errors.New("it failed"))
	first.End(succeeded)
	m.Close()

	spans := map[string]collectortest.Span{}
	for _, s := range collector.Spans() {
		spans[s.Name] = s
	}
	isChain := spans["call"].Parent == spans["first"].ID && spans["last"].Parent == spans["call"].ID
	if len(spans) != 3 || !isChain || spans["last"].Trace != spans["first"].Trace {
		t.Fatalf("the spans are %+v", spans)
	}
	for name, want := range map[string]string{
		"service.name": "skerry-node", "service.instance.id": "n",
		"cloud.region": "fra", "deployment.environment.name": "test",
		"skerry.request_id": "the-request", "skerry.error": "GET /files?[redacted] ?",
	} {
		if got := spans["last"].Attributes[name]; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if spans["first"].Failed || !spans["last"].Failed || collector.Header().Get("X-Team") != "ours" {
		t.Errorf("the spans are %+v, with the header %v", spans, collector.Header())
	}
	wantIn(t, log.String(), "trace_id="+spans["first"].Trace)
}

// The collector holds its first export until the test ends, so whatever waited for it would hang.
func TestNothingWaitsForAStalledCollector(t *testing.T) {
	reached, ended := make(chan struct{}), make(chan struct{})
	note := sync.OnceFunc(func() { close(reached) })
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		note()
		<-ended
	}))
	defer collector.Close()
	defer close(ended)
	t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
	t.Setenv("OTEL_BSP_EXPORT_TIMEOUT", "3600000")
	m, log := open(t, Config{OTLPEndpoint: collector.URL, LogLevel: slog.LevelWarn})
	requests := requestsOf(t, m, identity.Gateway, "", "g")
	for range 2 {
		for range 5000 { // more than the queue holds
			requests.Begin(t.Context(), "api", "r", telemetry.Origin{RequestID: "id"}).End(succeeded)
		}
		<-reached
	}
	m.Close()
	wantIn(t, log.String(), "the collector did not answer")
}
