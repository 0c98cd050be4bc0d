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

// A federation that has gone back in time has titles that the regions know to be out of
// date. So it is held: it grants no lease, lets none lapse, answers nothing about titles,
// and lets no image be taken for garbage, until the titles have been reissued.

// nameGap is left after the members' numbers, which may have been given out further since.
const nameGap = 100

var errHeld = connect.NewError(connect.CodeUnavailable, errors.New("the federation waits for an operator to run `skerry restore finish`"))

func (s *state) isHeld() bool {
	current, _ := s.get()
	return current.Quarantined
}

func (s *state) reissue(d *directorypb.Directory, r *directorypb.Reissue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := maps.Clone(r.Ownerships)
	maps.DeleteFunc(due, func(id string, title *directorypb.Ownership) bool {
		return title.GetSerial() != s.titles[id].GetSerial()
	})
	owners := map[string]bool{}
	for id := range due {
		if old := s.titles[id]; old != nil {
			owners[old.Owner] = true
		}
	}
	for region := range owners { // its next lease then makes it look at its titles
		d.LeaseStatuses[region] = &directorypb.LeaseStatus{Generation: d.LeaseStatuses[region].GetGeneration() + 1, Down: d.LeaseStatuses[region].GetDown()}
	}
	for id, title := range due {
		delete(s.titles, id)
		if title.GetOwner() != "" {
			s.titles[id] = &directorypb.Ownership{Owner: title.Owner, Standby: title.Standby, Generation: d.LeaseStatuses[title.Owner].GetGeneration(), Serial: d.Version}
		}
	}
	if r.Release && d.Quarantined {
		d.Quarantined = false
		for region := range d.Regions { // versions have risen past any generation that has been forgotten
			d.LeaseStatuses[region] = &directorypb.LeaseStatus{Generation: max(d.LeaseStatuses[region].GetGeneration()+1, d.Version)}
		}
	}
}

// Stopped is the federation's state machine, where no Raft is using it.
type Stopped struct{ *state }

// NewStopped returns an empty one.
func NewStopped() Stopped { return Stopped{newState()} }

// Directory must not be modified.
func (s Stopped) Directory() *directorypb.Directory { return s.current }

// Registry is nil if credentials are issued by hand.
func (s Stopped) Registry() *joinpb.Registry { return s.registry }

// Enrol makes members of a host's, which have been given their credentials without a token.
func (s Stopped) Enrol(members ...*joinpb.Enrolled) {
	s.editRegistry(func(r *joinpb.Registry) {
		for _, m := range members {
			r.Members[m.Name] = m
		}
	})
}

// NewName returns one that no member has had, not even one that has been forgotten.
func (s Stopped) NewName(prefix string) (name string) {
	s.editRegistry(func(r *joinpb.Registry) {
		for r.Numbers[prefix] += nameGap; name == "" || isTaken(r, s.current, name); {
			r.Numbers[prefix]++
			name = fmt.Sprint(prefix, "-", r.Numbers[prefix])
		}
	})
	return name
}

// Rewind readies a state that has gone back in time for one voter to start on, and holds it.
// version has to be above any that a cache may have. later, if not nil, is the newest cache
// that is left: nobody gets back what that has taken from them.
func (s Stopped) Rewind(voter *directorypb.Member, version uint64, later *directorypb.Directory) (backuppb.Effects, error) {
	var effects backuppb.Effects
	d := proto.CloneOf(s.current)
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
		compare(&effects, "template", later.Templates, d.Templates, (*directorypb.Template).GetId)
		compare(&effects, "template", later.OwnTemplates, d.OwnTemplates, func(t *directorypb.OwnTemplate) string { return directorypb.OwnKey(t.Tenant, t.Name) })
		d.KilledKeyIds, d.Removals, d.Regions = later.KilledKeyIds, later.Removals, later.Regions
	}
	d.Regions = clone(d.Regions)
	if err := s.enlist(d, voter.Region, voter); err != nil {
		return nil, err
	}
	d.Quarantined, d.Version, d.Voters = true, version, []*directorypb.Member{voter}
	d.VersionBase = 0 // the new log's own index is as high
	if later.GetKeyring().Newest().Number > s.getKeyring().Newest().Number {
		effects.Add(backuppb.Effect_ACTION_NOTED, "credentials", "the deployment's keys", "they have been rotated since, and the old ones stay retired")
	}
	ring, err := rewoundKeyring(s.getKeyring(), later.GetKeyring())
	if err != nil {
		return nil, err
	}
	s.setKeyring(d, ring)
	s.rewindRegistry(d)
	s.set(d)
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
