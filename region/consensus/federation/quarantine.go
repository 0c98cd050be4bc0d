package federation

import (
	"errors"
	"fmt"
	"maps"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
)

// A federation that has gone back in time has ownership records that the regions know to be out of
// date. So it is quarantined until the records have been reissued. Meanwhile it grants no lease,
// lets none lapse, answers nothing about ownership, and lets no image be collected as garbage.

// nameGap is how many numbers of members' names are skipped, since some may have been given out
// after the backup was taken.
const nameGap = 100

var errQuarantined = connect.NewError(connect.CodeUnavailable,
	errors.New("the federation waits for an operator to run `skerry restore finish`"))

func (s *state) isQuarantined() bool { return s.directory().Quarantined }

// reissue replaces each named record that still has the serial which the operator's tool has seen.
func (s *state) reissue(d *directorypb.Directory, r *directorypb.Reissue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := maps.Clone(r.Ownerships)
	maps.DeleteFunc(due, func(id string, record *directorypb.Ownership) bool {
		return record.GetSerial() != s.ownerships[id].GetSerial()
	})
	owners := map[string]bool{}
	for id := range due {
		if old := s.ownerships[id]; old != nil {
			owners[old.Owner] = true
		}
	}
	for region := range owners {
		raiseGeneration(d, region)
	}
	for id, record := range due {
		delete(s.ownerships, id)
		if record.GetOwner() != "" {
			s.ownerships[id] = &directorypb.Ownership{
				Owner:      record.Owner,
				Standby:    record.Standby,
				Generation: d.LeaseStatuses[record.Owner].GetGeneration(),
				Serial:     d.Version,
			}
		}
	}
	if r.Release && d.Quarantined {
		d.Quarantined = false
		for region := range d.Regions { // versions have risen past any generation that has been forgotten
			generation := max(d.LeaseStatuses[region].GetGeneration()+1, d.Version)
			d.LeaseStatuses[region] = &directorypb.LeaseStatus{Generation: generation}
		}
	}
}

// Stopped is the federation's state machine outside Raft, for tools that rebuild a stopped voter.
type Stopped struct{ *state }

// NewStopped returns an empty state.
func NewStopped() Stopped { return Stopped{newState()} }

// Directory returns the directory's settings, which must not be modified.
func (s Stopped) Directory() *directorypb.Directory { return s.current }

// Registry returns the registry, or nil if credentials are issued by hand.
func (s Stopped) Registry() *joinpb.Registry { return s.registry }

// Enrol registers members that have been given their credentials without a token.
func (s Stopped) Enrol(members ...*joinpb.Enrolled) {
	s.editRegistry(func(r *joinpb.Registry) {
		for _, m := range members {
			r.Members[m.Name] = m
		}
	})
}

// NewName returns a name that no member has had, not even a member that has been forgotten.
func (s Stopped) NewName(prefix string) (name string) {
	s.editRegistry(func(r *joinpb.Registry) {
		r.Numbers[prefix] += nameGap
		for name == "" || isTaken(r, s.current, name) {
			r.Numbers[prefix]++
			name = fmt.Sprint(prefix, "-", r.Numbers[prefix])
		}
	})
	return name
}

// Rewind prepares a state that has gone back in time for one voter to start on, and quarantines it.
// version has to be above any that a cache may have. later, if not nil, is the newest cache that is
// left. Keys and members that it shows to be revoked or removed stay so.
func (s Stopped) Rewind(
	voter *directorypb.Member, version uint64, later *directorypb.Directory,
) (backuppb.Effects, error) {
	var effects backuppb.Effects
	now, _ := s.revision()
	d := proto.CloneOf(now.Whole())
	if later.GetVersion() > d.Version {
		for hash, key := range d.Keys {
			if later.Keys[hash] == nil {
				effects.Add(backuppb.Effect_ACTION_NOTED, "key", key.Id, "it stays revoked")
				delete(d.Keys, hash)
			}
		}
		compare(&effects, "key", without(later.Keys, d.Keys), nil, (*directorypb.Key).GetId)
		compare(&effects, "tenant", later.Tenants, d.Tenants, (*directorypb.Tenant).GetId)
		compare(&effects, "secret", later.Secrets, d.Secrets, keyOf)
		compare(&effects, "webhook", later.Webhooks, d.Webhooks, nameOfWebhook)
		compare(&effects, "template", later.Templates, d.Templates, (*directorypb.Template).GetId)
		compare(&effects, "template", later.OwnTemplates, d.OwnTemplates, templateKey)
		d.KilledKeyIds = later.KilledKeyIds
		d.Removals = later.Removals
		d.Regions = later.Regions
	}
	d.Regions = clone(d.Regions)
	if err := s.addScheduler(d, voter.Region, voter); err != nil {
		return nil, err
	}
	d.Quarantined = true
	d.Version = version
	d.Voters = []*directorypb.Member{voter}
	d.VersionBase = 0 // the new log's own index is as high
	if later.GetKeyring().Newest().Number > s.getKeyring().Newest().Number {
		effects.Add(backuppb.Effect_ACTION_NOTED, "credentials", "the deployment's keys",
			"they have been rotated since, and the old ones stay retired")
	}
	ring, err := rewoundKeyring(s.getKeyring(), later.GetKeyring())
	if err != nil {
		return nil, err
	}
	s.setKeyring(d, ring)
	s.rewindRegistry(d)
	s.replace(d)
	return effects, nil
}

// rewindRegistry makes sure that nobody gets in again with what has been used up since.
func (s *state) rewindRegistry(d *directorypb.Directory) {
	s.editRegistry(func(r *joinpb.Registry) {
		clear(r.Invitations) // they may have been used or revoked
		maps.DeleteFunc(r.Members, func(_ string, m *joinpb.Enrolled) bool { return d.Removed(m.Role, m.Region, m.Name) })
		for prefix := range r.Numbers {
			r.Numbers[prefix] += nameGap
		}
	})
}

func without[V any](m, others map[string]V) map[string]V {
	rest := clone(m)
	for key := range others {
		delete(rest, key)
	}
	return rest
}
