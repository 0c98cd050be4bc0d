package catalog

import (
	"context"
	"fmt"
	"regexp"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
)

// VolumeName matches the names that a volume can have.
var VolumeName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// VolumeNameRule is VolumeName in words.
const VolumeNameRule = "a volume's name is 1 to 128 letters, digits, hyphens and underscores"

// Volumes returns the caller's that have one of the names. doubt is not nil if one of the
// tenant's regions has not answered.
func (cat *Catalog) Volumes(c echo.Context, names ...string) (found []*volumepb.Volume, doubt error) {
	ctx, cancel := context.WithTimeout(c.Request().Context(), router.CallTimeout)
	defer cancel()
	all := cat.Router.RegionsOf(auth.TenantOf(c))
	tenant := cat.Directory().Settings.Tenants[auth.TenantOf(c)]
	req := &schedulerpb.ListVolumesRequest{Tenant: auth.TenantOf(c), Names: names}
	pages, errs := router.AskEach(ctx, all, router.Ask(req, schedulerpb.SchedulerClient.ListVolumes))
	for i, region := range all {
		found = append(found, pages[i].GetVolumes()...)
		if errs[i] != nil && tenant.Allows(nil, region.Name()) {
			doubt = fmt.Errorf("region %s is unavailable (%s)", region.Name(), failure.Message(errs[i]))
		}
	}
	return found, doubt
}
