package store

import (
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// liveChunks returns the chunks that the latest copies name. Nothing reads an earlier one.
func (v *Volumes) liveChunks(ctx context.Context) (*nameSet, error) {
	refs, err := v.refs(ctx)
	if err != nil {
		return nil, err
	}
	live := newNameSet(maphash.MakeSeed())
	for _, ref := range refs {
		m, err := v.latest(ctx, ref)
		if err == nil {
			err = v.addChunks(ctx, live, ref.Tenant, m)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist): // erased meanwhile
		case errors.Is(err, ErrCorrupt): // its home or an operator may yet mend it
			live.unknown[ref.Tenant] = true
		case err != nil:
			return nil, err
		}
	}
	live.sort()
	return live, v.objects.identity.verify(ctx)
}

func (v *Volumes) addChunks(ctx context.Context, live *nameSet, tenant string, m *storepb.VolumeManifest) error {
	for _, page := range m.Pages {
		records, err := v.readPage(ctx, tenant, page)
		if err != nil {
			return err
		}
		for _, chunk := range chunksOf(page, records) {
			live.add(chunkName(tenant, chunk))
		}
	}
	return nil
}

// chunksOf returns a page's own chunk, and those of its records.
func chunksOf(page *storepb.PageRef, records []*storepb.Record) []*storepb.Chunk {
	chunks := []*storepb.Chunk{{Hash: page.Hash}}
	for _, r := range records {
		if len(r.Hash) > 0 {
			chunks = append(chunks, &storepb.Chunk{Hash: r.Hash})
		}
	}
	return chunks
}

// drafts returns the markers of those under way, and deletes those that have been abandoned.
func (v *Volumes) drafts(ctx context.Context) (open []*nodepb.StoredRef, _ error) {
	marked, err := v.objects.refsUnder(ctx, uploadsPrefix)
	if err != nil {
		return nil, err
	}
	for _, ref := range marked {
		marker := uploadsPrefix + refPath(ref)
		written, err := v.objects.bucket.Stat(ctx, marker)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case time.Since(written) < abandonedAfter:
			open = append(open, ref)
		default:
			_ = v.objects.bucket.Delete(ctx, marker) // or the next round does
		}
	}
	return open, nil
}
