package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
)

const (
	labelsPrefix  = "labels/"
	maxLabelBytes = 1 << 20
)

// Labels are a scheduler's copies of its records, from which it can recover them. The store does
// not look into them.
type Labels struct{ objects *objectStore }

// Write stores labels, and deletes those that have no data.
func (l Labels) Write(ctx context.Context, labels []*nodepb.WriteLabels_Label) error {
	return l.objects.explain(l.write(ctx, labels))
}

func (l Labels) write(ctx context.Context, labels []*nodepb.WriteLabels_Label) error {
	if err := l.objects.identity.verifyLately(ctx); err != nil {
		return err
	}
	folders := folderSet{}
	jobs := l.objects.newJobs(ctx)
	for _, label := range labels {
		if err := checkRef(label.Ref); err != nil {
			return jobs.finish(err)
		}
		name := labelsPrefix + refPath(label.Ref)
		if len(label.Data) > 0 {
			folders.addFolderOf(name)
		}
		if err := jobs.do(func(ctx context.Context) error { return l.set(ctx, name, label.Data) }); err != nil {
			return jobs.finish(err)
		}
	}
	if err := jobs.finish(nil); err != nil {
		return err
	}
	return l.objects.sync(ctx, folders)
}

func (l Labels) set(ctx context.Context, name string, data []byte) error {
	if len(data) == 0 {
		return l.objects.bucket.Delete(ctx, name)
	}
	return l.objects.bucket.Put(ctx, name, l.objects.codec.encode(name, data, nil))
}

// Read returns a label's data. That is empty if the store has no such label, or only a damaged one.
func (l Labels) Read(ctx context.Context, ref *nodepb.StoredRef) ([]byte, error) {
	if err := errors.Join(checkRef(ref), l.objects.identity.verify(ctx)); err != nil {
		return nil, l.objects.explain(err)
	}
	data, err := l.get(ctx, labelsPrefix+refPath(ref))
	return data, l.objects.explain(err)
}

func (l Labels) get(ctx context.Context, name string) ([]byte, error) {
	object, err := l.objects.bucket.Get(ctx, name, maxLabelBytes)
	var data []byte
	if err == nil {
		data, err = l.objects.codec.decode(name, object, nil)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		return []byte{}, nil
	}
	return data, err
}

// List is Store.List, for labels.
func (l Labels) List(
	ctx context.Context, after *nodepb.StoredRef, limit int,
) (page []*nodepb.StoredRef, more bool, err error) {
	if err := l.objects.check(ctx); err != nil {
		return nil, false, err
	}
	refs, err := l.objects.refsUnder(ctx, labelsPrefix)
	slices.SortFunc(refs, compareRefs)
	page, more = pageAfter(refs, after, limit)
	return page, more, l.objects.explain(err)
}

// copyTo gives another store, which has the same key, all of this one's labels.
func (l Labels) copyTo(ctx context.Context, to Labels) error {
	refs, err := l.objects.refsUnder(ctx, labelsPrefix)
	if err != nil {
		return l.objects.explain(err)
	}
	folders := folderSet{}
	for _, ref := range refs {
		name := labelsPrefix + refPath(ref)
		data, err := l.get(ctx, name)
		if err != nil {
			return l.objects.explain(err)
		}
		if len(data) == 0 {
			continue
		}
		if err := to.set(ctx, name, data); err != nil {
			return to.objects.explain(err)
		}
		folders.addFolderOf(name)
	}
	return to.objects.explain(to.objects.sync(ctx, folders))
}
