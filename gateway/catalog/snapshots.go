package catalog

import (
	"context"
	"net/http"
	"regexp"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// SnapshotName matches the names that a snapshot can have.
var SnapshotName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$`)

// Snapshot returns the snapshot with an ID, or the newest with a name, and its region. kind
// is for the error.
func (cat *Catalog) Snapshot(c echo.Context, kind, idOrName string) (*router.Region, *schedulerpb.Snapshot, error) {
	found, err := cat.Snapshots(c, kind, idOrName)
	if err != nil {
		return nil, nil, err
	}
	return cat.Router.BirthRegion(found[0].Id), found[0], nil
}

// Snapshots returns at least one, newest first. Each region can have one of a name.
func (cat *Catalog) Snapshots(c echo.Context, kind, idOrName string) ([]*schedulerpb.Snapshot, error) {
	ref := &schedulerpb.Ref{Tenant: auth.TenantOf(c), Id: idOrName}
	isName := cat.Router.BirthRegion(idOrName) == nil && SnapshotName.MatchString(idOrName)
	if !isName {
		about := router.Subject{Kind: kind, ID: idOrName, Timeout: router.CallTimeout}
		_, snapshot, err := calls.About(c, cat.Router, about, ref, schedulerpb.SchedulerClient.GetSnapshot)
		return []*schedulerpb.Snapshot{snapshot}, err
	}
	ask := func(ctx context.Context, region *router.Region) ([]*schedulerpb.Snapshot, error) {
		snapshot, err := router.CallQuickly(ctx, region, ref, schedulerpb.SchedulerClient.GetSnapshot)
		if failure.ReasonOf(err) == failure.NotFound {
			return []*schedulerpb.Snapshot{}, nil
		}
		return []*schedulerpb.Snapshot{snapshot}, err
	}
	byRegion, err := calls.AskAll(c, cat.Router, ask)
	if err != nil {
		return nil, err
	}
	if found := slices.Concat(byRegion...); len(found) > 0 {
		slices.SortFunc(found, httpx.NewestFirst)
		return found, nil
	}
	if missing := c.Response().Header().Get(api.HeaderMissingRegions); missing != "" {
		return nil, api.Errorf(http.StatusNotFound,
			"%s %q was not found, though it may be in a region that is unavailable: %s", kind, idOrName, missing)
	}
	return nil, api.Errorf(http.StatusNotFound, "%s %q was not found", kind, idOrName)
}
