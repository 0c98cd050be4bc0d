// Package telemetry is how a role shows what it does: metrics, and for each request
// a line in the log and a span, under an ID that follows it from process to process.
//
// Nothing here is global, so several roles can share a process. Package monitor sends
// it all on, and docs/monitoring.md lists it.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/trace"
)

// Outputs are where one role's metrics and spans go. The zero value drops both.
type Outputs struct {
	Metrics prometheus.Registerer
	Tracer  trace.Tracer
}

// Seconds are the buckets of every histogram of time.
var Seconds = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120}

// Counters returns a family of counters. Its labels must have few values: never
// a tenant, a sandbox, or anything else that a client chooses.
func (o Outputs) Counters(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(o.Metrics).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

// Timers is Counters, for histograms of time.
func (o Outputs) Timers(name, help string, labels ...string) *prometheus.HistogramVec {
	options := prometheus.HistogramOpts{Name: name, Help: help, Buckets: Seconds}
	return promauto.With(o.Metrics).NewHistogramVec(options, labels)
}

// OnScrape calls read for each scrape. State that a role keeps anyway then costs nothing
// between scrapes, and a series disappears with the thing that it describes.
func (o Outputs) OnScrape(read func(Scrape)) {
	if o.Metrics != nil {
		o.Metrics.MustRegister(reader(read))
	}
}

type reader func(Scrape)

func (reader) Describe(chan<- *prometheus.Desc)       {}
func (r reader) Collect(out chan<- prometheus.Metric) { r(Scrape{out}) }

// A Scrape takes the values of one moment. Labels are names and values in turn.
type Scrape struct{ out chan<- prometheus.Metric }

// Gauge gives a value that can go up and down.
func (s Scrape) Gauge(name, help string, value float64, labels ...string) {
	s.give(prometheus.GaugeValue, name, help, value, labels)
}

// Flag gives a gauge that is 1 or 0.
func (s Scrape) Flag(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	s.Gauge(name, help, value, labels...)
}

// Counter gives a value that only grows.
func (s Scrape) Counter(name, help string, value float64, labels ...string) {
	s.give(prometheus.CounterValue, name, help, value, labels)
}

// Include gives all that a collector has.
func (s Scrape) Include(c prometheus.Collector) { c.Collect(s.out) }

func (s Scrape) give(kind prometheus.ValueType, name, help string, value float64, pairs []string) {
	labels := prometheus.Labels{}
	for i := 0; i < len(pairs); i += 2 {
		labels[pairs[i]] = pairs[i+1]
	}
	desc := prometheus.NewDesc(name, help, nil, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}
