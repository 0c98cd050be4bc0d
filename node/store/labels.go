package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
)

// A label is a scheduler's copy of one record. The store does not look into it.

const (
	labelsPrefix  = "labels/"
	maxLabelBytes = 1 << 20
)

// Labels are the labels in a store.
type Labels struct{ store *Store }

// Labels returns the store's labels.
func (s *Store) Labels() Labels { return Labels{s} }

// Write deletes those that have no data.
func (l Labels) Write(ctx context.Context, labels []*nodepb.WriteLabels_Label) error {
	s := l.store
	if err := s.presentLately(ctx); err != nil {
		return s.explain(err)
	}
	folders := map[string]bool{}
	crew := s.newCrew(ctx)
	var err error
	for _, label := range labels {
		if err = checkRef(label.Ref); err != nil {
			break
		}
		name := labelsPrefix + refPath(label.Ref)
		if len(label.Data) > 0 {
			folders[folderOf(name)] = true
		}
		err = crew.do(func(ctx context.Context) error {
			if len(label.Data) == 0 {
				return s.bucket.Delete(ctx, name)
			}
			return s.bucket.Put(ctx, name, s.codec.encode(name, label.Data, nil))
		})
		if err != nil {
			break
		}
	}
	if err := crew.finish(err); err != nil {
		return s.explain(err)
	}
	for folder := range folders {
		if err := s.bucket.Sync(ctx, folder); err != nil {
			return s.explain(err)
		}
	}
	return nil
}

// Read returns no data if the store has none, or only a spoilt one.
func (l Labels) Read(ctx context.Context, ref *nodepb.StoredRef) ([]byte, error) {
	s := l.store
	if err := errors.Join(checkRef(ref), s.present(ctx)); err != nil {
		return nil, s.explain(err)
	}
	data, err := s.readLabel(ctx, ref)
	return data, s.explain(err)
}

func (s *Store) readLabel(ctx context.Context, ref *nodepb.StoredRef) ([]byte, error) {
	name := labelsPrefix + refPath(ref)
	object, err := s.bucket.Get(ctx, name, maxLabelBytes)
	var data []byte
	if err == nil {
		data, err = s.codec.decode(name, object, nil)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		return []byte{}, nil
	}
	return data, err
}

// List is List, for labels.
func (l Labels) List(ctx context.Context, after *nodepb.StoredRef, limit int) (page []*nodepb.StoredRef, more bool, err error) {
	s := l.store
	if err := s.present(ctx); err != nil {
		return nil, false, s.explain(err)
	}
	refs, err := s.refsUnder(ctx, labelsPrefix)
	refs = slices.DeleteFunc(refs, func(ref *nodepb.StoredRef) bool { return compareRefs(ref, after) <= 0 })
	slices.SortFunc(refs, compareRefs)
	return refs[:min(len(refs), limit)], len(refs) > limit, s.explain(err)
}

// CopyLabels gives another store, which has the same key, all of this one's.
func (s *Store) CopyLabels(ctx context.Context, to *Store) error {
	refs, err := s.refsUnder(ctx, labelsPrefix)
	if err != nil {
		return s.explain(err)
	}
	folders := map[string]bool{}
	for _, ref := range refs {
		data, err := s.readLabel(ctx, ref)
		if err != nil {
			return s.explain(err)
		}
		if len(data) == 0 {
			continue
		}
		name := labelsPrefix + refPath(ref)
		if err := to.bucket.Put(ctx, name, to.codec.encode(name, data, nil)); err != nil {
			return to.explain(err)
		}
		folders[folderOf(name)] = true
	}
	for folder := range folders {
		if err := to.bucket.Sync(ctx, folder); err != nil {
			return to.explain(err)
		}
	}
	return nil
}
