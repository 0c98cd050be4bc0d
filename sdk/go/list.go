package skerry

import (
	"context"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

// ListOptions choose sandboxes. All may be left out.
type ListOptions struct {
	// Metadata are entries that a sandbox has to have, all of them.
	Metadata map[string]string
	Template string
	// State is api.StateRunning or api.StatePaused.
	State        string
	StartedAfter time.Time
	OldestFirst  bool
	// PageSize is at most 100, which is also the default.
	PageSize int
	// NextToken is that of the page before.
	NextToken string
}

func (o ListOptions) query() url.Values {
	metadata := url.Values{}
	for key, value := range o.Metadata {
		metadata.Set(url.PathEscape(key), url.PathEscape(value)) // E2B's API has them escaped once more
	}
	query := url.Values{
		"metadata":  {metadata.Encode()},
		"template":  {o.Template},
		"state":     {o.State},
		"nextToken": {o.NextToken},
	}
	if !o.StartedAfter.IsZero() {
		query.Set("startedAfter", o.StartedAfter.Format(time.RFC3339Nano))
	}
	if o.OldestFirst {
		query.Set("order", "asc")
	}
	if o.PageSize != 0 {
		query.Set("limit", strconv.Itoa(o.PageSize))
	}
	return query
}

// withQuery leaves out the parameters that are empty.
func withQuery(path string, query url.Values) string {
	maps.DeleteFunc(query, func(name string, _ []string) bool { return query.Get(name) == "" })
	return path + "?" + query.Encode()
}

// A Page is a part of a list.
type Page[Item any] struct {
	Items []Item
	// NextToken is empty on the last page.
	NextToken string
	// MissingRegions did not answer, so what they have is left out.
	MissingRegions []string
}

// ListPage returns one page of the tenant's sandboxes, newest first. They have no tokens.
func (c *Client) ListPage(ctx context.Context, opts ListOptions) (Page[api.Sandbox], error) {
	return getPage[api.Sandbox](ctx, c, "/v2/sandboxes", opts.query())
}

// Sandboxes is ListPage for all pages, which it fetches as they are needed. An error ends it.
func (c *Client) Sandboxes(ctx context.Context, opts ListOptions) iter.Seq2[api.Sandbox, error] {
	return allPages[api.Sandbox](ctx, c, "/v2/sandboxes", opts.query)
}

// List returns the tenant's sandboxes in the regions that answer, newest first.
func (c *Client) List(ctx context.Context) ([]api.Sandbox, error) {
	var all []api.Sandbox
	for sandbox, err := range c.Sandboxes(ctx, ListOptions{}) {
		if err != nil {
			return nil, err
		}
		all = append(all, sandbox)
	}
	return all, nil
}

// Snapshots goes through the tenant's snapshots, newest first: those of one sandbox, or for "" all.
func (c *Client) Snapshots(ctx context.Context, sandboxID string) iter.Seq2[api.Snapshot, error] {
	return allPages[api.Snapshot](ctx, c, "/snapshots", func() url.Values { return url.Values{"sandboxID": {sandboxID}} })
}

func getPage[Item any](ctx context.Context, c *Client, path string, query url.Values) (Page[Item], error) {
	items, header, err := callWith[[]Item](ctx, c, http.MethodGet, withQuery(path, query), http.Header{}, nil)
	missing := strings.FieldsFunc(header.Get(api.HeaderMissingRegions), func(r rune) bool { return r == ',' })
	return Page[Item]{Items: items, NextToken: header.Get(api.HeaderNextToken), MissingRegions: missing}, err
}

func allPages[Item any](
	ctx context.Context, c *Client, path string, firstQuery func() url.Values,
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		query := firstQuery()
		for {
			page, err := getPage[Item](ctx, c, path, query)
			if err != nil {
				yield(*new(Item), err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			query.Set("nextToken", page.NextToken)
			if page.NextToken == "" {
				return
			}
		}
	}
}
