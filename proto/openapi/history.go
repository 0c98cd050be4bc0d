package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	logQuery := func(from string) []Param {
		return []Param{
			integer(from, "The time to read from, in Unix milliseconds."), integer("limit", "The most entries to give."),
			text("direction", "forward, or backward from the newest."), text("level", "The least grave level to give."),
			text("search", "Text that a message must hold."),
		}
	}
	area("Metrics and logs", "What a sandbox's node remembers of it, also once it is paused or has ended.",
		Operation{
			Route:   "GET /sandboxes/:id/metrics",
			Summary: "List a sandbox's use of CPU, memory and disk, oldest first",
			Replies: Replies{200: []api.Metric{}},
			Query: []Param{
				integer("start", "The earliest time, in Unix seconds."),
				integer("end", "The latest time, in Unix seconds."),
			},
		},
		Operation{
			Route:   "GET /sandboxes/metrics",
			Summary: "Give the latest measurement of each of these sandboxes that runs",
			Query:   []Param{text("sandbox_ids", "From 1 to 100, with commas between them.")},
			Replies: Replies{200: api.LatestMetrics{}},
		},
		Operation{
			Route:   "GET /v2/sandboxes/:id/logs",
			Summary: "Read a sandbox's log",
			Query:   logQuery("cursor"),
			Replies: Replies{200: api.Logs{}},
		},
		Operation{
			Route:   "GET /sandboxes/:id/logs",
			Summary: "Read a sandbox's log, as older clients do",
			Query:   logQuery("start"),
			Replies: Replies{200: api.LogsV1{}},
		},
	)
	explain[api.Metric]("cpuUsedPct", "Of all its CPUs, since the measurement before.")
	for _, field := range []string{"memUsed", "memTotal", "memCache", "diskUsed", "diskTotal"} {
		explain[api.Metric](field, "Bytes.")
	}
	explain[api.LogEntry]("timestamp", "No two of a sandbox's entries have the same millisecond.")
	explain[api.LogEntry]("level", "How grave it is.", api.LevelDebug, api.LevelInfo, api.LevelWarn, api.LevelError)
	explain[api.LogLine]("line", "The entry's level, message and fields, as one JSON object.")
}
