package gateway

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/regions"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
)

// snapshotTimeout is longer than a node allows itself, so that its reason arrives.
const snapshotTimeout = 6 * time.Minute

func describeSnapshot(s *schedulerpb.Snapshot) api.Snapshot {
	return api.Snapshot{
		SnapshotID: s.Id, Names: []string{}, SandboxID: s.SandboxId, CreatedAt: time.UnixMilli(s.CreatedUnixMs).UTC(),
		Runtime: s.Platform.GetRuntime(), RuntimeVersion: s.Platform.GetVersion(), CPU: s.Platform.GetCpu(),
	}
}

func (g *gateway) createSnapshot(c echo.Context) error {
	var body api.NewSnapshot
	if err := readJSON(c, &body); err != nil {
		return err
	} else if body.Name != "" {
		return unsupported("names for snapshots; use the ID")
	}
	// A snapshot's ID names its region, as a sandbox's does.
	region, _ := ids.BirthRegion(c.Param("id"))
	req := &schedulerpb.CreateSnapshotRequest{Sandbox: refOf(c), Id: ids.NewSandbox(region)}
	_, snapshot, err := callAbout(g, c, subject{"sandbox", c.Param("id"), snapshotTimeout}, req, schedulerpb.SchedulerClient.CreateSnapshot)
	switch connect.CodeOf(err) {
	case connect.CodeFailedPrecondition:
		return api.Errorf(http.StatusConflict, "%s", reasonOf(err))
	case connect.CodeUnavailable:
		return api.Errorf(http.StatusServiceUnavailable, "%s", reasonOf(err))
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, describeSnapshot(snapshot))
}

func (g *gateway) deleteSnapshot(c echo.Context) error {
	id := c.Param("id")
	if g.directory.Current().Templates[id] != nil {
		return api.Errorf(http.StatusForbidden, "template %s belongs to the operator", id)
	}
	if _, _, err := callAbout(g, c, subject{"snapshot", id, callTimeout}, refOf(c), deleteOnce(schedulerpb.SchedulerClient.DeleteSnapshot)); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

// findSnapshot returns the snapshot that a create names as its template.
func (g *gateway) findSnapshot(c echo.Context, id string) (*regions.Region, *schedulerpb.Snapshot, error) {
	return callAbout(g, c, subject{"template or snapshot", id, callTimeout}, &schedulerpb.Ref{Tenant: tenantOf(c), Id: id}, schedulerpb.SchedulerClient.GetSnapshot)
}

// listSnapshots pages here, since a tenant has few.
func (g *gateway) listSnapshots(c echo.Context) error {
	limit, after, err := readPage(c, maxPageV2)
	if err != nil {
		return err
	}
	pages, err := askAll(g, c, func(ctx context.Context, region *regions.Region) (*schedulerpb.ListSnapshotsResponse, error) {
		return regions.Call(ctx, region, regions.Hasty, &schedulerpb.ListSnapshotsRequest{Tenant: tenantOf(c)}, schedulerpb.SchedulerClient.ListSnapshots)
	})
	if err != nil {
		return err
	}
	newestFirst := func(a, b *schedulerpb.Snapshot) int {
		return cmp.Or(cmp.Compare(b.CreatedUnixMs, a.CreatedUnixMs), strings.Compare(b.Id, a.Id))
	}
	var found []*schedulerpb.Snapshot
	for _, page := range pages {
		for _, s := range page.Snapshots {
			wanted := cmp.Or(c.QueryParam("sandboxID"), s.SandboxId) == s.SandboxId && cmp.Or(c.QueryParam("name"), s.Id) == s.Id
			if wanted && (after == nil || newestFirst(s, &schedulerpb.Snapshot{CreatedUnixMs: after.StartedUnixMs, Id: after.Id}) > 0) {
				found = append(found, s)
			}
		}
	}
	slices.SortFunc(found, newestFirst)
	if len(found) > limit {
		found = found[:limit]
		setNextToken(c, found[limit-1].CreatedUnixMs, found[limit-1].Id)
	}
	list := []api.Snapshot{}
	for _, s := range found {
		list = append(list, describeSnapshot(s))
	}
	return c.JSON(http.StatusOK, list)
}
