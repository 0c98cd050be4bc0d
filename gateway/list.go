package gateway

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// The most sandboxes on a page. Clients of the first generation do not page.
const (
	maxPageV1 = 1000
	maxPageV2 = 100
)

// list merges a page from every region.
func (g *gateway) list(c echo.Context) error {
	req, limit, err := readList(c)
	if err != nil {
		return err
	}
	list := []api.Sandbox{}
	req.Limit = uint32(limit) + 1 // one more shows whether there is a next page

	var partial sync.Map
	pages, err := askAll(g, c, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.ListResponse, error) {
		req := proto.CloneOf(req)
		req.Confirming = region.Confirming()
		page, err := regionclient.Call(ctx, region, regionclient.Hasty, req, schedulerpb.SchedulerClient.List)
		if page.GetPartial() {
			partial.Store(region.Name(), true)
		}
		return page, err
	})
	if err != nil {
		return err
	}
	for name := range partial.Range {
		addMissing(c, name.(string))
	}
	var merged []*schedulerpb.Sandbox
	for _, page := range pages {
		merged = append(merged, page.Sandboxes...)
	}
	// One that is moving may be in two regions' pages.
	slices.SortFunc(merged, func(a, b *schedulerpb.Sandbox) int {
		return cmp.Or(schedulerpb.CompareStart(a, b), cmp.Compare(b.Ownership.GetSerial(), a.Ownership.GetSerial()))
	})
	merged = slices.CompactFunc(merged, func(a, b *schedulerpb.Sandbox) bool { return a.Id == b.Id })
	if !req.Ascending {
		slices.Reverse(merged)
	}
	if len(merged) > limit {
		merged = merged[:limit]
		setNextToken(c, merged[limit-1].StartedUnixMs, merged[limit-1].Id)
	}
	for _, sandbox := range merged {
		listed := describe(sandbox)
		listed.Domain = g.hosts.sandboxDomain(c.Request())
		list = append(list, listed)
	}
	return c.JSON(http.StatusOK, list)
}

func readList(c echo.Context) (req *schedulerpb.ListRequest, limit int, err error) {
	req = &schedulerpb.ListRequest{Tenant: tenantOf(c), TemplateId: c.QueryParam("template")}
	if !utf8.ValidString(req.TemplateId) {
		return nil, 0, badRequest("template is not valid UTF-8")
	}
	limit = maxPageV1
	if strings.HasPrefix(c.Path(), "/v2/") {
		limit = maxPageV2
	}
	if limit, req.After, err = readPage(c, limit); err != nil {
		return nil, 0, err
	}
	if text := c.QueryParam("startedAfter"); text != "" {
		after, err := time.Parse(time.RFC3339, text)
		if err != nil {
			return nil, 0, badRequest("startedAfter must be an RFC 3339 time, such as 2026-01-31T12:00:00Z")
		}
		req.StartedAfterUnixMs = after.UnixMilli()
	}
	order := c.QueryParam("order")
	req.Ascending = order == "asc"
	if !req.Ascending && order != "desc" && order != "" {
		return nil, 0, badRequest("order must be asc or desc")
	}
	if req.SkipRunning, req.SkipPaused, err = skippedStates(c.QueryParams()["state"]); err != nil {
		return nil, 0, err
	}
	if c.QueryParam("state") == "" && !strings.HasPrefix(c.Path(), "/v2/") {
		req.SkipPaused = true // clients of the first generation take all that is listed to run
	}
	req.Metadata, err = parseMetadataFilter(c.QueryParam("metadata"))
	return req, limit, err
}

func skippedStates(params []string) (running, paused bool, err error) {
	text := strings.Join(params, ",")
	if text == "" {
		return false, false, nil
	}
	states := strings.Split(text, ",")
	for _, state := range states {
		if state != api.StateRunning && state != api.StatePaused {
			return false, false, badRequest("state must be %s or %s, not %.80q", api.StateRunning, api.StatePaused, state)
		}
	}
	return !slices.Contains(states, api.StateRunning), !slices.Contains(states, api.StatePaused), nil
}

// parseMetadataFilter reads a query string whose keys and values SDKs have
// escaped once more.
func parseMetadataFilter(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	if err != nil {
		return nil, badRequest("metadata must be a query string, such as user=ada&app=prod: %v", err)
	}
	unescape := func(s string) string {
		if plain, err := url.PathUnescape(s); err == nil {
			return plain
		}
		return s // written by hand, with a bare percent sign
	}
	filter := map[string]string{}
	for key, values := range pairs {
		key, value := unescape(key), unescape(values[0])
		if len(values) > 1 {
			return nil, badRequest("metadata names the key %.80q more than once", key)
		}
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, badRequest("metadata is not valid UTF-8")
		}
		filter[key] = value
	}
	return filter, nil
}
