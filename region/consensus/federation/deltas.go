package federation

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
)

// A process is sent only what has changed since its own version of the directory. Every voter
// remembers the latest changes as it applies them, so a new leader can do that too.

const (
	maxRememberedTemplates = 8192
	maxRememberedSettings  = 16
	// maxDeltaBytes of templates arrive within a call's ordinary timeout.
	maxDeltaBytes = 2 << 20
)

// A history is the latest changes. Its lists are only appended to, so readers share them without locks.
type history struct {
	// templates has every change of one after the version since, oldest first.
	since     uint64
	templates []templateEdit
	// settings has the directory as of each of the latest other changes, oldest first.
	settings []*directorypb.Directory
}

type templateEdit struct {
	version      uint64
	tenant, name string
}

func newHistory(settings *directorypb.Directory) history {
	return history{since: settings.Version, settings: []*directorypb.Directory{settings}}
}

func (h history) withTemplate(version uint64, tenant, name string) history {
	if len(h.templates) == maxRememberedTemplates {
		h.since = h.templates[0].version
		h.templates = h.templates[1:]
	}
	h.templates = append(h.templates, templateEdit{version, tenant, name})
	return h
}

func (h history) withSettings(settings *directorypb.Directory) history {
	latest := h.settings[max(0, len(h.settings)+1-maxRememberedSettings):]
	h.settings = append(slices.Clip(latest), settings)
	return h
}

func (h history) settingsVersion() uint64 { return h.settings[len(h.settings)-1].Version }

// settingsAt returns nil unless a change of the settings that is remembered has made that version.
func (h history) settingsAt(version uint64) *directorypb.Directory {
	i := slices.IndexFunc(h.settings, func(d *directorypb.Directory) bool { return d.Version == version })
	if i < 0 || version == 0 {
		return nil
	}
	return h.settings[i]
}

// templatesAfter returns the changes after a version, which is no earlier than since.
func (h history) templatesAfter(version uint64) []templateEdit {
	byVersion := func(e templateEdit, version uint64) int { return cmp.Compare(e.version, version) }
	first, _ := slices.BinarySearchFunc(h.templates, version+1, byVersion)
	return h.templates[first:]
}

// newsFor returns what a caller lacks, and may see, of the directory.
func (s *state) newsFor(caller identity.ID, has *directorypb.WatchRequest) *directorypb.WatchResponse {
	now, h := s.revision()
	n := news{state: s, now: now, history: h, caller: caller, region: s.reservationOf(caller, now.Settings)}
	switch {
	case now.Settings.Version <= has.GetVersion():
		return &directorypb.WatchResponse{}
	case has.GetTakesDelta():
		return &directorypb.WatchResponse{Delta: n.delta(has)}
	default:
		return &directorypb.WatchResponse{Directory: n.whole()}
	}
}

// news makes one caller's answer.
type news struct {
	state   *state
	now     directorypb.Revision
	history history
	caller  identity.ID
	region  *directorypb.Region // nil if the caller may see everything
}

func (n news) settings() *directorypb.Directory {
	return n.state.visibleSettings(n.now.Settings, n.caller, n.region)
}

func (n news) whole() *directorypb.Directory {
	if n.region == nil {
		return directorypb.Revision{Settings: n.settings(), Templates: n.now.Templates}.Whole()
	}
	view := n.settings()
	view.OwnTemplates = map[string]*directorypb.OwnTemplate{}
	for tenant := range tenantsOf(n.region) {
		for t := range n.now.Templates.Of(tenant) {
			view.OwnTemplates[templateKey(t)] = t
		}
	}
	return view
}

// usage adds up the templates that the caller may see. If a reserved region's tenants have changed,
// the checksum shows it that it needs the whole directory.
func (n news) usage() (usage directorypb.TemplateUsage) {
	if n.region == nil {
		return n.now.Templates.Usage()
	}
	for tenant := range tenantsOf(n.region) {
		usage = usage.Plus(n.now.Templates.UsageOf(tenant))
	}
	return usage
}

func (n news) delta(has *directorypb.WatchRequest) *directorypb.Delta {
	usage := n.usage()
	delta := &directorypb.Delta{
		Format:            directorypb.Format,
		Since:             n.now.Settings.Version,
		Version:           n.now.Settings.Version,
		TemplatesChecksum: usage.Checksum,
		TemplatesBytes:    usage.Bytes,
		SettingsVersion:   n.now.SettingsVersion,
	}
	if has.Version < n.history.since {
		return delta
	}
	changed, removed, fits := n.templatesAfter(has.Version)
	if !fits {
		return delta
	}
	delta.Since = has.Version
	delta.Templates = changed
	delta.RemovedTemplates = removed
	n.addSettings(delta, has.SettingsVersion)
	return delta
}

func (n news) templatesAfter(version uint64) (changed, removed []*directorypb.OwnTemplate, fits bool) {
	seen := map[string]bool{}
	size := 0
	for _, edit := range n.history.templatesAfter(version) {
		key := directorypb.OwnKey(edit.tenant, edit.name)
		if seen[key] || !n.region.MayHold(edit.tenant) {
			continue
		}
		seen[key] = true
		t := n.now.Templates.Get(edit.tenant, edit.name)
		if t == nil {
			removed = append(removed, &directorypb.OwnTemplate{Tenant: edit.tenant, Name: edit.name})
			continue
		}
		changed = append(changed, t)
		size += proto.Size(t)
	}
	return changed, removed, size <= maxDeltaBytes
}

func (n news) addSettings(delta *directorypb.Delta, since uint64) {
	before := n.history.settingsAt(since)
	switch {
	case before != nil && since == n.now.SettingsVersion:
		delta.SettingsSince = since
	// A reserved region's settings are few, and a difference could name what it may not know of.
	case before == nil, n.region != nil, n.state.reservationOf(n.caller, before) != nil:
		delta.Settings = n.settings()
	default:
		delta.SettingsSince = since
		delta.Settings, delta.RemovedSettings = directorypb.DiffSettings(before, n.settings())
	}
}
