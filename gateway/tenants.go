package gateway

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

func describeTenant(t *directorypb.Tenant) api.Tenant {
	return api.Tenant{
		ID: t.Id, Regions: t.Regions, MicroVMOnly: t.MicrovmOnly, MaxSandboxes: t.MaxSandboxes, MaxCPUs: t.MaxCpus, MaxMemoryMB: t.MaxMemoryMb,
		MaxStoredBytes: t.MaxStoredBytes, RequestsPerSecond: t.RequestsPerSecond,
		AllowOut: t.EgressCeiling.GetAllow(), DenyOut: t.EgressCeiling.GetDeny(),
	}
}

func (g *gateway) listTenants(c echo.Context) error {
	own := tenantOf(c)
	return c.JSON(http.StatusOK, slices.DeleteFunc(listOf(g.directory.Current().Tenants, describeTenant), func(t api.Tenant) bool {
		return own != "" && t.ID != own
	}))
}

func (g *gateway) putTenant(c echo.Context) error {
	var body api.Tenant
	if err := readJSON(c, &body); err != nil {
		return err
	}
	ceiling, err := networkpb.NewLists(body.AllowOut, body.DenyOut)
	if err != nil {
		return badRequest("%v", err)
	}
	tenant := &directorypb.Tenant{
		Id: c.Param("id"), MicrovmOnly: body.MicroVMOnly, MaxSandboxes: body.MaxSandboxes, MaxCpus: body.MaxCPUs, MaxMemoryMb: body.MaxMemoryMB,
		MaxStoredBytes: body.MaxStoredBytes, RequestsPerSecond: body.RequestsPerSecond, EgressCeiling: ceiling,
	}
	for _, name := range body.Regions {
		region, err := g.findRegion("regions", name)
		if err != nil {
			return err
		}
		if !slices.Contains(tenant.Regions, region.Name()) {
			tenant.Regions = append(tenant.Regions, region.Name())
		}
	}
	if isStranded(tenant, g.directory.Current().Regions) {
		return badRequest("every region in regions is reserved for other tenants; first add %s with `skerry region reserve`", tenant.Id)
	}
	old := g.directory.Current().Tenants[tenant.Id]
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_PutTenant{PutTenant: tenant}}); err != nil {
		return err
	}
	auditOf(c).Tenant = tenant.Id
	if old != nil && !proto.Equal(old, tenant) {
		g.spread(c, tenant.Id)
	}
	return c.JSON(http.StatusOK, describeTenant(tenant))
}

func (g *gateway) usage(c echo.Context) error {
	tenant, err := tenantInView(c, c.QueryParam("tenant"))
	if err != nil {
		return err
	}
	if !utf8.ValidString(tenant) {
		return badRequest("tenant is not valid UTF-8")
	}
	byRegion, err := askAbout(g, c, tenant, func(ctx context.Context, region *regionclient.Region) (rows []api.Usage, _ error) {
		reply, err := regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.UsageRequest{Tenant: tenant}, schedulerpb.SchedulerClient.GetUsage)
		for _, u := range reply.GetTenants() {
			rows = append(rows, api.Usage{
				Tenant: u.Meter.GetTenant(), Region: region.Name(), CPUSeconds: u.Meter.GetCpuSeconds(), GiBSeconds: u.Meter.GetGibSeconds(),
				Sandboxes: u.Sandboxes, CPUs: u.Cpus, MemoryMB: u.MemoryMb, StoredBytes: u.StoredBytes,
			})
		}
		return rows, err
	})
	if err != nil {
		return err
	}
	rows := append([]api.Usage{}, slices.Concat(byRegion...)...)
	slices.SortStableFunc(rows, func(a, b api.Usage) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return c.JSON(http.StatusOK, rows)
}
