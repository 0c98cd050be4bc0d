// Package snapshots serves a tenant's routes for taking and listing snapshots. As in E2B's API,
// one is used and deleted as a template is.
package snapshots

import (
	"context"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/names"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Handlers serves the routes.
type Handlers struct {
	Router  *router.Router
	Names   *names.Registry
	Catalog *catalog.Catalog
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.POST("/sandboxes/:id/snapshots", h.createSnapshot, guard.RequireKey)
	e.GET("/snapshots", h.listSnapshots, guard.RequireKey)
}

func describeSnapshot(s *schedulerpb.Snapshot) api.Snapshot {
	platform := s.Saved.GetNeeds().GetPlatform()
	d := api.Snapshot{
		SnapshotID:     s.Id,
		Names:          []string{},
		SandboxID:      s.SandboxId,
		CreatedAt:      describe.Time(s.CreatedUnixMs),
		Mode:           describe.Mode(s.Saved),
		Runtime:        platform.GetRuntime(),
		RuntimeVersion: platform.GetVersion(),
		CPU:            platform.GetCpu(),
	}
	if s.Saved.GetSpec().IsIsolate() {
		d.Runtime = api.RuntimeIsolate
		d.RuntimeVersion = s.Saved.Needs.GetImages().GetRoot()
	}
	if s.Name != "" {
		d.Names = append(d.Names, s.Name)
	}
	return d
}

func (h *Handlers) createSnapshot(c echo.Context) error {
	var body api.NewSnapshot
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	isName := catalog.SnapshotName.MatchString(body.Name) && h.Router.BirthRegion(body.Name) == nil
	if body.Name != "" && !isName {
		return httpx.BadRequest(
			"a snapshot's name is 1 to 128 letters, digits and ._:- that start with a letter or digit, " +
				"and do not look like an ID")
	}
	if h.Catalog.IsTemplateName(c, body.Name) {
		return api.Errorf(http.StatusConflict, "%s is the name of a template; choose another", body.Name)
	}
	// A snapshot's ID names its region, which completes it.
	req := &schedulerpb.CreateSnapshotRequest{
		Sandbox:  calls.Ref(c),
		Id:       ids.Random(),
		Name:     body.Name,
		DiskOnly: httpx.IsOff(body.Memory),
	}
	_, snapshot, err := calls.SandboxSlowly(c, h.Router, req, schedulerpb.SchedulerClient.CreateSnapshot)
	if err != nil {
		return err
	}
	if snapshot.Name != "" {
		h.releaseName(c.Request().Context(), snapshot)
	}
	auth.AuditOf(c).Created = []string{snapshot.Id}
	httpx.ShowStoredBytes(c, snapshot.Saved)
	return c.JSON(http.StatusCreated, describeSnapshot(snapshot))
}

// releaseName takes a new snapshot's name from older ones in other regions. Otherwise it would
// lead to one of those while the new one's region is down. A region that is down now is passed
// over, since the snapshot has been taken.
func (h *Handlers) releaseName(ctx context.Context, s *schedulerpb.Snapshot) {
	others := slices.DeleteFunc(h.Router.RegionsOf(s.Tenant), func(r *router.Region) bool {
		return r == h.Router.BirthRegion(s.Id) || r.Absent()
	})
	req := &schedulerpb.ReleaseNameRequest{Tenant: s.Tenant, Name: s.Name, CreatedUnixMs: s.CreatedUnixMs}
	router.AskEach(ctx, others, router.Ask(req, schedulerpb.SchedulerClient.ReleaseName))
}

// listSnapshots pages here, since a tenant has few.
func (h *Handlers) listSnapshots(c echo.Context) error {
	limit, after, err := httpx.ReadPage(c, httpx.MaxPage)
	if err != nil {
		return err
	}
	req := &schedulerpb.ListSnapshotsRequest{Tenant: auth.TenantOf(c)}
	pages, err := calls.AskAll(c, h.Router, router.Ask(req, schedulerpb.SchedulerClient.ListSnapshots))
	if err != nil {
		return err
	}
	var found []*schedulerpb.Snapshot
	for _, page := range pages {
		found = append(found, page.Snapshots...)
	}
	slices.SortFunc(found, httpx.NewestFirst)
	taken := map[string]bool{}
	for _, s := range found {
		if taken[s.Name] { // by a newer one in another region
			s.Name = ""
		}
		taken[s.Name] = true
	}
	sandbox, err := h.Names.Resolve(c.Request().Context(), req.Tenant, c.QueryParam("sandboxID"))
	if err != nil {
		return err
	}
	name := c.QueryParam("name")
	found = slices.DeleteFunc(found, func(s *schedulerpb.Snapshot) bool {
		otherSandbox := sandbox != "" && sandbox != s.SandboxId
		otherName := name != "" && name != s.Name && name != s.Id
		return otherSandbox || otherName || !httpx.IsAfter(s, after)
	})
	return httpx.WritePage(c, found, limit, describeSnapshot)
}
