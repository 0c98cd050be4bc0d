package sandboxes

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
)

const (
	maxMounts    = 16
	maxMountPath = 1024
)

// kernelPaths cannot be covered, nor have a mount in them.
var kernelPaths = []string{"/proc", "/sys", "/dev", guestpb.MountPoint}

// readMounts checks those of a create, and leaves their IDs to nearVolumes.
func readMounts(asked []api.VolumeMount) (mounts []*volumepb.Mount, _ error) {
	if len(asked) > maxMounts {
		return nil, httpx.BadRequest("volumeMounts can have at most %d entries", maxMounts)
	}
	taken := slices.Clone(kernelPaths)
	for _, m := range asked {
		at := path.Clean(m.Path)
		overlap := slices.IndexFunc(taken, func(other string) bool {
			return strings.HasPrefix(at+"/", other+"/") || strings.HasPrefix(other, at+"/")
		})
		switch {
		case !catalog.VolumeName.MatchString(m.Name):
			return nil, httpx.BadRequest("volumeMounts names %.80q, and %s", m.Name, catalog.VolumeNameRule)
		case !path.IsAbs(at) || at == "/" || len(at) > maxMountPath || strings.Contains(at, "\x00"):
			return nil, httpx.BadRequest("the path of volume %s must be absolute, not /, and at most %d bytes without a NUL",
				m.Name, maxMountPath)
		case overlap >= 0:
			return nil, httpx.BadRequest("volume %s cannot be mounted at %q, which overlaps %q", m.Name, at, taken[overlap])
		}
		taken = append(taken, at)
		mounts = append(mounts, &volumepb.Mount{Name: m.Name, Path: at})
	}
	return mounts, nil
}

// nearVolumes finds a create's volumes, and leaves their region as its only candidate.
func (h *Handlers) nearVolumes(
	c echo.Context, req *schedulerpb.CreateRequest, candidates []*router.Region,
) ([]*router.Region, error) {
	if len(req.Mounts) == 0 {
		return candidates, nil
	}
	if req.CheckpointIntervalMs != 0 {
		return nil, httpx.BadRequest(
			"a sandbox with volumes cannot have %s, since they would not follow it to another region", api.MetadataDurable)
	}
	var names []string
	for _, mount := range req.Mounts {
		names = append(names, mount.Name)
	}
	found, doubt := h.Catalog.Volumes(c, names...)
	var home *router.Region
	for _, mount := range req.Mounts {
		same := slices.DeleteFunc(slices.Clone(found), func(v *volumepb.Volume) bool { return v.Name != mount.Name })
		switch {
		case len(same) == 0 && doubt != nil:
			return nil, api.Errorf(http.StatusServiceUnavailable, "volume %s was not found, but %v; try again",
				mount.Name, doubt)
		case len(same) == 0:
			return nil, api.Errorf(http.StatusNotFound,
				"volume %s was not found; volumeMounts takes the name of one that has been created", mount.Name)
		case len(same) > 1:
			return nil, api.Errorf(http.StatusConflict, "volumes %s and %s are both named %s; delete one",
				same[0].Id, same[1].Id, mount.Name)
		}
		region := h.Router.BirthRegion(same[0].Id)
		if home != nil && region != home {
			return nil, httpx.BadRequest("volume %s is in region %s and volume %s in %s; a sandbox can mount those of only one",
				names[0], home.Name(), mount.Name, region.Name())
		}
		home = region
		mount.VolumeId = same[0].Id
	}
	if !slices.Contains(candidates, home) {
		return nil, httpx.BadRequest("volume %s is in region %s, where this sandbox cannot be: "+
			"see %s, the tenant's regions, and those of its template or snapshot",
			names[0], home.Name(), api.MetadataRegions)
	}
	return []*router.Region{home}, nil
}
