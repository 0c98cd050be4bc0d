package api

import "time"

// MaxMetricsBatch is the most sandboxes in one GET /sandboxes/metrics.
const MaxMetricsBatch = 100

// A Metric is one measurement of a sandbox. Sizes are in bytes.
type Metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"` // seconds
	CPUCount      uint32    `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"` // of all its CPUs, since the measurement before
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

// LatestMetrics answers GET /sandboxes/metrics. It leaves out those that do not run.
type LatestMetrics struct {
	Sandboxes map[string]Metric `json:"sandboxes"`
}

// Values of LogEntry.Level, from the least grave.
const (
	LevelDebug = "debug"
	LevelInfo  = "info"
	LevelWarn  = "warn"
	LevelError = "error"
)

// MaxLogEntries is the most entries in one reply, and more than a sandbox keeps.
const MaxLogEntries = 1000

// A LogEntry is something that a sandbox did, or that was done to it. No two of
// a sandbox's are in the same millisecond, so the next one is a cursor.
type LogEntry struct {
	Timestamp time.Time         `json:"timestamp"`
	Level     string            `json:"level"`
	Message   string            `json:"message"`
	Fields    map[string]string `json:"fields"`
}

// Logs answers GET /v2/sandboxes/{id}/logs.
type Logs struct {
	Logs []LogEntry `json:"logs"`
}

// LogsV1 answers GET /sandboxes/{id}/logs, with the same entries in two forms.
type LogsV1 struct {
	Logs       []LogLine  `json:"logs"`
	LogEntries []LogEntry `json:"logEntries"`
}

// A LogLine is a LogEntry whose level, message and fields are one JSON object.
type LogLine struct {
	Timestamp time.Time `json:"timestamp"`
	Line      string    `json:"line"`
}
