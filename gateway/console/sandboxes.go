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
	maxSearchBytes = 1024
)

var errNoLeader = errors.New("the region has no leader")

// show leaves out the tokens: with those, the operator could enter a sandbox past the audit log.
func show(s *schedulerpb.Sandbox, who auth.Caller) api.ShownSandbox {
	shown := api.ShownSandbox{Sandbox: describe.Sandbox(s), Tenant: s.Tenant, Runtime: s.Runtime, Ancestors: s.Ancestors}
	if who.Scope == api.ScopeOperator && !s.Paused() {
		shown.Node = s.Node
	}
	shown.HasPause = s.Saved != nil
	switch {
	case s.Unreachable:
		shown.Condition = api.ConditionUnreachable
	case s.InTransit:
		shown.Condition = api.ConditionInTransit
	case s.Paused() && s.Suspended:
		shown.Condition = api.ConditionSuspended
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

// forkFromStep answers with only the copy's ID, since the page is never given tokens.
func forkFromStep(starter Starter) echo.HandlerFunc {
	return func(c echo.Context) error {
		var body api.StepFork
		if err := httpx.ReadJSON(c, &body); err != nil {
			return err
		}
		if body.Step == nil {
			return httpx.BadRequest("step is required: the number of a step, or 0 for the state before the first")
		}
		outcomes, err := starter.Fork(c, api.Fork{Step: body.Step, Timeout: body.Timeout})
		if err != nil {
			return err
		}
		if outcomes[0].Error != nil {
			return outcomes[0].Error
		}
		return c.JSON(http.StatusCreated, api.ForkedSandbox{SandboxID: outcomes[0].Sandbox.SandboxID})
	}
}

// searchSandboxes merges a page from every region that has a leader.
func (h *Handlers) searchSandboxes(c echo.Context) error {
	req, limit, err := readSearch(c)
	if err != nil {
		return err
	}
	tenant := auth.TenantOf(c)
	// A tenant may still have sandboxes where it can make no more.
	asked := h.Router.RegionsOf(tenant)
	if name := api.RegionName(c.QueryParam("region")); name != "" {
		asked = slices.DeleteFunc(asked, func(r *router.Region) bool { return r.Name() != name })
		if len(asked) == 0 || !h.isInView(c.Request().Context(), tenant, asked[0]) {
			return httpx.BadRequest("there is no region %.80q for this key", name)
		}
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
		if (page == nil || page.Partial) && h.concerns(tenant, asked[i].Name()) {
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
	for _, name := range []string{"search", "founder", "tenant"} {
		if text := c.QueryParam(name); len(text) > maxSearchBytes || !utf8.ValidString(text) {
			return nil, 0, httpx.BadRequest("the %s must be UTF-8 of at most %d bytes, and has %d",
				name, maxSearchBytes, len(text))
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
