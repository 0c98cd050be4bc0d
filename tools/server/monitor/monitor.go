// Package monitor sends on what the roles of one process show of themselves: it writes
// their log, serves their metrics and exports their spans.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
)

// closeTimeout is all that a dead collector can add to a stop.
const closeTimeout = time.Second

// Config describes a Monitor.
type Config struct {
	// Log takes lines in LogFormat, which is text or json, from LogLevel up.
	Log       io.Writer
	LogFormat string
	LogLevel  slog.Level
	// MetricsListen is HOST:PORT, or empty for no metrics.
	MetricsListen string
	// OTLPEndpoint is a collector's URL. If it is empty, OpenTelemetry's variables decide.
	OTLPEndpoint string
}

// A Monitor is safe for concurrent use.
type Monitor struct {
	lines   *batchWriter
	logger  *slog.Logger
	metrics *http.Server // nil unless they are served
	traces  *traces      // nil unless they are exported

	mu         sync.Mutex
	registries prometheus.Gatherers
}

// Open starts to listen for scrapes. The caller has to Close it.
func Open(cfg Config) (_ *Monitor, err error) {
	m := &Monitor{lines: &batchWriter{out: cfg.Log}}
	if m.logger, err = newLogger(m.lines, cfg.LogFormat, cfg.LogLevel); err != nil {
		return nil, err
	}
	to, exported, err := TracesURL(cfg.OTLPEndpoint)
	if err != nil {
		return nil, err
	}
	if exported {
		if m.traces, err = openTraces(to, m.logger); err != nil {
			return nil, err
		}
	}
	liveHeap := collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile(`^/gc/heap/live:`)}
	m.newRegistry().MustRegister(
		collectors.NewGoCollector(collectors.WithGoCollectorRuntimeMetrics(liveHeap)),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	if cfg.MetricsListen != "" {
		if m.metrics, err = ServeMetrics(cfg.MetricsListen, m, m.logger); err != nil {
			m.Close()
			return nil, fmt.Errorf("--metrics-listen: %w", err)
		}
	}
	return m, nil
}

// Logger is for what belongs to no role.
func (m *Monitor) Logger() *slog.Logger { return m.logger }

// Role returns what one role's Config needs.
func (m *Monitor) Role(creds *identity.Credentials) (*slog.Logger, telemetry.Outputs) {
	labels := prometheus.Labels{"role": string(creds.Role), "process": creds.Name}
	if creds.Region != "" { // a gateway uses the label for the regions that it calls
		labels["region"] = creds.Region
	}
	out := telemetry.Outputs{Metrics: prometheus.WrapRegistererWith(labels, m.newRegistry())}
	out.OnScrape(func(s telemetry.Scrape) {
		s.Gauge("skerry_build_info", "Always 1.", 1, "release", release.Version(), "go", runtime.Version())
		s.Gauge("skerry_certificate_expiry_timestamp_seconds",
			"When the certificate that the process shows to the others runs out.", float64(creds.Expires().Unix()))
	})
	if m.traces != nil {
		out.Tracer = m.traces.tracer(creds.ID, out)
	}
	return m.logger.With("process", creds.Name), out
}

func (m *Monitor) newRegistry() *prometheus.Registry {
	m.mu.Lock()
	defer m.mu.Unlock()
	registry := prometheus.NewRegistry()
	m.registries = append(m.registries, registry)
	return registry
}

// Close sends what is waiting. Lines that come later are still written.
func (m *Monitor) Close() {
	if m.metrics != nil {
		m.metrics.Close()
	}
	if m.traces != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if err := m.traces.close(ctx); errors.Is(err, context.DeadlineExceeded) {
			m.logger.Warn("the last spans were not exported, since the collector did not answer")
		}
	}
	m.lines.flush()
}
