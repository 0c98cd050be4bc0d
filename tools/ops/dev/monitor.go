package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/tools/server/monitor"
)

// A world's processes are in namespaces with no way out. So we read their metrics for
// Prometheus, and pass their spans on to the collector.

// These are on loopback, in each namespace.
const (
	relayPort        = 4318
	firstMetricsPort = 9400
)

// readTimeout keeps a stalled process from spoiling the others' scrape.
const readTimeout = 3 * time.Second

// watch serves the metrics and relays the spans, if asked to. It adds to the processes' flags, so it has to be
// called before they first start.
func (w *world) watch(metricsListen string, traces *url.URL) (stop func(), err error) {
	var servers []*http.Server
	stop = func() {
		for _, server := range servers {
			server.Close()
		}
	}
	if metricsListen != "" {
		server, err := w.serveMetrics(metricsListen)
		if err != nil {
			return nil, fmt.Errorf("--metrics-listen: %w", err)
		}
		servers = append(servers, server)
	}
	if traces != nil {
		relay := newRelay(traces)
		servers = append(servers, relay)
		if err := w.serveEverywhere(relay); err != nil {
			stop()
			return nil, fmt.Errorf("relaying spans: %w", err)
		}
	}
	return stop, nil
}

func (w *world) localAddress(port int) string {
	return netip.AddrPortFrom(cmp.Or(w.cfg.loopback, netip.AddrFrom4([4]byte{127, 0, 0, 1})), uint16(port)).String()
}

func newRelay(collector *url.URL) *http.Server {
	return &http.Server{ReadHeaderTimeout: readTimeout, Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = new(*collector)
			r.Out.Host = ""
		},
		ErrorLog: log.New(io.Discard, "", 0), // each process logs that its spans are dropped
	}}
}

func (w *world) serveEverywhere(relay *http.Server) error {
	relayAddress := w.localAddress(relayPort)
	namespaces := w.network
	if len(namespaces) == 0 {
		namespaces = network{"": nil}
	}
	for _, ns := range namespaces {
		var listener net.Listener
		err := within(ns, func() (err error) {
			listener, err = net.Listen("tcp", relayAddress)
			return err
		})
		if err != nil {
			return err
		}
		go func() { _ = relay.Serve(listener) }() // it fails only once it is closed
	}
	for _, p := range w.processes {
		p.args = append(p.args, "--otlp-endpoint=http://"+relayAddress)
	}
	return nil
}

func (w *world) serveMetrics(listen string) (*http.Server, error) {
	var all targets
	for i, p := range w.processes {
		address := w.localAddress(firstMetricsPort + i)
		p.args = append(p.args, "--metrics-listen="+address)
		all = append(all, target{name: p.Name, address: address, ns: p.ns})
	}
	server, err := monitor.ServeMetrics(listen, all, slog.New(slog.DiscardHandler))
	if err == nil {
		fmt.Fprintf(w.cfg.Out, "Every process's metrics are at http://%s/metrics\n", server.Addr)
	}
	return server, err
}

// A target is one process's metrics endpoint.
type target struct {
	name, address string
	ns            *netns.Namespace
}

type targets []target

// Gather implements prometheus.Gatherer. A process that does not answer is left out.
func (all targets) Gather() ([]*dto.MetricFamily, error) {
	read := make(prometheus.Gatherers, len(all))
	var wg sync.WaitGroup
	for i, t := range all {
		wg.Go(func() {
			families, _ := t.read()
			read[i] = prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return families, nil })
		})
	}
	wg.Wait()
	return read.Gather()
}

func (t target) read() (families []*dto.MetricFamily, _ error) {
	transport := &http.Transport{DialContext: t.dial, DisableKeepAlives: true, DisableCompression: true}
	client := http.Client{Timeout: readTimeout, Transport: transport}
	req, err := http.NewRequest(http.MethodGet, "http://"+t.address+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", string(expfmt.NewFormat(expfmt.TypeProtoDelim)))
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	decoder := expfmt.NewDecoder(resp.Body, expfmt.ResponseFormat(resp.Header))
	for {
		family := new(dto.MetricFamily)
		err := decoder.Decode(family)
		if errors.Is(err, io.EOF) {
			return families, nil
		}
		if err != nil {
			return nil, err
		}
		for _, m := range family.Metric { // the Go runtime's metrics do not name their process
			if !slices.ContainsFunc(m.Label, func(l *dto.LabelPair) bool { return l.GetName() == "process" }) {
				m.Label = append(m.Label, &dto.LabelPair{Name: new("process"), Value: &t.name})
			}
		}
		families = append(families, family)
	}
}

func (t target) dial(ctx context.Context, network, address string) (conn net.Conn, _ error) {
	err := within(t.ns, func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
