package nodepb

// A node itself answers these for the sandbox in HeaderSandbox, also once that is paused
// or has ended. Each gives a JSON array, oldest first, or 404 if the node remembers nothing.
const (
	MetricsPath      = "/skerry/metrics" // of api.Metric
	LatestMetricPath = "/skerry/metrics/latest"
	LogPath          = "/skerry/log" // of api.LogEntry
)
