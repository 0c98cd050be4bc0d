package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
)

// TracesPath is where a collector takes spans, under its endpoint.
const TracesPath = "/v1/traces"

// TracesURL returns where spans go, by a flag's endpoint or else by OpenTelemetry's
// variables. exported is false if they go nowhere.
func TracesURL(endpoint string) (to *url.URL, exported bool, err error) {
	c := collector{endpoint: endpoint, path: TracesPath, source: "--otlp-endpoint"}
	if endpoint == "" {
		c, err = collectorOfVariables()
	}
	if err != nil || c.endpoint == "" {
		return nil, false, err
	}
	to, err = url.Parse(c.endpoint)
	if err != nil || !isCollectorURL(to) {
		return nil, false, fmt.Errorf("%s must be a collector's URL, such as http://127.0.0.1:4318; "+
			"credentials go in OTEL_EXPORTER_OTLP_HEADERS", c.source)
	}
	if !strings.HasSuffix(to.Path, c.path) {
		to.Path = strings.TrimSuffix(to.Path, "/") + c.path
	}
	return to, true, nil
}

func isCollectorURL(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	return isHTTP && u.Host != "" && u.User == nil && u.RawQuery == ""
}

// A collector is where spans go, as the operator has written it.
type collector struct {
	// endpoint is empty if they go nowhere.
	endpoint string
	// path is added to the endpoint.
	path string
	// source is the flag or the variable, for errors.
	source string
}

func collectorOfVariables() (collector, error) {
	c := collector{source: "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"}
	if os.Getenv(c.source) == "" {
		c = collector{source: "OTEL_EXPORTER_OTLP_ENDPOINT", path: TracesPath}
	}
	c.endpoint = os.Getenv(c.source)
	exporter := strings.ToLower(os.Getenv("OTEL_TRACES_EXPORTER"))
	if exporter == "otlp" && c.endpoint == "" {
		c.endpoint = "http://localhost:4318"
	}
	if c.endpoint == "" || exporter == "none" || strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return collector{}, nil
	}
	protocol := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL"))
	if protocol == "grpc" {
		return collector{}, errors.New("spans go by OTLP over HTTP, not gRPC: " +
			"set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and use the collector's port 4318, " +
			"or set OTEL_TRACES_EXPORTER=none")
	}
	return c, nil
}

// traces share one connection to the collector. Each role has a provider, so that it is
// a service of its own.
type traces struct {
	exporter sdktrace.SpanExporter
	logger   *slog.Logger
	warnings rate.Sometimes

	mu        sync.Mutex
	providers []*sdktrace.TracerProvider
}

func openTraces(to *url.URL, logger *slog.Logger) (*traces, error) {
	exporter, err := otlptracehttp.New(context.Background(), otlptracehttp.WithEndpointURL(to.String()))
	if err != nil {
		return nil, fmt.Errorf("exporting spans: %w", err)
	}
	logger.Info("exporting spans", "url", to.String())
	return &traces{exporter: exporter, logger: logger, warnings: rate.Sometimes{Interval: time.Minute}}, nil
}

func (t *traces) tracer(id identity.ID, out telemetry.Outputs) trace.Tracer {
	attrs := []attribute.KeyValue{
		attribute.String("service.name", "skerry-"+string(id.Role)),
		attribute.String("service.instance.id", id.Name),
		attribute.String("service.version", release.Version()),
	}
	if id.Region != "" {
		attrs = append(attrs, attribute.String("cloud.region", id.Region))
	}
	service, _ := resource.Merge(resource.NewSchemaless(attrs...), resource.Environment()) // only schemas conflict
	spans := out.Counters("skerry_spans_total", "Spans that were sent to the collector.", "outcome")
	// The batcher's queue is bounded, and drops spans rather than wait.
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service),
		sdktrace.WithBatcher(roleExporter{t, spans.WithLabelValues("exported"), spans.WithLabelValues("failed")}))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.providers = append(t.providers, provider)
	return provider.Tracer("skerry.dev/skerry")
}

func (t *traces) close(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var errs []error
	for _, provider := range t.providers {
		errs = append(errs, provider.Shutdown(ctx))
	}
	return errors.Join(append(errs, t.exporter.Shutdown(ctx))...)
}

type roleExporter struct {
	*traces
	exported, failed prometheus.Counter
}

// ExportSpans keeps its errors from the SDK, which would log every one.
func (e roleExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := e.exporter.ExportSpans(ctx, spans); err != nil {
		e.failed.Add(float64(len(spans)))
		e.warnings.Do(func() { e.logger.Warn("spans are being dropped", "error", err) })
	} else {
		e.exported.Add(float64(len(spans)))
	}
	return nil
}

func (roleExporter) Shutdown(context.Context) error { return nil }
