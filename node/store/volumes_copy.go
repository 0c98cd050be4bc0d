package store

import (
	"context"
	"errors"
	"io/fs"
	"math"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

// copyAll is Store.Copy, for the volumes.
func (v *Volumes) copyAll(ctx context.Context, to *Volumes, recheck bool, result *Copied) error {
	refs, err := v.refs(ctx)
	if err != nil {
		return v.root.explain(err)
	}
	c := &copier{from: v.objects, to: to.objects, recheck: recheck}
	defer func() { result.Chunks, result.Bytes = result.Chunks+c.chunks.Load(), result.Bytes+c.bytes.Load() }()
	for _, ref := range refs {
		err := v.copyVolume(ctx, to, c, ref)
		switch {
		case err == nil:
			result.Volumes++
		case errors.Is(err, fs.ErrNotExist): // it has been deleted meanwhile
		case errors.Is(err, ErrCorrupt):
			result.Damaged[refPath(ref)] = err.Error()
		default:
			return err
		}
	}
	return nil
}

func (v *Volumes) copyVolume(ctx context.Context, to *Volumes, c *copier, ref *nodepb.StoredRef) error {
	draft, err := to.mark(ctx, ref, math.MaxUint64) // so that no home closes it
	if err != nil {
		return to.root.explain(err)
	}
	defer draft.Close(context.WithoutCancel(ctx))
	there, _ := to.latest(ctx, ref) // one that cannot be read is replaced
	done := map[string]bool{}
	for _, page := range there.GetPages() {
		done[string(page.Hash)] = !c.recheck
	}

	// A volume that is in use may move on, and its old chunks be collected, while they are copied.
	// Each attempt has less left to do.
	const attempts = 10
	var m *storepb.VolumeManifest
	for range attempts {
		next, readErr := v.latest(ctx, ref)
		if readErr != nil {
			return v.root.explain(readErr)
		}
		if proto.Equal(next, m) {
			break // it has not moved on, so the damage is real
		}
		m = next
		if err = v.copyPages(ctx, draft, c, m, done); !errors.Is(err, ErrCorrupt) {
			break
		}
	}
	if err != nil || isLater(there.GetCopy(), m.Copy) {
		return err
	}
	// Its home makes no promise to this store.
	m.Copy.Settled, m.Copy.Receipts, m.Copy.Holders = false, nil, nil
	draft.pages = m.Pages
	return to.root.explain(draft.writeManifest(ctx, m.Copy))
}

func isLater(a, b *volumepb.Copy) bool {
	if epochA, epochB := a.GetVolume().GetEpoch(), b.GetVolume().GetEpoch(); epochA != epochB {
		return epochA > epochB
	}
	return a.GetSerial() > b.GetSerial()
}

func (v *Volumes) copyPages(ctx context.Context, draft *Draft, c *copier, m *storepb.VolumeManifest, done map[string]bool) error {
	tenant := draft.ref.Tenant
	for _, page := range m.Pages {
		if done[string(page.Hash)] {
			continue
		}
		if err := draft.Renew(ctx); err != nil {
			return err
		}
		records, err := v.readPage(ctx, tenant, page)
		if err != nil {
			return v.root.explain(err)
		}
		seen, crew := map[string]bool{}, c.to.newCrew(ctx)
		for _, chunk := range chunksOf(page, records) {
			if name := chunkName(tenant, chunk); err == nil && !seen[name] {
				seen[name], draft.folders[folderOf(name)] = true, true
				err = crew.do(func(ctx context.Context) error { return c.copyChunk(ctx, tenant, chunk) })
			}
		}
		if err := crew.finish(err); err != nil {
			return err
		}
		done[string(page.Hash)] = true
	}
	return nil
}
