package federation

import (
	"fmt"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

// Tenants build templates themselves, so each has a share of the directory, and of the nodes.
const (
	maxTenantTemplates     = 200
	maxTenantTemplateBytes = 1 << 20
	maxTemplateBytes       = 8 << 20
	maxTenantPool          = 32
	// maxPools keeps a node's catalogue within one message.
	maxPools = 100
)

func refuse(format string, args ...any) error {
	return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(format, args...))
}

// changeTemplate leaves the directory as it is if the change is a repeat.
func changeTemplate(d *directorypb.Directory, c *directorypb.TemplateChange) error {
	key := directorypb.OwnKey(c.Tenant, c.Name)
	d.OwnTemplates = clone(d.OwnTemplates)
	t := proto.CloneOf(d.OwnTemplates[key])
	if created := c.GetRemoveCreatedUnixMs(); created != 0 {
		if t.GetCreatedUnixMs() == created {
			delete(d.OwnTemplates, key)
		}
		return nil
	}
	if t == nil && c.GetWithdraw() {
		return nil
	}
	if t == nil && c.GetAdd() == nil {
		return refuse("template %s has just been deleted", c.Name)
	}
	if t == nil {
		t = &directorypb.OwnTemplate{Tenant: c.Tenant, Name: c.Name, CreatedUnixMs: c.NowUnixMs}
		t.ImageReference = c.ImageReference
	}
	t.Tags = clone(t.Tags)
	t.UpdatedUnixMs = c.NowUnixMs
	if err := editTemplate(t, c); err != nil {
		return err
	}
	forgetOldBuilds(t)
	if len(t.Builds) == 0 {
		delete(d.OwnTemplates, key)
		return nil
	}
	d.OwnTemplates[key] = t
	if c.GetFinish() != nil || c.GetUntag() != nil || c.GetDequeue() || c.GetWithdraw() {
		return nil // no limit may keep a build from ending
	}
	if c.GetStart() != nil {
		if err := checkBuilding(d, c.Tenant, t.Build(c.BuildId)); err != nil {
			return err
		}
	}
	return checkShare(d, c.Tenant)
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

func checkShare(d *directorypb.Directory, tenant string) error {
	var count, own, all, pools int
	var pool uint32
	for _, t := range d.OwnTemplates {
		size := proto.Size(t)
		all += size
		if poolOf(t) > 0 {
			pools++
		}
		if t.Tenant == tenant {
			count++
			own += size
			pool += poolOf(t)
		}
	}
	switch {
	case count > maxTenantTemplates || own > maxTenantTemplateBytes:
		return refuse("a tenant holds at most %d templates, and %d KiB of their tags and history; delete some",
			maxTenantTemplates, maxTenantTemplateBytes>>10)
	case all > maxTemplateBytes:
		return refuse("a deployment holds at most %d MiB of templates' tags and history; delete some", maxTemplateBytes>>20)
	case pool > maxTenantPool:
		return refuse("the pools of a tenant's templates hold at most %d sandboxes together; ask for a smaller one",
			maxTenantPool)
	case pools > maxPools:
		return refuse("at most %d of all tenants' templates have a pool; build this one without", maxPools)
	}
	return nil
}
