package directorypb

import (
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// ErrMismatch means that a delta does not lead on from a revision.
var ErrMismatch = errors.New("the delta is for another copy of the directory")

// A Revision is the directory at one version, as a process keeps it. Nothing in it is ever modified.
type Revision struct {
	// Settings is all of the directory except tenants' own templates, of which there may be many.
	Settings *Directory
	// SettingsVersion is a version since which the settings have not changed.
	SettingsVersion uint64
	Templates       *TemplateSet
}

// NewRevision splits a whole directory.
func NewRevision(whole *Directory) Revision {
	settings := whole.ShallowCopy()
	settings.OwnTemplates = nil
	templates := NewTemplateSet().With(settings.Version, slices.Collect(maps.Values(whole.GetOwnTemplates()))...)
	return Revision{Settings: settings, SettingsVersion: settings.Version, Templates: templates}
}

// Whole returns the directory in one message, to store or send.
func (r Revision) Whole() *Directory {
	whole := r.Settings.ShallowCopy()
	whole.OwnTemplates = make(map[string]*OwnTemplate, r.Templates.Usage().Templates)
	for t := range r.Templates.All() {
		whole.OwnTemplates[OwnKey(t.Tenant, t.Name)] = t
	}
	return whole
}

// VersionFor returns a version that has the same settings as this one, and the same template of that
// name. A call that needs no more than those need not wait for other templates' changes.
func (r Revision) VersionFor(tenant, template string) uint64 {
	if l := r.Templates.find(tenant, template); l != nil {
		return max(l.version, r.SettingsVersion)
	}
	return r.SettingsVersion
}

// Apply returns the revision that a later delta leads to, or ErrMismatch. The caller has checked
// the delta's SettingsSince.
func (r Revision) Apply(delta *Delta) (Revision, error) {
	if delta.Since > r.Settings.Version {
		return r, ErrMismatch
	}
	templates := r.Templates.Without(delta.RemovedTemplates...).With(delta.Version, delta.Templates...)
	if templates.Usage().Checksum != delta.TemplatesChecksum {
		return r, ErrMismatch
	}
	settings := r.Settings
	if delta.SettingsSince == 0 {
		settings = delta.Settings
	} else if delta.Settings != nil {
		settings = patch(settings, delta.Settings, delta.RemovedSettings)
	}
	settings = settings.AtVersion(delta.Version)
	return Revision{Settings: settings, SettingsVersion: delta.SettingsVersion, Templates: templates}, nil
}

// ShallowCopy returns a copy that shares the maps, lists and messages of d.
func (d *Directory) ShallowCopy() *Directory {
	out := &Directory{}
	for field, value := range d.ProtoReflect().Range {
		out.ProtoReflect().Set(field, value)
	}
	return out
}

// AtVersion returns a shallow copy with another version.
func (d *Directory) AtVersion(version uint64) *Directory {
	out := d.ShallowCopy()
	out.Version = version
	return out
}

// DiffSettings returns a delta's Settings and RemovedSettings. It goes by reflection, so that no new
// field can be forgotten.
func DiffSettings(before, after *Directory) (changed *Directory, removed []*Delta_Removed) {
	changed = &Directory{}
	from, to, out := before.ProtoReflect(), after.ProtoReflect(), changed.ProtoReflect()
	fields := to.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch {
		case from.Has(field) && !to.Has(field):
			removed = append(removed, &Delta_Removed{Field: uint32(field.Number())})
		case field.IsMap():
			gone := diffMap(from.Get(field).Map(), to.Get(field).Map(), out.Mutable(field).Map())
			if len(gone) > 0 {
				removed = append(removed, &Delta_Removed{Field: uint32(field.Number()), Keys: gone})
			}
		case !from.Get(field).Equal(to.Get(field)):
			out.Set(field, to.Get(field))
		}
	}
	return changed, removed
}

// diffMap is for maps from strings to messages. An entry that has not changed is the same message.
func diffMap(from, to, changed protoreflect.Map) (gone []string) {
	for key, value := range to.Range {
		if old := from.Get(key); !old.IsValid() || old.Message().Interface() != value.Message().Interface() {
			changed.Set(key, value)
		}
	}
	for key := range from.Range {
		if !to.Has(key) {
			gone = append(gone, key.String())
		}
	}
	return gone
}

// patch undoes DiffSettings. It passes over fields that this release does not know.
func patch(before, changed *Directory, removed []*Delta_Removed) *Directory {
	after := before.ShallowCopy()
	out := after.ProtoReflect()
	for field, value := range changed.ProtoReflect().Range {
		if !field.IsMap() {
			out.Set(field, value)
			continue
		}
		entries := unshareMap(out, field)
		for key, entry := range value.Map().Range {
			entries.Set(key, entry)
		}
	}
	for _, r := range removed {
		field := out.Descriptor().Fields().ByNumber(protoreflect.FieldNumber(r.Field))
		switch {
		case field == nil:
		case len(r.Keys) == 0:
			out.Clear(field)
		case field.IsMap():
			entries := unshareMap(out, field)
			for _, key := range r.Keys {
				entries.Clear(protoreflect.ValueOfString(key).MapKey())
			}
		}
	}
	return after
}

// unshareMap replaces a message's map with a copy, and returns that.
func unshareMap(m protoreflect.Message, field protoreflect.FieldDescriptor) protoreflect.Map {
	own := m.NewField(field)
	for key, value := range m.Get(field).Map().Range {
		own.Map().Set(key, value)
	}
	m.Set(field, own)
	return own.Map()
}
