package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/regionclient"
)

const maxVolumeMB = 1 << 20

var volumeName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

const volumeNameRule = "a volume's name is 1 to 128 letters, digits, hyphens and underscores"

func (g *gateway) routeVolumes(e *echo.Echo) {
	e.POST("/volumes", g.createVolume, g.requireKey)
	e.GET("/volumes", g.listVolumes, g.requireKey)
	e.GET("/volumes/:id", g.getVolume, g.requireKey)
	e.DELETE("/volumes/:id", g.deleteVolume, g.requireKey)
	for kind, methods := range map[string][]string{
		"dir":  {http.MethodGet, http.MethodPost},
		"file": {http.MethodGet, http.MethodPut},
		"path": {http.MethodGet, http.MethodPatch, http.MethodDelete},
	} {
		e.Match(methods, "/volumecontent/:id/"+kind, g.volumeContent, g.requireVolumeToken)
	}
}

func describeVolume(v *volumepb.Volume) api.Volume {
	region, _ := ids.BirthRegion(v.Id)
	d := api.Volume{
		VolumeID: v.Id, Name: v.Name, Region: region, Node: v.Node, SizeMB: v.LimitBytes >> 20,
		CreatedAt: time.UnixMilli(v.CreatedUnixMs).UTC(), RecoveredFrom: v.RecoveredFrom.GetVolumeId(),
	}
	if v.Loss != nil {
		d.Rewound = &api.VolumeRewind{At: time.UnixMilli(v.Loss.UnixMs).UTC(), To: time.Unix(0, v.Loss.CopyUnixNs).UTC()}
	}
	return d
}

// giveVolume gives a volume, with a token, to its owner.
func (g *gateway) giveVolume(c echo.Context, status int, v *volumepb.Volume) error {
	d := describeVolume(v)
	d.Token = g.volumeToken(v.Id, callerOf(c).keyID)
	d.Domain = g.hosts.volumeDomain(c.Request())
	c.Response().Header().Set(api.HeaderRegion, d.Region)
	return c.JSON(status, d)
}

func (g *gateway) createVolume(c echo.Context) error {
	var body api.NewVolume
	switch err := readJSON(c, &body); {
	case err != nil:
		return err
	case !volumeName.MatchString(body.Name):
		return badRequest(volumeNameRule)
	case body.SizeMB < 0 || body.SizeMB > maxVolumeMB:
		return badRequest("sizeMB must be from 1 to %d, or left out", maxVolumeMB)
	}
	candidates, err := g.regionsForVolume(c, body.Region)
	if err != nil {
		return err
	}
	switch same, doubt := g.findVolumes(c, body.Name); {
	case len(same) > 0:
		return api.Errorf(http.StatusConflict, "a volume named %s exists already", body.Name)
	case doubt != nil && body.Region == "": // an empty twin would pass for the one that is there
		return api.Errorf(http.StatusServiceUnavailable, "whether the name is free is not known: %v. Try again, or name a region", doubt)
	}

	ctx, cancel := context.WithTimeout(c.Request().Context(), callTimeout)
	defer cancel()
	var failures []string
	for _, region := range candidates {
		req := &schedulerpb.CreateVolumeRequest{DirectoryVersion: g.directory.Current().Version, Volume: &volumepb.Volume{
			Id: g.cfg.Credentials.NewID(region.Name()), Tenant: tenantOf(c), Name: body.Name, LimitBytes: body.SizeMB << 20,
		}}
		v, err := regionclient.Call(ctx, region, regionclient.Patient, req, schedulerpb.SchedulerClient.CreateVolume)
		switch code := connect.CodeOf(err); {
		case err == nil:
			auditOf(c).Created = []string{v.Id}
			return g.giveVolume(c, http.StatusCreated, v)
		case errors.As(err, new(regionclient.DownError)), refusalStatus[code] == 0: // it may yet make it
			return regionUnavailable(region, err)
		case code != connect.CodeUnavailable:
			return api.Errorf(refusalStatus[code], "%s", failure.Message(err))
		}
		failures = append(failures, region.Name()+": "+failure.Message(err))
	}
	return api.Errorf(http.StatusServiceUnavailable, "no region can take the volume now; try again. %s", strings.Join(failures, "; "))
}

// regionsForVolume returns those to try, in order. named may be empty.
func (g *gateway) regionsForVolume(c echo.Context, named string) ([]*regionclient.Region, error) {
	allowed, err := g.allowedRegions(tenantOf(c), nil)
	if err != nil {
		return nil, err
	}
	if named == "" {
		from, err := g.locator.locate(c.Request())
		return geo.Rank(from, allowed), err
	}
	region, err := g.findRegionOf(tenantOf(c), "region", named)
	if err == nil && !slices.Contains(allowed, region) {
		err = badRequest("tenant %s may not use region %s", tenantOf(c), region.Name())
	}
	return []*regionclient.Region{region}, err
}

func listVolumesOf(c echo.Context, names ...string) func(context.Context, *regionclient.Region) (*schedulerpb.ListVolumesResponse, error) {
	req := &schedulerpb.ListVolumesRequest{Tenant: tenantOf(c), Names: names}
	return func(ctx context.Context, region *regionclient.Region) (*schedulerpb.ListVolumesResponse, error) {
		return regionclient.Call(ctx, region, regionclient.Hasty, req, schedulerpb.SchedulerClient.ListVolumes)
	}
}

// findVolumes returns the tenant's with one of the names. doubt says that one of the
// tenant's regions has not answered.
func (g *gateway) findVolumes(c echo.Context, names ...string) (found []*volumepb.Volume, doubt error) {
	ctx, cancel := context.WithTimeout(c.Request().Context(), callTimeout)
	defer cancel()
	all, tenant := g.regionsOf(tenantOf(c)), g.directory.Current().Tenants[tenantOf(c)]
	pages, errs := askEach(ctx, all, listVolumesOf(c, names...))
	for i, region := range all {
		found = append(found, pages[i].GetVolumes()...)
		if errs[i] != nil && tenant.Allows(nil, region.Name()) {
			doubt = fmt.Errorf("region %s is unavailable (%s)", region.Name(), failure.Message(errs[i]))
		}
	}
	return found, doubt
}

// listVolumes has no pages, as in E2B's API.
func (g *gateway) listVolumes(c echo.Context) error {
	pages, err := askAll(g, c, listVolumesOf(c))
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

func (g *gateway) askVolume(c echo.Context) (*volumepb.Volume, error) {
	_, v, err := callAbout(g, c, subject{"volume", c.Param("id"), callTimeout}, refOf(c), schedulerpb.SchedulerClient.GetVolume)
	return v, err
}

func (g *gateway) getVolume(c echo.Context) error {
	v, err := g.askVolume(c)
	if err != nil {
		return err
	}
	return g.giveVolume(c, http.StatusOK, v)
}

func (g *gateway) deleteVolume(c echo.Context) error {
	about := subject{"volume", c.Param("id"), callTimeout}
	if _, _, err := callAbout(g, c, about, refOf(c), once(connect.CodeNotFound, schedulerpb.SchedulerClient.DeleteVolume)); err != nil {
		return err
	}
	g.routes.volumes.Remove(about.id)
	return c.NoContent(http.StatusNoContent)
}
