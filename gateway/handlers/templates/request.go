package templates

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// keepEnded is how long a build's client has to learn its outcome, however many builds follow it.
const keepEnded = 10 * time.Minute

// reservedNames would be taken for a part of a route.
var reservedNames = []string{"aliases", "tags"}

func (h *Handlers) requestBuild(c echo.Context) error {
	var body api.NewBuild
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	name, tag := catalog.SplitName(auth.TenantOf(c), cmp.Or(body.Name, body.Alias))
	if tag != "" || len(body.Tags) == 0 {
		body.Tags = append(body.Tags, cmp.Or(tag, directorypb.DefaultTag))
	}
	tags, err := readTags(body.Tags)
	if err != nil {
		return err
	}
	old := h.Directory.Templates().Get(auth.TenantOf(c), name)
	if implicitName.MatchString(name) && (old == nil || old.ImageReference != "") {
		return httpx.BadRequest("names like %s are for the images that creates name; choose another", name)
	}
	if old == nil {
		if err := h.checkNewName(c, name); err != nil {
			return err
		}
	}
	b := &directorypb.Build{
		Id:            uuid.NewString(),
		Tags:          tags,
		CreatedUnixMs: time.Now().UnixMilli(),
		KeepMs:        keepEnded.Milliseconds(),
		PoolSize:      *cmp.Or(body.PoolSize, new(old.Tagged(directorypb.DefaultTag).GetPoolSize())),
		Spec: &directorypb.MachineSpec{
			Cpus:     cmp.Or(body.CPUCount, directorypb.DefaultCPUs),
			MemoryMb: cmp.Or(body.MemoryMB, directorypb.DefaultMemoryMB),
			DiskMb:   cmp.Or(body.MinFreeDiskMB, directorypb.DefaultDiskMB),
		},
	}
	if err := h.checkBuildQuota(auth.TenantOf(c), b); err != nil {
		return err
	}
	from, err := h.Locator.Locate(c.Request())
	if err != nil {
		return err
	}
	regions, err := h.Router.Candidates(auth.TenantOf(c), nil, from)
	if err != nil {
		return err
	}
	if err := h.placeBuild(c.Request().Context(), auth.TenantOf(c), name, regions, b); err != nil {
		return err
	}
	change := &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Add{Add: b}}
	if err := h.changeTemplate(c, name, change); err != nil {
		return err
	}
	auth.AuditOf(c).Created = []string{b.Id}
	c.Response().Header().Set(api.HeaderRegion, b.Region)
	return c.JSON(http.StatusAccepted, api.RequestedBuild{
		TemplateID: name,
		BuildID:    b.Id,
		Names:      []string{name},
		Aliases:    []string{name},
		Tags:       tags,
	})
}

// checkNewName keeps a template from hiding another, or a snapshot.
func (h *Handlers) checkNewName(c echo.Context, name string) error {
	switch {
	case !httpx.PlainName.MatchString(name) || h.Router.BirthRegion(name) != nil || slices.Contains(reservedNames, name):
		return httpx.BadRequest("a template's name is 1 to 128 letters, digits and ._- that "+
			"do not start with a dot or a hyphen, do not look like an ID, and are not %s",
			strings.Join(reservedNames, " or "))
	case h.Directory.Current().Templates[name] != nil, directorypb.IsolateTemplate(name) != nil:
		return api.Errorf(http.StatusConflict, "%s is the name of one of the operator's templates; choose another", name)
	}
	if _, err := h.Catalog.Snapshots(c, "snapshot", name); err == nil {
		return api.Errorf(http.StatusConflict, "%s is the name of a snapshot; choose another", name)
	}
	return nil
}

// checkBuildQuota is the only check, as neither a build nor a warm sandbox is on a region's record.
func (h *Handlers) checkBuildQuota(tenantID string, b *directorypb.Build) error {
	tenant := h.Directory.Current().Tenants[tenantID]
	stored := h.Directory.Templates().UsageOf(tenantID).ImageBytes
	exceeds := func(value, limit uint64) bool { return limit != 0 && value > limit }
	switch {
	case exceeds(uint64(b.Spec.Cpus), uint64(tenant.GetMaxCpus())),
		exceeds(uint64(b.Spec.MemoryMb), tenant.GetMaxMemoryMb()):
		return httpx.BadRequest(
			"one sandbox of %d CPUs and %d MB would be over the quota of tenant %s; ask for a smaller size", b.Spec.Cpus,
			b.Spec.MemoryMb, tenantID)
	case exceeds(uint64(b.PoolSize), uint64(tenant.GetMaxSandboxes())):
		return httpx.BadRequest("a pool of %d would be over the quota of tenant %s, which is %d sandboxes",
			b.PoolSize, tenantID, tenant.MaxSandboxes)
	case exceeds(stored, tenant.GetMaxStoredBytes()):
		return api.Errorf(http.StatusConflict,
			"the templates of tenant %s take %d MB, which is over its quota of stored bytes; delete some", tenantID, stored>>20)
	}
	return nil
}
