package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/regions"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/directory"
)

// change commits a change to the directory.
func (g *gateway) change(c echo.Context, change *directorypb.Change) error {
	if err := change.Validate(); err != nil {
		return badRequest("%v", err)
	}
	err := g.directory.Apply(c.Request().Context(), change)
	switch {
	case errors.Is(err, directory.ErrUnreachable):
		return api.Errorf(http.StatusServiceUnavailable, "%v", err)
	case connect.CodeOf(err) == connect.CodeFailedPrecondition:
		return api.Errorf(http.StatusConflict, "%s", reasonOf(err))
	}
	return err
}

// listOf describes a map's values, in the order of its keys.
func listOf[V, D any](values map[string]V, describe func(V) D) []D {
	list := make([]D, 0, len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		list = append(list, describe(values[key]))
	}
	return list
}

func describeKey(k *directorypb.Key) api.Key {
	return api.Key{ID: k.Id, Name: k.Name, Tenant: k.Tenant, Hint: k.Hint, CreatedAt: time.UnixMilli(k.CreatedUnixMs).UTC()}
}

func (g *gateway) listKeys(c echo.Context) error {
	keys := listOf(g.directory.Current().Keys, describeKey)
	slices.SortStableFunc(keys, func(a, b api.Key) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return c.JSON(http.StatusOK, keys)
}

func (g *gateway) createKey(c echo.Context) error {
	var body api.NewKey
	if err := readJSON(c, &body); err != nil {
		return err
	}
	random := make([]byte, 20)
	rand.Read(random)
	secret := cmp.Or(body.Secret, api.FormatKey(random))
	if !api.KeyPattern.MatchString(secret) {
		return badRequest("key must be e2b_ and 40 random hex digits; leave it out to have one made")
	} else if g.directory.Current().Keys[directorypb.HashKey(secret)] != nil {
		return api.Errorf(http.StatusConflict, "that key exists already")
	}
	key := &directorypb.Key{
		Id: ids.Random(), Tenant: cmp.Or(body.Tenant, api.DefaultTenant), Name: body.Name,
		Sha256: directorypb.HashKey(secret), Hint: secret[len(secret)-4:], CreatedUnixMs: time.Now().UnixMilli(),
	}
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_PutKey{PutKey: key}}); err != nil {
		return err
	}
	reply := describeKey(key)
	reply.Secret = secret
	return c.JSON(http.StatusCreated, reply)
}

func (g *gateway) revokeKey(c echo.Context) error {
	id := c.Param("id")
	if key := g.directory.Current().Keys[id]; key != nil { // named by its hash
		id = key.Id
	} else if len(id) == 2*sha256.Size {
		return api.Errorf(http.StatusNotFound, "there is no such key; it may have been revoked already")
	}
	known := slices.ContainsFunc(listOf(g.directory.Current().Keys, describeKey), func(k api.Key) bool { return k.ID == id })
	// Sent even if unknown here, since another gateway may have just made the key.
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_RevokeKeyId{RevokeKeyId: id}}); err != nil {
		return err
	} else if !known {
		return api.Errorf(http.StatusNotFound, "no key has the ID %.80q; `skerry keys list` shows them", id)
	}
	return c.NoContent(http.StatusNoContent)
}

func describeTenant(t *directorypb.Tenant) api.Tenant {
	return api.Tenant{ID: t.Id, MaxSandboxes: t.MaxSandboxes, MicroVMOnly: t.MicrovmOnly}
}

func (g *gateway) listTenants(c echo.Context) error {
	return c.JSON(http.StatusOK, listOf(g.directory.Current().Tenants, describeTenant))
}

func (g *gateway) putTenant(c echo.Context) error {
	var body api.Tenant
	if err := readJSON(c, &body); err != nil {
		return err
	}
	tenant := &directorypb.Tenant{Id: c.Param("id"), MaxSandboxes: body.MaxSandboxes, MicrovmOnly: body.MicroVMOnly}
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_PutTenant{PutTenant: tenant}}); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeTenant(tenant))
}

func describeTemplate(t *directorypb.Template) api.Template {
	return api.Template{
		ID: t.Id, CPUCount: t.Shape.Cpus, MemoryMB: t.Shape.MemoryMb, DiskSizeMB: t.Shape.DiskMb,
		PreloadInterpreter: t.Shape.PreloadInterpreter, PoolSize: t.PoolSize,
	}
}

func (g *gateway) listTemplates(c echo.Context) error {
	return c.JSON(http.StatusOK, listOf(g.directory.Current().Templates, describeTemplate))
}

func (g *gateway) getTemplate(c echo.Context) error {
	template := g.directory.Current().Templates[c.Param("id")]
	if template == nil {
		return api.Errorf(http.StatusNotFound, "template %.80q was not found; `skerry templates list` shows them", c.Param("id"))
	}
	return c.JSON(http.StatusOK, describeTemplate(template))
}

func (g *gateway) putTemplate(c echo.Context) error {
	var body api.Template
	if err := readJSON(c, &body); err != nil {
		return err
	}
	template := &directorypb.Template{Id: c.Param("id"), PoolSize: body.PoolSize, Shape: &directorypb.Shape{
		Cpus: body.CPUCount, MemoryMb: body.MemoryMB, DiskMb: body.DiskSizeMB, PreloadInterpreter: body.PreloadInterpreter,
	}}
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_PutTemplate{PutTemplate: template}}); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeTemplate(template))
}

func (g *gateway) status(c echo.Context) error {
	from, err := g.locator.locate(c.Request())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), callTimeout)
	defer cancel()
	ranked := geo.Rank(from, g.regions.All())
	statuses := make([]api.RegionStatus, len(ranked))
	var wg sync.WaitGroup
	for i, region := range ranked {
		wg.Go(func() { statuses[i] = regionStatus(ctx, region, from) })
	}
	wg.Wait()
	return c.JSON(http.StatusOK, statuses)
}

func regionStatus(ctx context.Context, region *regions.Region, from geo.Point) api.RegionStatus {
	reply, err := regions.Call(ctx, region, regions.Hasty, &schedulerpb.StatusRequest{WithNodes: true}, schedulerpb.SchedulerClient.Status)
	status := api.RegionStatus{Region: describeRegion(region, from), Nodes: []api.NodeStatus{}}
	switch {
	case err != nil:
		status.Problem = reasonOf(err)
	case !reply.Leading:
		status.Problem = "it has no leader"
	case reply.ReadyNodes == 0:
		status.Problem = "no node is ready"
	}
	for _, node := range reply.GetNodes() {
		r := node.Report
		warm := map[string]uint32{}
		for template, stock := range r.Templates {
			warm[template] = stock.Warm
		}
		status.Nodes = append(status.Nodes, api.NodeStatus{
			Name: r.Node, Reachable: node.Reachable, Runtime: r.Platform.GetRuntime(), Sandboxes: r.Sandboxes, Warm: warm, Problems: r.Problems,
			Refused: r.StoreProblem, Frozen: r.Frozen, AgentPeakMB: r.AgentPeakMb,
			MemoryMB: r.MemoryMb, FreeMemoryMB: r.FreeMemoryMb, CPUs: float64(r.CpuMillis) / 1000, FreeCPUs: float64(r.FreeCpuMillis) / 1000,
		})
	}
	return status
}
