package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// reservedNames would be taken for a part of a route.
var reservedNames = []string{"aliases", "tags"}

func (g *gateway) requestBuild(c echo.Context) error {
	var body api.NewBuild
	if err := readJSON(c, &body); err != nil {
		return err
	}
	name, tag := splitName(tenantOf(c), cmp.Or(body.Name, body.Alias))
	if tag != "" || len(body.Tags) == 0 {
		body.Tags = append(body.Tags, cmp.Or(tag, directorypb.DefaultTag))
	}
	tags, err := readTags(body.Tags)
	if err != nil {
		return err
	}
	old := g.directory.Current().OwnTemplate(tenantOf(c), name)
	if old == nil {
		if err := g.checkNewName(c, name); err != nil {
			return err
		}
	}
	b := &directorypb.Build{
		Id: uuid.NewString(), Tags: tags, CreatedUnixMs: time.Now().UnixMilli(),
		PoolSize: *cmp.Or(body.PoolSize, new(old.Tagged(directorypb.DefaultTag).GetPoolSize())),
		Spec: &directorypb.MachineSpec{
			Cpus: cmp.Or(body.CPUCount, directorypb.DefaultCPUs), MemoryMb: cmp.Or(body.MemoryMB, directorypb.DefaultMemoryMB),
			DiskMb: cmp.Or(body.MinFreeDiskMB, directorypb.DefaultDiskMB),
		},
	}
	if err := g.checkBuildQuota(tenantOf(c), b); err != nil {
		return err
	}
	if err := g.placeBuild(c, old, b); err != nil {
		return err
	}
	if err := g.changeTemplate(c, name, &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Add{Add: b}}); err != nil {
		return err
	}
	auditOf(c).Created = []string{b.Id}
	c.Response().Header().Set(api.HeaderRegion, b.Region)
	return c.JSON(http.StatusAccepted, api.RequestedBuild{TemplateID: name, BuildID: b.Id, Names: []string{name}, Aliases: []string{name}, Tags: tags})
}

// checkNewName keeps a template from hiding another, or a snapshot.
func (g *gateway) checkNewName(c echo.Context, name string) error {
	switch {
	case !plainName.MatchString(name) || g.regionOf(name) != nil || slices.Contains(reservedNames, name):
		return badRequest("a template's name is 1 to 128 letters, digits and ._- that do not start with a dot or a hyphen, "+
			"do not look like an ID, and are not %s", strings.Join(reservedNames, " or "))
	case g.directory.Current().Templates[name] != nil:
		return api.Errorf(http.StatusConflict, "%s is the name of one of the operator's templates; choose another", name)
	}
	if _, err := g.findSnapshots(c, "snapshot", name); err == nil {
		return api.Errorf(http.StatusConflict, "%s is the name of a snapshot; choose another", name)
	}
	return nil
}

// checkBuildQuota is the only check, as neither a build nor a warm sandbox is on a region's record.
func (g *gateway) checkBuildQuota(tenantID string, b *directorypb.Build) error {
	directory := g.directory.Current()
	tenant, stored := directory.Tenants[tenantID], uint64(0)
	for t, ready := range directory.Builds(directorypb.Build_STATE_READY) {
		if t.Tenant == tenantID {
			stored += uint64(ready.Outcome.GetImageBytes())
		}
	}
	exceeds := func(value, limit uint64) bool { return limit != 0 && value > limit }
	switch {
	case exceeds(uint64(b.Spec.Cpus), uint64(tenant.GetMaxCpus())), exceeds(uint64(b.Spec.MemoryMb), tenant.GetMaxMemoryMb()):
		return badRequest("one sandbox of %d CPUs and %d MB would be over the quota of tenant %s; ask for a smaller size", b.Spec.Cpus, b.Spec.MemoryMb, tenantID)
	case exceeds(uint64(b.PoolSize), uint64(tenant.GetMaxSandboxes())):
		return badRequest("a pool of %d would be over the quota of tenant %s, which is %d sandboxes", b.PoolSize, tenantID, tenant.MaxSandboxes)
	case exceeds(stored, tenant.GetMaxStoredBytes()):
		return api.Errorf(http.StatusConflict, "the templates of tenant %s take %d MB, which is over its quota of stored bytes; delete some", tenantID, stored>>20)
	}
	return nil
}

// placeBuild picks a node. The tenant's builds in a region all go to the same one, which
// has its cache, and a template stays in the region of its last build. old may be nil.
func (g *gateway) placeBuild(c echo.Context, old *directorypb.OwnTemplate, b *directorypb.Build) error {
	from, err := g.locator.locate(c.Request())
	if err != nil {
		return err
	}
	allowed, err := g.allowedRegions(tenantOf(c), nil)
	if err != nil {
		return err
	}
	ranked := geo.Rank(from, allowed)
	if builds := old.GetBuilds(); len(builds) > 0 {
		if last := slices.Index(ranked, g.regions.Get(builds[len(builds)-1].Region)); last > 0 {
			ranked = slices.Concat(ranked[last:last+1], ranked[:last], ranked[last+1:])
		}
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), callTimeout)
	defer cancel()
	var failures refusals
	for _, region := range ranked {
		node, err := g.findBuilder(ctx, region, tenantOf(c))
		if err == nil {
			b.Region, b.Node, b.Address = region.Name(), node.Node, node.Address
			return nil
		}
		failures.add(region, err)
	}
	return api.Errorf(http.StatusServiceUnavailable, "no region can take the build now; try again. %s", strings.Join(failures.reasons, "; "))
}

func (g *gateway) findBuilder(ctx context.Context, region *regionclient.Region, tenant string) (best *nodepb.Report, _ error) {
	status, err := regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.StatusRequest{WithNodes: true}, schedulerpb.SchedulerClient.Status)
	if err != nil {
		return nil, err
	}
	if status.OperatorState.GetDraining() {
		return nil, errors.New("it is draining")
	}
	microVMOnly := g.directory.Current().Tenants[tenant].GetMicrovmOnly()
	rank := func(r *nodepb.Report) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(tenant+"/"+r.GetNode()))) }
	for _, node := range status.Nodes {
		r := node.Report
		fit := node.Reachable && r.StoreId != "" && r.StoreProblem == "" && !slices.Contains(status.OperatorState.GetDrainingNodes(), r.Node) &&
			(!microVMOnly || r.Platform.GetRuntime() == nodepb.Firecracker)
		if fit && (best == nil || rank(r) < rank(best)) {
			best = r
		}
	}
	if best == nil {
		return nil, errors.New("no node is ready that this tenant may use")
	}
	return best, nil
}
