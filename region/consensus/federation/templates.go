package federation

import (
	"cmp"
	"fmt"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

// Tenants build templates themselves, so each has a share of the directory, and of the nodes.
const (
	// maxTemplateBytes bounds one template, all of which is sent to every process when it changes.
	maxTemplateBytes = 1 << 20
	maxTenantPool    = 32
	// maxPools keeps a node's catalogue within one message.
	maxPools = 100
)

// firstLimits are for a change that names none.
var firstLimits = &directorypb.TemplateLimits{TenantTemplates: 200, TenantBytes: 1 << 20, Bytes: 8 << 20}

func refuse(format string, args ...any) error {
	return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(format, args...))
}

// changeTemplate returns the templates as they are after a change, which makes that version of the
// directory. A repeat leaves them as they are.
func changeTemplate(
	all *directorypb.TemplateSet, c *directorypb.TemplateChange, version uint64,
) (*directorypb.TemplateSet, error) {
	t := proto.CloneOf(all.Get(c.Tenant, c.Name))
	if created := c.GetRemoveCreatedUnixMs(); created != 0 {
		if t.GetCreatedUnixMs() == created {
			all = all.Without(t)
		}
		return all, nil
	}
	if t == nil && c.GetWithdraw() {
		return all, nil
	}
	if t == nil && c.GetAdd() == nil {
		return nil, refuse("template %s has just been deleted", c.Name)
	}
	if t == nil {
		t = &directorypb.OwnTemplate{Tenant: c.Tenant, Name: c.Name, CreatedUnixMs: c.NowUnixMs}
		t.ImageReference = c.ImageReference
	}
	t.Tags = clone(t.Tags)
	t.UpdatedUnixMs = c.NowUnixMs
	if err := editTemplate(t, c); err != nil {
		return nil, err
	}
	forgetOldBuilds(t)
	if len(t.Builds) == 0 {
		return all.Without(t), nil
	}
	all = all.With(version, t)
	if c.GetFinish() != nil || c.GetUntag() != nil || c.GetDequeue() || c.GetWithdraw() {
		return all, nil // no limit may keep a build from ending
	}
	if c.GetStart() != nil {
		if err := checkBuilding(all.UsageOf(c.Tenant).Building, t.Build(c.BuildId)); err != nil {
			return nil, err
		}
	}
	return all, checkShare(all, t, cmp.Or(c.Limits, firstLimits))
}

// poolOf returns the largest pool that a template has, or is about to have.
func poolOf(t *directorypb.OwnTemplate) uint32 {
	size := t.Tagged(directorypb.DefaultTag).GetPoolSize()
	for _, b := range t.Builds {
		if b.State == directorypb.Build_STATE_BUILDING {
			size = max(size, b.PoolSize)
		}
	}
	return size
}

// checkShare is for the templates as they are once one has changed.
func checkShare(
	all *directorypb.TemplateSet, changed *directorypb.OwnTemplate, limits *directorypb.TemplateLimits,
) error {
	var pools int
	var pool uint32
	for t := range all.Pooled() {
		if poolOf(t) > 0 {
			pools++
		}
		if t.Tenant == changed.Tenant {
			pool += poolOf(t)
		}
	}
	own := all.UsageOf(changed.Tenant)
	switch {
	case own.Templates > int(limits.TenantTemplates) || own.Bytes > limits.TenantBytes:
		return refuse("a tenant holds at most %d templates, and %d MiB of their tags and history; delete some",
			limits.TenantTemplates, limits.TenantBytes>>20)
	case all.Usage().Bytes > limits.Bytes:
		return refuse("a deployment holds at most %d MiB of templates' tags and history; delete some", limits.Bytes>>20)
	case proto.Size(changed) > maxTemplateBytes:
		return refuse("a template holds at most %d MiB of tags and history; remove some tags", maxTemplateBytes>>20)
	case pool > maxTenantPool:
		return refuse("the pools of a tenant's templates hold at most %d sandboxes together; ask for a smaller one",
			maxTenantPool)
	case pools > maxPools:
		return refuse("at most %d of all tenants' templates have a pool; build this one without", maxPools)
	}
	return nil
}
