package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func describeTenant(t *directorypb.Tenant) api.Tenant {
	return api.Tenant{
		ID:                t.Id,
		Regions:           t.Regions,
		MicroVMOnly:       t.MicrovmOnly,
		MaxSandboxes:      t.MaxSandboxes,
		MaxCPUs:           t.MaxCpus,
		MaxMemoryMB:       t.MaxMemoryMb,
		MaxGPUs:           t.MaxGpus,
		NoGPUs:            t.NoGpus,
		MaxStoredBytes:    t.MaxStoredBytes,
		RequestsPerSecond: t.RequestsPerSecond,
		AllowOut:          t.EgressCeiling.GetAllow(),
		DenyOut:           t.EgressCeiling.GetDeny(),
	}
}

func (h *Handlers) listTenants(c echo.Context) error {
	own := auth.TenantOf(c)
	tenants := httpx.ListOf(h.Directory.Current().Tenants, describeTenant)
	tenants = slices.DeleteFunc(tenants, func(t api.Tenant) bool { return own != "" && t.ID != own })
	return c.JSON(http.StatusOK, tenants)
}

func (h *Handlers) putTenant(c echo.Context) error {
	var body api.Tenant
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	ceiling, err := networkpb.NewLists(body.AllowOut, body.DenyOut)
	if err != nil {
		return httpx.BadRequest("%v", err)
	}
	tenant := &directorypb.Tenant{
		Id:                c.Param("id"),
		MicrovmOnly:       body.MicroVMOnly,
		MaxSandboxes:      body.MaxSandboxes,
		MaxCpus:           body.MaxCPUs,
		MaxMemoryMb:       body.MaxMemoryMB,
		MaxGpus:           body.MaxGPUs,
		NoGpus:            body.NoGPUs,
		MaxStoredBytes:    body.MaxStoredBytes,
		RequestsPerSecond: body.RequestsPerSecond,
		EgressCeiling:     ceiling,
	}
	for _, name := range body.Regions {
		region, err := h.findRegion("regions", name)
		if err != nil {
			return err
		}
		if !slices.Contains(tenant.Regions, region.Name()) {
			tenant.Regions = append(tenant.Regions, region.Name())
		}
	}
	if hasNoRegion(tenant, h.Directory.Current().Regions) {
		return httpx.BadRequest(
			"every region in regions is reserved for other tenants; first add %s with `skerry region reserve`", tenant.Id)
	}
	old := h.Directory.Current().Tenants[tenant.Id]
	change := &directorypb.Change{Kind: &directorypb.Change_PutTenant{PutTenant: tenant}}
	if err := calls.Change(c, h.Directory, change); err != nil {
		return err
	}
	auth.AuditOf(c).Tenant = tenant.Id
	if old != nil && !proto.Equal(old, tenant) {
		calls.CatchUp(c, h.Router, tenant.Id)
	}
	return c.JSON(http.StatusOK, describeTenant(tenant))
}

func (h *Handlers) usage(c echo.Context) error {
	tenant, err := auth.TenantInView(c, c.QueryParam("tenant"))
	if err != nil {
		return err
	}
	if !utf8.ValidString(tenant) {
		return httpx.BadRequest("tenant is not valid UTF-8")
	}
	ask := func(ctx context.Context, region *router.Region) (rows []api.Usage, _ error) {
		req := &schedulerpb.UsageRequest{Tenant: tenant}
		reply, err := router.CallQuickly(ctx, region, req, schedulerpb.SchedulerClient.GetUsage)
		for _, u := range reply.GetTenants() {
			rows = append(rows, api.Usage{
				Tenant:      u.Meter.GetTenant(),
				Region:      region.Name(),
				CPUSeconds:  u.Meter.GetCpuSeconds(),
				GiBSeconds:  u.Meter.GetGibSeconds(),
				GPUSeconds:  u.Meter.GetGpuSeconds(),
				Sandboxes:   u.Sandboxes,
				CPUs:        u.Cpus,
				MemoryMB:    u.MemoryMb,
				GPUs:        u.Gpus,
				StoredBytes: u.StoredBytes,
			})
		}
		return rows, err
	}
	byRegion, err := calls.AskAllOf(c, h.Router, tenant, ask)
	if err != nil {
		return err
	}
	rows := append([]api.Usage{}, slices.Concat(byRegion...)...)
	slices.SortStableFunc(rows, func(a, b api.Usage) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return c.JSON(http.StatusOK, rows)
}
