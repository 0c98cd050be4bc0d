package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

const (
	maxSearchPage  = 500
	maxSearchBytes = 256
)

var errNoLeader = errors.New("the region has no leader")

// show leaves out the tokens: with those, the operator could enter a sandbox past the audit log.
func show(s *schedulerpb.Sandbox, who auth.Caller) api.ShownSandbox {
	shown := api.ShownSandbox{Sandbox: describe.Sandbox(s), Tenant: s.Tenant, Runtime: s.Runtime, Ancestors: s.Ancestors}
	if who.Scope == api.ScopeOperator && !s.Paused() {
		shown.Node = s.Node
	}
	return shown
}

func (h *Handlers) showSandbox(c echo.Context) error {
	sandbox, err := calls.GetSandbox(c, h.Router)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, show(sandbox, auth.CallerOf(c)))
}

// searchSandboxes merges a page from every region that has a leader.
func (h *Handlers) searchSandboxes(c echo.Context) error {
	req, limit, err := readSearch(c)
	if err != nil {
		return err
	}
	// A tenant may still have sandboxes where it can make no more.
	asked := h.Router.RegionsOf(auth.TenantOf(c))
	inView := h.regionsInView(auth.TenantOf(c))
	if name := api.RegionName(c.QueryParam("region")); name != "" {
		if !isAmong(inView, name) {
			return httpx.BadRequest("there is no region %.80q for this key", name)
		}
		asked = slices.DeleteFunc(asked, func(r *router.Region) bool { return r.Name() != name })
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), router.AskTimeout)
	defer cancel()
	search := func(ctx context.Context, region *router.Region) (*schedulerpb.ListResponse, error) {
		if leader := region.Schedulers()[region.Leader()]; leader != nil {
			return leader.Search(ctx, req)
		}
		return nil, errNoLeader
	}
	pages, _ := router.AskEach(ctx, asked, search)

	reply := api.SandboxPage{Sandboxes: []api.ShownSandbox{}}
	var merged []*schedulerpb.Sandbox
	for i, page := range pages {
		merged = append(merged, page.GetSandboxes()...)
		if (page == nil || page.Partial) && slices.Contains(inView, asked[i]) {
			reply.MissingRegions = append(reply.MissingRegions, asked[i].Name())
		}
	}
	// One that is moving may be in two regions' pages.
	slices.SortFunc(merged, func(a, b *schedulerpb.Sandbox) int {
		return cmp.Or(schedulerpb.CompareStart(b, a), cmp.Compare(b.Ownership.GetSerial(), a.Ownership.GetSerial()))
	})
	merged = slices.CompactFunc(merged, func(a, b *schedulerpb.Sandbox) bool { return a.Id == b.Id })
	if len(merged) > limit {
		merged = merged[:limit]
		httpx.SetNextToken(c, merged[limit-1].StartedUnixMs, merged[limit-1].Id)
		reply.NextToken = c.Response().Header().Get(api.HeaderNextToken)
	}
	for _, sandbox := range merged {
		reply.Sandboxes = append(reply.Sandboxes, show(sandbox, auth.CallerOf(c)))
	}
	return c.JSON(http.StatusOK, reply)
}

func readSearch(c echo.Context) (req *schedulerpb.SearchRequest, limit int, err error) {
	req = &schedulerpb.SearchRequest{
		Text:        c.QueryParam("search"),
		Founder:     c.QueryParam("founder"),
		OnlyDurable: c.QueryParam("durable") == "true",
	}
	if req.Tenant, err = auth.TenantInView(c, c.QueryParam("tenant")); err != nil {
		return nil, 0, err
	}
	for _, text := range []string{req.Text, req.Founder, req.Tenant} {
		if len(text) > maxSearchBytes || !utf8.ValidString(text) {
			return nil, 0, httpx.BadRequest("search, founder and tenant must be UTF-8, of at most %d bytes", maxSearchBytes)
		}
	}
	if !slices.Contains([]string{"", "true", "false"}, c.QueryParam("durable")) {
		return nil, 0, httpx.BadRequest("durable must be true or false")
	}
	if req.SkipRunning, req.SkipPaused, err = httpx.SkippedStates(c.QueryParams()["state"]); err != nil {
		return nil, 0, err
	}
	limit, req.After, err = httpx.ReadPage(c, maxSearchPage)
	req.Limit = uint32(limit) + 1 // one more shows whether there is a next page
	return req, limit, err
}
