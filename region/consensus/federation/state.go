package federation

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"connectrpc.com/connect"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/consensus/raftlog"
)

// Every process holds the whole directory, so it has bounds.
const (
	maxKeys        = 10_000
	maxTenants     = 10_000
	maxTemplates   = 100
	maxTenantBytes = 4 << 20
	// A region that is cut off for more revocations than this misses the oldest.
	maxKilledKeys = 4096
)

// state is the federation's Raft state machine. Each change makes a new
// Directory, so readers and snapshots share them without locks.
type state struct {
	mu         sync.Mutex
	current    *directorypb.Directory // without tenants' own templates
	templates  *directorypb.TemplateSet
	history    history
	changed    chan struct{} // closed when current is replaced
	ownerships map[string]*directorypb.Ownership
	names      nameTable
	// registry is replaced by each change too. It is nil if credentials are issued by hand.
	registry *joinpb.Registry
	// keyring is kept beside the directory too, since each process may see only its own part.
	// It is replaced by each change, and is nil until the first.
	keyring *keyringpb.Keyring
}

func newState() *state {
	s := &state{
		changed:    make(chan struct{}),
		ownerships: map[string]*directorypb.Ownership{},
		names:      nameTable{ids: map[string]string{}},
	}
	s.replace(&directorypb.Directory{Format: directorypb.Format})
	return s
}

// directory returns the present settings, which must not be modified.
func (s *state) directory() *directorypb.Directory {
	d, _ := s.get()
	return d
}

// get also returns a channel that is closed by the next change.
func (s *state) get() (*directorypb.Directory, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current, s.changed
}

// revision returns the present directory, and how it has come about.
func (s *state) revision() (directorypb.Revision, history) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revisionLocked(), s.history
}

func (s *state) revisionLocked() directorypb.Revision {
	return directorypb.Revision{Settings: s.current, SettingsVersion: s.history.settingsVersion(), Templates: s.templates}
}

// ownTemplates returns tenants' own templates.
func (s *state) ownTemplates() *directorypb.TemplateSet {
	now, _ := s.revision()
	return now.Templates
}

// publish makes a new version the present one.
func (s *state) publish(d *directorypb.Directory, templates *directorypb.TemplateSet, h history) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
	s.current = d
	s.templates = templates
	s.history = h
}

// replace publishes a whole directory, which every process then has to fetch.
func (s *state) replace(whole *directorypb.Directory) {
	next := directorypb.NewRevision(whole)
	s.publish(next.Settings, next.Templates, newHistory(next.Settings))
}

// Apply returns the new Directory, an Ownership, the ID in a name record or the admitted members, or else an
// error that changes nothing.
func (s *state) Apply(entry *raft.Log) any {
	change := &directorypb.Change{}
	if err := stored.DecodeWhole(entry.Data, change, directorypb.Format); err != nil {
		return raftlog.Unreadable{Err: err}
	}
	if err := unpackTemplates(change); err != nil {
		return raftlog.Unreadable{Err: err}
	}
	current := s.directory()
	version := current.VersionBase + entry.Index
	if request := change.GetChangeOwnership(); request != nil {
		return s.changeOwnership(request, version)
	}
	if result := s.applyToRegistry(current, change); result != nil {
		return result
	}
	switch change.Kind.(type) {
	case *directorypb.Change_Template:
		return s.applyToTemplates(change.GetTemplate(), version)
	case *directorypb.Change_Barrier:
		return s.applyBarrier(version)
	case *directorypb.Change_SetName:
		return s.names.set(change.GetSetName())
	case *directorypb.Change_DropNames:
		s.names.drop(change.GetDropNames())
		return current
	default:
		return s.applyToSettings(change, version)
	}
}

