package state

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
)

// maxParts is enough for three new ones every day of ten years.
const maxParts = 16384

var errTooManyParts = errors.New("the region knows too many builds of images and runtimes")

// addParts never forgets one: a restore may bring back a snapshot that needs it.
func (t *tables) addParts(added []*nodepb.Part) error {
	all := slices.Clone(t.parts) // readers and snapshots share the old list
	for _, part := range added {
		if !slices.ContainsFunc(all, func(known *nodepb.Part) bool { return proto.Equal(known, part) }) {
			all = append(all, part)
		}
	}
	if len(all) > maxParts {
		return errTooManyParts
	}
	t.parts = all
	return nil
}

// Parts returns the builds of images and runtimes that the region's nodes may run, oldest
// first. The list must not be modified. It does not say that the store has them.
func (s *Store) Parts() []*nodepb.Part {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.parts
}
