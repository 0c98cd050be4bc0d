// Package collectortest is an OpenTelemetry collector on loopback, for tests.
package collectortest

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// A Span has its IDs in hexadecimal, and its resource's attributes among its own.
type Span struct {
	Trace, ID, Parent, Name string
	Failed                  bool
	Attributes              map[string]string
}

// A Collector keeps all that it is sent.
type Collector struct {
	URL string

	mu     sync.Mutex
	spans  []Span
	header http.Header
}

// Start returns one that ends with the test.
func Start(t testing.TB) *Collector {
	c := new(Collector)
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/traces", func(_ http.ResponseWriter, r *http.Request) {
		var export collectorpb.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err != nil {
			return // its sender has stopped
		} else if err := proto.Unmarshal(body, &export); err != nil {
			t.Errorf("the collector was sent no OTLP: %v", err)
		}
		c.take(&export, r.Header)
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

func (c *Collector) take(export *collectorpb.ExportTraceServiceRequest, header http.Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.header = header
	for _, service := range export.ResourceSpans {
		for _, scope := range service.ScopeSpans {
			for _, s := range scope.Spans {
				c.spans = append(c.spans, Span{
					Trace:      hex.EncodeToString(s.TraceId),
					ID:         hex.EncodeToString(s.SpanId),
					Parent:     hex.EncodeToString(s.ParentSpanId),
					Name:       s.Name,
					Failed:     s.Status.GetCode() == tracepb.Status_STATUS_CODE_ERROR,
					Attributes: mapOf(slices.Concat(service.Resource.Attributes, s.Attributes)),
				})
			}
		}
	}
}

func mapOf(attributes []*commonpb.KeyValue) map[string]string {
	values := map[string]string{}
	for _, a := range attributes {
		values[a.Key] = a.Value.GetStringValue()
	}
	return values
}

// Spans returns those that have come so far.
func (c *Collector) Spans() []Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Header returns that of the latest export.
func (c *Collector) Header() http.Header {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.header
}
