package skerry

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
)

// The calls in this file also work for a sandbox that is paused, or has lately ended.

// LogOptions choose entries. All may be left out.
type LogOptions struct {
	// After is the time of the last entry that the caller has.
	After time.Time
	// Level is the least grave that is wanted, such as api.LevelWarn.
	Level string
	// Search is text that the message has to hold.
	Search string
}

// Logs returns what a sandbox did, and what was done to it, oldest first.
func (c *Client) Logs(ctx context.Context, id string, opts LogOptions) ([]api.LogEntry, error) {
	query := url.Values{
		"direction": {"forward"},
		"limit":     {strconv.Itoa(api.MaxLogEntries)},
		"level":     {opts.Level},
		"search":    {opts.Search},
	}
	if !opts.After.IsZero() {
		query.Set("cursor", strconv.FormatInt(opts.After.UnixMilli()+1, 10))
	}
	path := withQuery("/v2/sandboxes/"+url.PathEscape(id)+"/logs", query)
	reply, err := call[api.Logs](ctx, c, http.MethodGet, path, nil)
	return reply.Logs, err
}

// Metrics returns a sandbox's measurements, oldest first. Either bound may be zero.
func (c *Client) Metrics(ctx context.Context, id string, start, end time.Time) ([]api.Metric, error) {
	query := url.Values{}
	for name, bound := range map[string]time.Time{"start": start, "end": end} {
		if !bound.IsZero() {
			query.Set(name, strconv.FormatInt(bound.Unix(), 10))
		}
	}
	return call[[]api.Metric](ctx, c, http.MethodGet, withQuery("/sandboxes/"+url.PathEscape(id)+"/metrics", query), nil)
}
