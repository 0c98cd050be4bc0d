package federation

import (
	"fmt"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

// Tenants build templates themselves, so each has a share of the directory, and of the nodes.
const (
	maxTenantTemplates     = 200
	maxTenantTemplateBytes = 1 << 20
	maxTemplateBytes       = 8 << 20
	maxTenantBuilding      = 20
	maxTenantPool          = 32
	// maxPools keeps a node's catalogue within one message.
	maxPools = 100
	// maxUntagged is how many builds a template remembers that have no tag.
	maxUntagged = 20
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
	if t == nil && c.GetAdd() == nil {
		return refuse("template %s has just been deleted", c.Name)
	}
	if t == nil {
		t = &directorypb.OwnTemplate{Tenant: c.Tenant, Name: c.Name, CreatedUnixMs: c.NowUnixMs}
	}
	t.Tags = clone(t.Tags)
	t.UpdatedUnixMs = c.NowUnixMs
	if err := editTemplate(t, c); err != nil {
		return err
	}
	forgetOldBuilds(t)
	d.OwnTemplates[key] = t
	if c.GetFinish() != nil || c.GetUntag() != nil {
		return nil // no limit may keep a build from ending
	}
	return checkShare(d, c.Tenant)
}

func editTemplate(t *directorypb.OwnTemplate, c *directorypb.TemplateChange) error {
	b := t.Build(c.BuildId)
	switch kind := c.Kind.(type) {
	case *directorypb.TemplateChange_Add:
		if t.Build(kind.Add.Id) == nil {
			t.Builds = append(t.Builds, kind.Add)
			t.BuildCount++
		}
	case *directorypb.TemplateChange_Start:
		if b == nil {
			return refuse("the build has been given up; request another")
		}
		if b.State == directorypb.Build_STATE_WAITING {
			b.State = directorypb.Build_STATE_BUILDING
			b.Spec = kind.Start.Spec
			b.Base = kind.Start.Base
		}
	case *directorypb.TemplateChange_Finish:
		if b != nil && b.Outcome == nil {
			finish(t, b, kind.Finish, c.NowUnixMs)
		}
	case *directorypb.TemplateChange_Tag:
		if b.GetState() != directorypb.Build_STATE_READY {
			return refuse("only a build that is ready can have a tag")
		}
		for _, name := range kind.Tag.Tags {
			t.Tags[name] = &directorypb.Tag{BuildId: b.Id, CreatedUnixMs: c.NowUnixMs}
		}
	case *directorypb.TemplateChange_Untag:
		for _, name := range kind.Untag.Tags {
			delete(t.Tags, name)
		}
	default:
		return refuse("unknown kind of change")
	}
	return nil
}

func finish(t *directorypb.OwnTemplate, b *directorypb.Build, outcome *directorypb.Outcome, now int64) {
	b.State = directorypb.Build_STATE_READY
	b.Outcome = outcome
	b.FinishedUnixMs = now
	b.Base = nil
	if outcome.Failure != "" {
		b.State = directorypb.Build_STATE_FAILED
		return
	}
	for _, name := range b.Tags {
		// Of two builds that overlap, the one that was asked for later is wanted.
		if slices.Index(t.Builds, t.Tagged(name)) < slices.Index(t.Builds, b) {
			t.Tags[name] = &directorypb.Tag{BuildId: b.Id, CreatedUnixMs: now}
		}
	}
}

// forgetOldBuilds keeps one image without a tag: creates may be on their way to it,
// and its user may want to go back.
func forgetOldBuilds(t *directorypb.OwnTemplate) {
	tagged := map[string]bool{}
	for _, tag := range t.Tags {
		tagged[tag.BuildId] = true
	}
	untagged, spared := 0, false
	for i, b := range slices.Backward(t.Builds) {
		switch ready := b.State == directorypb.Build_STATE_READY; {
		case tagged[b.Id] || b.State == directorypb.Build_STATE_BUILDING:
			continue
		case ready && !spared:
			spared = true
			continue
		case ready:
			b.State = directorypb.Build_STATE_RETIRED
		}
		untagged++
		if untagged > maxUntagged {
			t.Builds[i] = nil
		}
	}
	t.Builds = slices.DeleteFunc(t.Builds, func(b *directorypb.Build) bool { return b == nil })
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
	var count, own, all, building, pools int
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
	for t := range d.Builds(directorypb.Build_STATE_BUILDING) {
		if t.Tenant == tenant {
			building++
		}
	}
	switch {
	case count > maxTenantTemplates || own > maxTenantTemplateBytes:
		return refuse("a tenant holds at most %d templates, and %d KiB of their tags and history; delete some",
			maxTenantTemplates, maxTenantTemplateBytes>>10)
	case all > maxTemplateBytes:
		return refuse("a deployment holds at most %d MiB of templates' tags and history; delete some", maxTemplateBytes>>20)
	case building > maxTenantBuilding:
		return refuse("a tenant has at most %d builds under way; wait for one", maxTenantBuilding)
	case pool > maxTenantPool:
		return refuse("the pools of a tenant's templates hold at most %d sandboxes together; ask for a smaller one",
			maxTenantPool)
	case pools > maxPools:
		return refuse("at most %d of all tenants' templates have a pool; build this one without", maxPools)
	}
	return nil
}