func (s *state) applyToTemplates(change *directorypb.TemplateChange, version uint64) any {
	now, h := s.revision()
	templates, err := changeTemplate(now.Templates, change, version)
	if err != nil {
		return err
	}
	next := now.Settings.AtVersion(version)
	s.publish(next, templates, h.withTemplate(version, change.Tenant, change.Name))
	return next
}

func (s *state) applyBarrier(version uint64) any {
	now, h := s.revision()
	if now.Settings.Quarantined { // or regions would take newer templates' images for garbage
		return errQuarantined
	}
	next := now.Settings.AtVersion(version)
	s.publish(next, now.Templates, h)
	return next
}

func (s *state) applyToSettings(change *directorypb.Change, version uint64) any {
	now, h := s.revision()
	current := now.Settings
	next := &directorypb.Directory{
		Format:        directorypb.Format,
		Version:       version,
		Tenants:       clone(current.Tenants),
		Keys:          clone(current.Keys),
		Regions:       clone(current.Regions),
		Templates:     clone(current.Templates),
		Secrets:       clone(current.Secrets),
		Webhooks:      clone(current.Webhooks),
		LeaseStatuses: clone(current.LeaseStatuses),

		KilledKeyIds: current.KilledKeyIds,
		Voters:       current.Voters,
		Removals:     current.Removals,
		Quarantined:  current.Quarantined,
		Drills:       current.Drills,
		VersionBase:  current.VersionBase,
	}
	if err := s.edit(next, change); err != nil {
		return err
	}
	if len(next.Keys) > maxKeys || len(next.Tenants) > maxTenants || len(next.Templates) > maxTemplates {
		return refuse("a deployment holds at most %d keys, %d tenants and %d templates", maxKeys, maxTenants, maxTemplates)
	}
	if change.GetPutTenant() != nil && proto.Size(&directorypb.Directory{Tenants: next.Tenants}) > maxTenantBytes {
		return refuse("all tenants' ceilings together hold at most %d MiB; use wildcards or ranges", maxTenantBytes>>20)
	}
	if takeover := change.GetForceTakeover(); takeover != nil {
		s.forceTakeover(takeover, next)
	}
	if carried(change) != nil {
		s.replace(next)
	} else {
		s.publish(next, now.Templates, h.withSettings(next))
	}
	return s.directory()
}

