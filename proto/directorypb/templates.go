package directorypb

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/ids"
)

// DefaultTag is the one that a template's name alone stands for.
const DefaultTag = "default"

// The size of a template that is not given one.
const (
	DefaultCPUs     = 2
	DefaultMemoryMB = 2048
	DefaultDiskMB   = 8192
)

// NewTemplateLimits returns the limits that a gateway puts in a TemplateChange. A template with one
// build takes about 400 bytes.
func NewTemplateLimits() *TemplateLimits {
	return &TemplateLimits{TenantTemplates: 20_000, TenantBytes: 16 << 20, Bytes: 64 << 20}
}

func (s Build_State) isUnfinished() bool {
	return s == Build_STATE_WAITING || s == Build_STATE_BUILDING
}

// Resized returns the spec at another size. Zero keeps what it has. If nothing changes, the result is
// the spec itself, which may be nil.
func (s *MachineSpec) Resized(cpus, memoryMB uint32) *MachineSpec {
	if s == nil || cmp.Or(cpus, s.Cpus) == s.Cpus && cmp.Or(memoryMB, s.MemoryMb) == s.MemoryMb {
		return s
	}
	resized := proto.CloneOf(s)
	resized.Cpus = cmp.Or(cpus, s.Cpus)
	resized.MemoryMb = cmp.Or(memoryMB, s.MemoryMb)
	return resized
}

// Build returns nil if the template has none with that ID.
func (t *OwnTemplate) Build(id string) *Build {
	for _, b := range t.GetBuilds() {
		if b.Id == id {
			return b
		}
	}
	return nil
}

// LastBuild returns the one that was requested last, or nil if there is no template.
func (t *OwnTemplate) LastBuild() *Build {
	if len(t.GetBuilds()) == 0 {
		return nil
	}
	return t.Builds[len(t.Builds)-1]
}

// LastReady returns nil if the template has no build that is ready.
func (t *OwnTemplate) LastReady() *Build {
	for _, b := range slices.Backward(t.GetBuilds()) {
		if b.State == Build_STATE_READY {
			return b
		}
	}
	return nil
}

// Unfinished returns the builds that are waiting for a recipe, queued or running, oldest first.
func (t *OwnTemplate) Unfinished() (builds []*Build) {
	for _, b := range t.GetBuilds() {
		if b.State.isUnfinished() {
			builds = append(builds, b)
		}
	}
	return builds
}

// Tagged returns the build that has a tag, or that ID, if it is ready. Otherwise it returns nil.
func (t *OwnTemplate) Tagged(tagOrID string) *Build {
	if tag := t.GetTags()[tagOrID]; tag != nil {
		tagOrID = tag.BuildId
	}
	if b := t.Build(tagOrID); b.GetState() == Build_STATE_READY {
		return b
	}
	return nil
}

// TagsOf returns a build's tags, sorted. It never returns nil.
func (t *OwnTemplate) TagsOf(b *Build) []string {
	names := []string{}
	for name, tag := range t.Tags {
		if tag.BuildId == b.Id {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// ImageOf names the image that a build makes.
func ImageOf(tenant, buildID string) *Image { return &Image{Tenant: tenant, Id: imagePrefix + buildID} }

const imagePrefix = "image-"

// IsImageID tells an image from a snapshot, among the IDs in a store.
func IsImageID(id string) bool { return strings.HasPrefix(id, imagePrefix) }

func (c *TemplateChange) validate() error {
	if add := c.GetAdd(); add != nil {
		template := &Template{Id: add.Id, Spec: add.Spec, PoolSize: add.PoolSize}
		return errors.Join(ids.CheckName("tenant", c.Tenant), template.Validate())
	}
	return ids.CheckName("tenant", c.GetTenant())
}
