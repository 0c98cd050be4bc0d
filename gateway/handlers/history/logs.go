package history

import (
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

var logLevels = []string{api.LevelDebug, api.LevelInfo, api.LevelWarn, api.LevelError}

// readLog returns the entries that a request asks for. from names its parameter
// for the time of the first.
func (h *Handlers) readLog(c echo.Context, from string) ([]api.LogEntry, error) {
	var backward bool
	var first int64
	switch c.QueryParam("direction") {
	case "", "forward":
	case "backward":
		backward = true
		first = math.MaxInt64
	default:
		return nil, httpx.BadRequest("direction must be forward or backward")
	}
	least := 0
	if level := c.QueryParam("level"); level != "" {
		least = slices.Index(logLevels, level)
		if least < 0 {
			return nil, httpx.BadRequest("level must be one of %s", strings.Join(logLevels, ", "))
		}
	}
	first, err := httpx.QueryInt(c, from, "milliseconds since 1970", first, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	limit, err := httpx.QueryInt(c, "limit", "entries", api.MaxLogEntries, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	entries, err := readHistory[api.LogEntry](h, c, nodepb.LogPath)
	search := c.QueryParam("search")
	entries = slices.DeleteFunc(entries, func(e api.LogEntry) bool {
		at := e.Timestamp.UnixMilli()
		if backward && at > first || !backward && at < first {
			return true
		}
		return slices.Index(logLevels, e.Level) < least || !strings.Contains(e.Message, search)
	})
	if backward {
		slices.Reverse(entries)
	}
	return entries[:min(len(entries), int(limit))], err
}

// Logs serves the log of the sandbox in the path.
func (h *Handlers) Logs(c echo.Context) error {
	entries, err := h.readLog(c, "cursor")
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, api.Logs{Logs: entries})
}

func (h *Handlers) logsV1(c echo.Context) error {
	entries, err := h.readLog(c, "start")
	if err != nil {
		return err
	}
	reply := api.LogsV1{Logs: []api.LogLine{}, LogEntries: entries}
	for _, e := range entries {
		fields := map[string]string{"level": e.Level, "message": e.Message}
		maps.Copy(fields, e.Fields)
		line, _ := json.Marshal(fields) // strings cannot fail
		reply.Logs = append(reply.Logs, api.LogLine{Timestamp: e.Timestamp, Line: string(line)})
	}
	return c.JSON(http.StatusOK, reply)
}
