package gateway

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

var snapshotName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$`)

func describeSnapshot(s *schedulerpb.Snapshot) api.Snapshot {
	platform := s.Saved.GetNeeds().GetPlatform()
	d := api.Snapshot{
		SnapshotID: s.Id, Names: []string{}, SandboxID: s.SandboxId, CreatedAt: time.UnixMilli(s.CreatedUnixMs).UTC(),
		Mode: modeOf(s.Saved), Runtime: platform.GetRuntime(), RuntimeVersion: platform.GetVersion(), CPU: platform.GetCpu(),
	}
	if s.Name != "" {
		d.Names = append(d.Names, s.Name)
	}
	return d
}

func (g *gateway) createSnapshot(c echo.Context) error {
	var body api.NewSnapshot
	switch err := readJSON(c, &body); {
	case err != nil:
		return err
	case body.Name != "" && (!snapshotName.MatchString(body.Name) || g.regionOf(body.Name) != nil):
		return badRequest("a snapshot's name is 1 to 128 letters, digits and ._:- that start with a letter or digit, and do not look like an ID")
	}
	if _, _, err := g.findTemplate(c, body.Name); err == nil {
		return api.Errorf(http.StatusConflict, "%s is the name of a template; choose another", body.Name)
	}
	// A snapshot's ID names its region, which completes it.
	req := &schedulerpb.CreateSnapshotRequest{Sandbox: refOf(c), Id: ids.Random(), Name: body.Name, DiskOnly: isOff(body.Memory)}
	_, snapshot, err := callSlowly(g, c, req, schedulerpb.SchedulerClient.CreateSnapshot)
	if err != nil {
		return err
	}
	if snapshot.Name != "" {
		g.releaseName(c.Request().Context(), snapshot)
	}
	auditOf(c).Created = []string{snapshot.Id}
	showStoredBytes(c, snapshot.Saved)
	return c.JSON(http.StatusCreated, describeSnapshot(snapshot))
}

// releaseName takes a new snapshot's name from older ones in other regions. Otherwise it would
// lead to one of those while the new one's region is down. A region that is down now is passed
// over, since the snapshot has been taken.
func (g *gateway) releaseName(ctx context.Context, s *schedulerpb.Snapshot) {
	others := slices.DeleteFunc(slices.Clone(g.regionsOf(s.Tenant)), func(r *regionclient.Region) bool { return r == g.regionOf(s.Id) || r.Absent() })
	req := &schedulerpb.ReleaseNameRequest{Tenant: s.Tenant, Name: s.Name, CreatedUnixMs: s.CreatedUnixMs}
	askEach(ctx, others, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.ReleaseNameResponse, error) {
		return regionclient.Call(ctx, region, regionclient.Hasty, req, schedulerpb.SchedulerClient.ReleaseName)
	})
}

func (g *gateway) deleteSnapshot(c echo.Context) error {
	found, err := g.findSnapshots(c, "template or snapshot", pathID(c))
	if err != nil {
		return err
	}
	for _, s := range found {
		ref := &schedulerpb.Ref{Tenant: tenantOf(c), Id: s.Id}
		if _, _, err := callAbout(g, c, subject{"snapshot", s.Id, callTimeout}, ref, once(connect.CodeNotFound, schedulerpb.SchedulerClient.DeleteSnapshot)); err != nil {
			return err
		}
	}
	return c.NoContent(http.StatusNoContent)
}

// findSnapshot returns the snapshot with an ID, or the newest with a name. kind is
// for the error.
func (g *gateway) findSnapshot(c echo.Context, kind, idOrName string) (*regionclient.Region, *schedulerpb.Snapshot, error) {
	found, err := g.findSnapshots(c, kind, idOrName)
	if err != nil {
		return nil, nil, err
	}
	return g.regionOf(found[0].Id), found[0], nil
}

// findSnapshots returns at least one, newest first. Each region can have one of a name.
func (g *gateway) findSnapshots(c echo.Context, kind, idOrName string) ([]*schedulerpb.Snapshot, error) {
	ref := &schedulerpb.Ref{Tenant: tenantOf(c), Id: idOrName}
	if g.regionOf(idOrName) != nil || !snapshotName.MatchString(idOrName) {
		_, snapshot, err := callAbout(g, c, subject{kind, idOrName, callTimeout}, ref, schedulerpb.SchedulerClient.GetSnapshot)
		return []*schedulerpb.Snapshot{snapshot}, err
	}
	found, err := askAll(g, c, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.Snapshot, error) {
		snapshot, err := regionclient.Call(ctx, region, regionclient.Hasty, ref, schedulerpb.SchedulerClient.GetSnapshot)
		if connect.CodeOf(err) == connect.CodeNotFound {
			return nil, nil
		}
		return snapshot, err
	})
	found = slices.DeleteFunc(found, func(s *schedulerpb.Snapshot) bool { return s == nil })
	slices.SortFunc(found, newestFirst)
	switch missing := c.Response().Header().Get(api.HeaderMissingRegions); {
	case err != nil || len(found) > 0:
		return found, err
	case missing != "":
		return nil, api.Errorf(http.StatusNotFound, "%s %q was not found, though it may be in a region that is unavailable: %s", kind, idOrName, missing)
	default:
		return nil, api.Errorf(http.StatusNotFound, "%s %q was not found", kind, idOrName)
	}
}

// listSnapshots pages here, since a tenant has few.
func (g *gateway) listSnapshots(c echo.Context) error {
	limit, after, err := readPage(c, maxPageV2)
	if err != nil {
		return err
	}
	pages, err := askAll(g, c, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.ListSnapshotsResponse, error) {
		return regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.ListSnapshotsRequest{Tenant: tenantOf(c)}, schedulerpb.SchedulerClient.ListSnapshots)
	})
	if err != nil {
		return err
	}
	var found []*schedulerpb.Snapshot
	for _, page := range pages {
		found = append(found, page.Snapshots...)
	}
	slices.SortFunc(found, newestFirst)
	taken := map[string]bool{}
	for _, s := range found {
		if taken[s.Name] { // by a newer one in another region
			s.Name = ""
		}
		taken[s.Name] = true
	}
	sandbox, name := c.QueryParam("sandboxID"), c.QueryParam("name")
	found = slices.DeleteFunc(found, func(s *schedulerpb.Snapshot) bool {
		return sandbox != "" && sandbox != s.SandboxId || name != "" && name != s.Name && name != s.Id ||
			after != nil && newestFirst(s, position{after}) <= 0
	})
	return writePage(c, found, limit, describeSnapshot)
}
