package volumes

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
)

const maxVolumeMB = 1 << 20

func describeVolume(v *volumepb.Volume) api.Volume {
	region, _ := ids.BirthRegion(v.Id)
	d := api.Volume{
		VolumeID: v.Id, Name: v.Name, Region: region, Node: v.Node, SizeMB: v.LimitBytes >> 20,
		CreatedAt: describe.Time(v.CreatedUnixMs), RecoveredFrom: v.RecoveredFrom.GetVolumeId(),
	}
	if v.Loss != nil {
		d.Rewound = &api.VolumeRewind{At: describe.Time(v.Loss.UnixMs), To: time.Unix(0, v.Loss.CopyUnixNs).UTC()}
	}
	return d
}

// giveVolume gives a volume, with a token, to its owner.
func (h *Handlers) giveVolume(c echo.Context, status int, v *volumepb.Volume) error {
	d := describeVolume(v)
	d.Token = h.Tokens.Volume(v.Id, auth.CallerOf(c).KeyID)
	d.Domain = h.Hosts.VolumeDomain(c.Request())
	c.Response().Header().Set(api.HeaderRegion, d.Region)
	return c.JSON(status, d)
}

func (h *Handlers) createVolume(c echo.Context) error {
	var body api.NewVolume
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if !catalog.VolumeName.MatchString(body.Name) {
		return httpx.BadRequest(catalog.VolumeNameRule)
	}
	if body.SizeMB < 0 || body.SizeMB > maxVolumeMB {
		return httpx.BadRequest("sizeMB must be from 1 to %d, or left out", maxVolumeMB)
	}
	candidates, err := h.regionsForVolume(c, body.Region)
	if err != nil {
		return err
	}
	same, doubt := h.Catalog.Volumes(c, body.Name)
	if len(same) > 0 {
		return api.Errorf(http.StatusConflict, "a volume named %s exists already", body.Name)
	}
	if doubt != nil && body.Region == "" { // an empty twin would pass for the one that is there
		return api.Errorf(http.StatusServiceUnavailable,
			"whether the name is free is not known: %v. Try again, or name a region", doubt)
	}
	v, err := h.createInFirst(c, body, candidates)
	if err != nil {
		return err
	}
	auth.AuditOf(c).Created = []string{v.Id}
	return h.giveVolume(c, http.StatusCreated, v)
}

// createInFirst goes on to the next region only if one has certainly not made the volume.
func (h *Handlers) createInFirst(
	c echo.Context, body api.NewVolume, candidates []*router.Region,
) (*volumepb.Volume, error) {
	ctx, cancel := context.WithTimeout(c.Request().Context(), router.CallTimeout)
	defer cancel()
	var reasons []string
	for _, region := range candidates {
		wanted := &volumepb.Volume{
			Id:         h.NewID(region.Name()),
			Tenant:     auth.TenantOf(c),
			Name:       body.Name,
			LimitBytes: body.SizeMB << 20,
		}
		req := &schedulerpb.CreateVolumeRequest{DirectoryVersion: h.Directory().Version, Volume: wanted}
		v, err := router.CallPatiently(ctx, region, req, schedulerpb.SchedulerClient.CreateVolume)
		switch reason := failure.ReasonOf(err); {
		case err == nil:
			return v, nil
		case router.IsDown(err), router.RefusalStatus(reason) == 0: // it may yet make it
			return nil, router.Unavailable(region, err)
		case reason != failure.Unavailable:
			return nil, api.Errorf(router.RefusalStatus(reason), "%s", failure.Message(err))
		}
		reasons = append(reasons, router.Blame(region, err))
	}
	return nil, api.Errorf(http.StatusServiceUnavailable, "no region can take the volume now; try again. %s",
		strings.Join(reasons, "; "))
}

// regionsForVolume returns those to try, in order. named may be empty.
func (h *Handlers) regionsForVolume(c echo.Context, named string) ([]*router.Region, error) {
	allowed, err := h.Router.AllowedRegions(auth.TenantOf(c), nil)
	if err != nil {
		return nil, err
	}
	if named == "" {
		from, err := h.Locator.Locate(c.Request())
		return geo.Rank(from, allowed), err
	}
	region, err := h.Router.FindRegion(auth.TenantOf(c), "region", named)
	if err == nil && !slices.Contains(allowed, region) {
		err = httpx.BadRequest("tenant %s may not use region %s", auth.TenantOf(c), region.Name())
	}
	return []*router.Region{region}, err
}

// listVolumes has no pages, as in E2B's API.
func (h *Handlers) listVolumes(c echo.Context) error {
	req := &schedulerpb.ListVolumesRequest{Tenant: auth.TenantOf(c)}
	pages, err := calls.AskAll(c, h.Router, router.Ask(req, schedulerpb.SchedulerClient.ListVolumes))
	if err != nil {
		return err
	}
	all := []api.Volume{}
	for _, page := range pages {
		for _, v := range page.Volumes {
			all = append(all, describeVolume(v))
		}
	}
	slices.SortFunc(all, func(a, b api.Volume) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.VolumeID, b.VolumeID))
	})
	return c.JSON(http.StatusOK, all)
}

// askVolume returns the record of the volume in the path.
func (h *Handlers) askVolume(c echo.Context, timeout time.Duration) (*volumepb.Volume, error) {
	about := router.Subject{Kind: "volume", ID: c.Param("id"), Timeout: timeout}
	_, v, err := calls.About(c, h.Router, about, calls.Ref(c), schedulerpb.SchedulerClient.GetVolume)
	return v, err
}

func (h *Handlers) getVolume(c echo.Context) error {
	v, err := h.askVolume(c, router.CallTimeout)
	if err != nil {
		return err
	}
	return h.giveVolume(c, http.StatusOK, v)
}

func (h *Handlers) deleteVolume(c echo.Context) error {
	about := router.Subject{Kind: "volume", ID: c.Param("id"), Timeout: router.CallTimeout}
	remove := router.Once(failure.NotFound, schedulerpb.SchedulerClient.DeleteVolume)
	if _, _, err := calls.About(c, h.Router, about, calls.Ref(c), remove); err != nil {
		return err
	}
	h.homes.Remove(about.ID)
	return c.NoContent(http.StatusNoContent)
}
