package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

var logLevels = []string{api.LevelDebug, api.LevelInfo, api.LevelWarn, api.LevelError}

func (g *gateway) routeObservation(e *echo.Echo) {
	e.GET("/sandboxes/metrics", g.latestMetrics, g.requireKey)
	e.GET("/sandboxes/:id/metrics", g.metrics, g.requireKey)
	e.GET("/sandboxes/:id/logs", g.logsV1, g.requireKey)
	e.GET("/v2/sandboxes/:id/logs", g.logs, g.requireKey)
}

// askNode returns what a node remembers of a sandbox, or nil.
func askNode[Item any](ctx context.Context, g *gateway, to *route, id, path string) (items []Item, _ error) {
	ctx, cancel := context.WithTimeout(ctx, nodeWait)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+to.Address+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set(nodepb.HeaderSandbox, id)
	resp, err := g.routes.node(to).transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(&items)
		return items, err
	case http.StatusNotFound:
		return nil, nil
	}
	return nil, fmt.Errorf("it answered %s", resp.Status)
}

// readHistory asks the node where the sandbox in the request's path runs, or last ran.
func readHistory[Item any](g *gateway, c echo.Context, path string) ([]Item, error) {
	_, to, err := callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.LastRoute)
	if err != nil {
		return nil, err
	}
	items, err := askNode[Item](c.Request().Context(), g, to, c.Param("id"), path)
	switch {
	case items != nil && err == nil:
		return items, nil
	case to.Epoch != 0 && err != nil:
		return nil, api.Errorf(http.StatusServiceUnavailable, "the sandbox's node, %s, is unreachable; try again", to.Node)
	case to.Epoch == 0 && !to.Paused: // all that is left of it is why it has ended
		_, _, err = callOwner(g, c, refOf(c), schedulerpb.SchedulerClient.Get)
		return []Item{}, err
	}
	return []Item{}, nil
}

// queryInt reads a parameter that is fallback if it is absent.
func queryInt(c echo.Context, name, unit string, fallback, most int64) (int64, error) {
	text := c.QueryParam(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, badRequest("%s must be a whole number of %s, from 0 to %d", name, unit, most)
	}
	return n, nil
}

func (g *gateway) metrics(c echo.Context) error {
	const unit, latest = "seconds since 1970", 1 << 36 // a time in milliseconds is beyond it
	start, err := queryInt(c, "start", unit, 0, latest)
	if err != nil {
		return err
	}
	end, err := queryInt(c, "end", unit, latest, latest)
	if err != nil {
		return err
	}
	if end < start {
		return badRequest("end is before start")
	}
	metrics, err := readHistory[api.Metric](g, c, nodepb.MetricsPath)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, slices.DeleteFunc(metrics, func(m api.Metric) bool { return m.TimestampUnix < start || m.TimestampUnix > end }))
}

// latestMetrics leaves out whatever does not run, is another's, or cannot be reached.
func (g *gateway) latestMetrics(c echo.Context) error {
	ids := strings.FieldsFunc(strings.Join(c.QueryParams()["sandbox_ids"], ","), func(r rune) bool { return r == ',' })
	if len(ids) == 0 || len(ids) > api.MaxMetricsBatch {
		return badRequest("sandbox_ids must list 1 to %d IDs, with commas between them", api.MaxMetricsBatch)
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), nodeWait)
	defer cancel()
	reply, tenant := api.LatestMetrics{Sandboxes: map[string]api.Metric{}}, tenantOf(c)
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, id := range slices.DeleteFunc(ids, func(id string) bool { return g.regionOf(id) == nil }) {
		asking.Go(func() {
			_, to, _ := callHolder(ctx, g, id, &schedulerpb.Ref{Tenant: tenant, Id: id}, schedulerpb.SchedulerClient.LastRoute)
			if to.GetEpoch() == 0 {
				return
			}
			if latest, err := askNode[api.Metric](ctx, g, to, id, nodepb.LatestMetricPath); err == nil && len(latest) > 0 {
				mu.Lock()
				defer mu.Unlock()
				reply.Sandboxes[id] = latest[0]
			}
		})
	}
	asking.Wait()
	return c.JSON(http.StatusOK, reply)
}

// readLog returns the entries that a request asks for. from names its parameter
// for the time of the first.
func (g *gateway) readLog(c echo.Context, from string) ([]api.LogEntry, error) {
	direction, search, least := c.QueryParam("direction"), c.QueryParam("search"), 0
	backward, first := direction == "backward", int64(0)
	if backward {
		first = math.MaxInt64
	} else if direction != "" && direction != "forward" {
		return nil, badRequest("direction must be forward or backward")
	}
	if level := c.QueryParam("level"); level != "" {
		least = slices.Index(logLevels, level)
		if least < 0 {
			return nil, badRequest("level must be one of %s", strings.Join(logLevels, ", "))
		}
	}
	first, err := queryInt(c, from, "milliseconds since 1970", first, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	limit, err := queryInt(c, "limit", "entries", api.MaxLogEntries, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	entries, err := readHistory[api.LogEntry](g, c, nodepb.LogPath)
	entries = slices.DeleteFunc(entries, func(e api.LogEntry) bool {
		at := e.Timestamp.UnixMilli()
		return backward && at > first || !backward && at < first || slices.Index(logLevels, e.Level) < least || !strings.Contains(e.Message, search)
	})
	if backward {
		slices.Reverse(entries)
	}
	return entries[:min(len(entries), int(limit))], err
}

func (g *gateway) logs(c echo.Context) error {
	entries, err := g.readLog(c, "cursor")
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, api.Logs{Logs: entries})
}

func (g *gateway) logsV1(c echo.Context) error {
	entries, err := g.readLog(c, "start")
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
