package monitor

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"golang.org/x/net/netutil"
)

const (
	maxScrapes     = 8
	maxConnections = 64
	scrapeTimeout  = 30 * time.Second
)

// Gather implements prometheus.Gatherer.
func (m *Monitor) Gather() ([]*dto.MetricFamily, error) {
	m.mu.Lock()
	registries := m.registries
	m.mu.Unlock()
	return registries.Gather()
}

// ServeMetrics answers GET /metrics at an address, until the server is closed.
func ServeMetrics(address string, metrics prometheus.Gatherer, logger *slog.Logger) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	errorLog := slog.NewLogLogger(logger.Handler(), slog.LevelWarn)
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{
		ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	}))
	server := &http.Server{
		Addr: listener.Addr().String(), Handler: routes, ErrorLog: errorLog,
		ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10,
	}
	go func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) }() // it fails only once it is closed
	logger.Info("serving metrics", "url", "http://"+server.Addr+"/metrics")
	return server, nil
}

// CheckAddress finds a bad address for ServeMetrics before anything is started.
func CheckAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if _, notNumber := strconv.ParseUint(port, 10, 16); err != nil || notNumber != nil {
		return errors.New("use HOST:PORT, such as 127.0.0.1:9464")
	}
	return nil
}
