package sandboxes

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// maxPageV1 is the most sandboxes on a page for clients of the first generation, which do not page.
const maxPageV1 = 1000

// list merges a page from every region.
func (h *Handlers) list(c echo.Context) error {
	req, limit, err := readList(c)
	if err != nil {
		return err
	}
	list := []api.Sandbox{}
	req.Limit = uint32(limit) + 1 // one more shows whether there is a next page

	var partial sync.Map
	ask := func(ctx context.Context, region *router.Region) (*schedulerpb.ListResponse, error) {
		req := proto.CloneOf(req)
		req.Confirming = region.Confirming()
		page, err := router.CallQuickly(ctx, region, req, schedulerpb.SchedulerClient.List)
		if page.GetPartial() {
			partial.Store(region.Name(), true)
		}
		return page, err
	}
	pages, err := calls.AskAll(c, h.Router, ask)
	if err != nil {
		return err
	}
	for name := range partial.Range {
		httpx.AddMissing(c, name.(string))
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
		httpx.SetNextToken(c, merged[limit-1].StartedUnixMs, merged[limit-1].Id)
	}
	for _, sandbox := range merged {
		listed := describe.Sandbox(sandbox)
		listed.Domain = h.Hosts.SandboxDomain(c.Request())
		list = append(list, listed)
	}
	return c.JSON(http.StatusOK, list)
}

func readList(c echo.Context) (req *schedulerpb.ListRequest, limit int, err error) {
	req = &schedulerpb.ListRequest{Tenant: auth.TenantOf(c), TemplateId: c.QueryParam("template")}
	if !utf8.ValidString(req.TemplateId) {
		return nil, 0, httpx.BadRequest("template is not valid UTF-8")
	}
	limit = maxPageV1
	if isV2(c) {
		limit = httpx.MaxPage
	}
	if limit, req.After, err = httpx.ReadPage(c, limit); err != nil {
		return nil, 0, err
	}
	if text := c.QueryParam("startedAfter"); text != "" {
		after, err := time.Parse(time.RFC3339, text)
		if err != nil {
			return nil, 0, httpx.BadRequest("startedAfter must be an RFC 3339 time, such as 2026-01-31T12:00:00Z")
		}
		req.StartedAfterUnixMs = after.UnixMilli()
	}
	order := c.QueryParam("order")
	req.Ascending = order == "asc"
	if !req.Ascending && order != "desc" && order != "" {
		return nil, 0, httpx.BadRequest("order must be asc or desc")
	}
	if req.SkipRunning, req.SkipPaused, err = httpx.SkippedStates(c.QueryParams()["state"]); err != nil {
		return nil, 0, err
	}
	if c.QueryParam("state") == "" && !isV2(c) {
		req.SkipPaused = true // clients of the first generation take all that is listed to run
	}
	req.Metadata, err = parseMetadataFilter(c.QueryParam("metadata"))
	return req, limit, err
}

// parseMetadataFilter reads a query string whose keys and values SDKs have
// escaped once more.
func parseMetadataFilter(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	if err != nil {
		return nil, httpx.BadRequest("metadata must be a query string, such as user=ada&app=prod: %v", err)
	}
	unescape := func(s string) string {
		if plain, err := url.PathUnescape(s); err == nil {
			return plain
		}
		return s // written by hand, with a bare percent sign
	}
	filter := map[string]string{}
	for key, values := range pairs {
		key := unescape(key)
		value := unescape(values[0])
		if len(values) > 1 {
			return nil, httpx.BadRequest("metadata names the key %.80q more than once", key)
		}
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, httpx.BadRequest("metadata is not valid UTF-8")
		}
		filter[key] = value
	}
	return filter, nil
}
