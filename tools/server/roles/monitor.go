package roles

import (
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/tools/server/monitor"
)

// AddMonitorFlags adds the flags of logs, metrics and traces. They mean the same
// to each role's command, to serve and to dev.
func AddMonitorFlags(flags *pflag.FlagSet, cfg *monitor.Config) {
	AddLogFlags(flags, cfg)
	AddExportFlags(flags, cfg)
}

// AddLogFlags adds the part of AddMonitorFlags that is about the log.
func AddLogFlags(flags *pflag.FlagSet, cfg *monitor.Config) {
	cfg.LogFormat = "text"
	flags.Var((*logFormatFlag)(&cfg.LogFormat), "log-format", "`FORMAT` of the log: text or json")
	flags.Var((*logLevelFlag)(&cfg.LogLevel), "log-level", "the least `LEVEL` that is logged: debug, info, warn or error")
}

// AddExportFlags adds the part of AddMonitorFlags that is about metrics and traces.
func AddExportFlags(flags *pflag.FlagSet, cfg *monitor.Config) {
	flags.Var(checkedFlag{&cfg.MetricsListen, monitor.CheckAddress}, "metrics-listen",
		"`HOST:PORT` at which Prometheus reads /metrics, with no key (default: none)")
	flags.Var(checkedFlag{&cfg.OTLPEndpoint, func(endpoint string) error {
		_, _, err := monitor.TracesURL(endpoint)
		return err
	}}, "otlp-endpoint", "`URL` of a collector that takes traces by OTLP over HTTP; also $OTEL_EXPORTER_OTLP_ENDPOINT")
}

// OpenMonitor is called once in a process. What libraries log then goes its way too.
func OpenMonitor(cfg monitor.Config) (*monitor.Monitor, error) {
	cfg.Log = os.Stderr
	m, err := monitor.Open(cfg)
	if err == nil {
		slog.SetDefault(m.Logger())
	}
	return m, err
}

// A checkedFlag is a string that may be empty, and otherwise has to pass a check.
type checkedFlag struct {
	value *string
	check func(string) error
}

func (f checkedFlag) String() string { return *f.value }
func (f checkedFlag) Type() string   { return "string" }

func (f checkedFlag) Set(text string) error {
	*f.value = text
	if text == "" {
		return nil
	}
	return f.check(text)
}

type logFormatFlag string

func (f *logFormatFlag) String() string { return string(*f) }
func (f *logFormatFlag) Type() string   { return "string" }

func (f *logFormatFlag) Set(text string) error {
	text = strings.ToLower(text)
	if text != "text" && text != "json" {
		return errors.New("use text or json")
	}
	*f = logFormatFlag(text)
	return nil
}

type logLevelFlag slog.Level

func (f *logLevelFlag) String() string { return strings.ToLower(slog.Level(*f).String()) }
func (f *logLevelFlag) Type() string   { return "string" }

func (f *logLevelFlag) Set(text string) error {
	if strings.EqualFold(text, "warning") {
		text = "warn"
	}
	if (*slog.Level)(f).UnmarshalText([]byte(text)) != nil {
		return errors.New("use debug, info, warn or error")
	}
	return nil
}