// edit applies a change to d, which is a copy of the present directory.
func (s *state) edit(d *directorypb.Directory, change *directorypb.Change) error {
	switch kind := change.Kind.(type) {
	case *directorypb.Change_Seed:
		if len(d.Templates) == 0 {
			maps.Copy(d.Templates, kind.Seed.Templates)
		}
	case *directorypb.Change_PutTenant:
		d.Tenants[kind.PutTenant.Id] = kind.PutTenant
	case *directorypb.Change_PutKey:
		key := kind.PutKey
		if d.Tenants[key.Tenant] == nil {
			d.Tenants[key.Tenant] = &directorypb.Tenant{Id: key.Tenant}
		}
		d.Keys[key.Sha256] = key
	case *directorypb.Change_RevokeKeyId:
		revoke(d, kind.RevokeKeyId)
	case *directorypb.Change_KillKeyId:
		revoke(d, kind.KillKeyId)
		if !slices.Contains(d.KilledKeyIds, kind.KillKeyId) {
			newest := d.KilledKeyIds[max(0, len(d.KilledKeyIds)+1-maxKilledKeys):]
			d.KilledKeyIds = slices.Concat(newest, []string{kind.KillKeyId})
		}
	case *directorypb.Change_AddSecret:
		return addSecret(d, kind.AddSecret)
	case *directorypb.Change_UpdateSecret:
		return updateSecret(d, kind.UpdateSecret)
	case *directorypb.Change_RemoveSecret:
		removeSecret(d, kind.RemoveSecret)
	case *directorypb.Change_AddWebhook:
		return addWebhook(d, kind.AddWebhook)
	case *directorypb.Change_UpdateWebhook:
		return updateWebhook(d, kind.UpdateWebhook)
	case *directorypb.Change_RemoveWebhook:
		removeWebhook(d, kind.RemoveWebhook)
	case *directorypb.Change_PutRegion:
		return s.putRegion(d, kind.PutRegion)
	case *directorypb.Change_AddScheduler:
		return s.addScheduler(d, kind.AddScheduler.Region, kind.AddScheduler.Scheduler)
	case *directorypb.Change_Settle:
		return applyLeaderReport(d, kind.Settle)
	case *directorypb.Change_Remove:
		return s.remove(d, kind.Remove)
	case *directorypb.Change_SetVoters:
		d.Voters = kind.SetVoters.Members
	case *directorypb.Change_ReserveRegion:
		return reserve(d, kind.ReserveRegion)
	case *directorypb.Change_Vacate:
		return vacate(d, kind.Vacate)
	case *directorypb.Change_LapseRegion:
		lapse(d, kind.LapseRegion)
	case *directorypb.Change_ReturnRegion:
		markReturned(d, kind.ReturnRegion)
	case *directorypb.Change_ForceTakeover:
		raiseGeneration(d, kind.ForceTakeover.From)
	case *directorypb.Change_PutTemplate:
		d.Templates[kind.PutTemplate.Id] = kind.PutTemplate
	case *directorypb.Change_AddDrill:
		d.Drills = directorypb.WithDrill(d.Drills, kind.AddDrill)
	case *directorypb.Change_Restore:
		restore(d, kind.Restore)
		s.keepSealKeys(d, kind.Restore.Directory.GetKeyring())
	case *directorypb.Change_Rotate:
		return s.rotate(d, kind.Rotate)
	case *directorypb.Change_OfferKeys:
		s.deposit(d, kind.OfferKeys, false)
	case *directorypb.Change_DepositKeys:
		s.deposit(d, kind.DepositKeys, true)
	case *directorypb.Change_CatchUp:
		s.catchUp(d, kind.CatchUp)
	case *directorypb.Change_Reseal:
		reseal(d, kind.Reseal)
	case *directorypb.Change_Reissue:
		s.reissue(d, kind.Reissue)
	default:
		return connect.NewError(connect.CodeInvalidArgument, errors.New("unknown kind of change"))
	}
	return nil
}

func revoke(d *directorypb.Directory, id string) {
	maps.DeleteFunc(d.Keys, func(_ string, key *directorypb.Key) bool { return key.Id == id })
}

// clone is maps.Clone, but never returns nil.
func clone[V any](m map[string]V) map[string]V {
	out := make(map[string]V, len(m)+1)
	maps.Copy(out, m)
	return out
}

func (s *state) Snapshot() (raft.FSMSnapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.revisionLocked()
	taken.Settings = taken.Settings.ShallowCopy()
	taken.Settings.Ownerships = maps.Clone(s.ownerships)
	taken.Settings.Names = s.names.all()
	taken.Settings.Registry = s.registry
	taken.Settings.Keyring = s.keyring
	return snapshot{taken}, nil
}

func (s *state) Restore(r io.ReadCloser) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	d := &directorypb.Directory{}
	if err := stored.DecodeWhole(data, d, directorypb.Format); err != nil {
		return fmt.Errorf("reading the federation's snapshot: %w", err)
	}
	s.mu.Lock()
	s.ownerships = clone(d.Ownerships)
	s.names.replace(d.Names)
	s.registry = d.Registry
	s.keyring = d.Keyring
	s.mu.Unlock()
	d.Ownerships, d.Names, d.Registry, d.Keyring = nil, nil, nil, nil // the directory is sent to every process
	s.replace(d)
	return nil
}

type snapshot struct{ directory directorypb.Revision }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	data, err := proto.Marshal(s.directory.Whole())
	if err == nil {
		_, err = sink.Write(data)
	}
	return err // Raft closes or cancels the sink
}

func (snapshot) Release() {}
