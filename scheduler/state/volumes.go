package state

import (
	"errors"

	"skerry.dev/skerry/proto/volumepb"
)

// A Volume is never modified either.
type Volume = volumepb.Volume

// ErrNameTaken means that the tenant has a live volume of that name.
var ErrNameTaken = errors.New("the name is taken")

func (t *tables) putVolume(v *Volume) error {
	name := tenantKey{v.Tenant, v.Name}
	if other := t.volumeNames[name]; v.Live && other != nil && other.Id != v.Id {
		return ErrNameTaken
	}
	t.dropVolume(v.Id)
	t.volumes[v.Id] = v
	if v.Live {
		t.volumeNames[name] = v
	}
	return nil
}

func (t *tables) dropVolume(id string) {
	if v := t.volumes[id]; v.GetLive() {
		delete(t.volumeNames, tenantKey{v.Tenant, v.Name})
	}
	delete(t.volumes, id)
}

// Volume returns nil if there is no live one with that ID.
func (s *Store) Volume(id string) *Volume {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if v := s.volumes[id]; v.GetLive() {
		return v
	}
	return nil
}

// Volumes returns those that match, live or not, in no order.
func (s *Store) Volumes(match func(*Volume) bool) (found []*Volume) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, v := range s.volumes {
		if match(v) {
			found = append(found, v)
		}
	}
	return found
}
