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

// A volumeCopier is the part of Store.Copy that copies volumes.
type volumeCopier struct {
	from, to *Volumes
	recheck  bool
	written  *copyCounts
}

// copyAll notes in result how many volumes it has copied, and which are damaged.
func (c volumeCopier) copyAll(ctx context.Context, result *Copied) error {
	refs, err := c.from.refs(ctx)
	if err != nil {
		return c.from.objects.explain(err)
	}
	for _, ref := range refs {
		err := c.copyVolume(ctx, ref)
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

func (c volumeCopier) copyVolume(ctx context.Context, ref *nodepb.StoredRef) error {
	draft, err := c.to.mark(ctx, ref, math.MaxUint64) // so that no home closes it
	if err != nil {
		return c.to.objects.explain(err)
	}
	defer draft.Close(context.WithoutCancel(ctx))
	there, _ := c.to.latest(ctx, ref) // one that cannot be read is replaced
	done := map[string]bool{}
	for _, page := range there.GetPages() {
		done[string(page.Hash)] = !c.recheck
	}

	// A volume that is in use may move on, and its old chunks be collected, while they are copied.
	// Each attempt has less left to do.
	const attempts = 10
	var m *storepb.VolumeManifest
	for range attempts {
		next, readErr := c.from.latest(ctx, ref)
		if readErr != nil {
			return c.from.objects.explain(readErr)
		}
		if proto.Equal(next, m) {
			break // it has not moved on, so the damage is real
		}
		m = next
		err = c.copyPages(ctx, draft, m, done)
		if !errors.Is(err, ErrCorrupt) {
			break
		}
	}
	if err != nil || isLater(there.GetCopy(), m.Copy) {
		return err
	}
	// Its home makes no promise to this store.
	m.Copy.Settled = false
	m.Copy.Receipts = nil
	m.Copy.Holders = nil
	draft.pages = m.Pages
	return c.to.objects.explain(draft.writeManifest(ctx, m.Copy))
}

func isLater(a, b *volumepb.Copy) bool {
	if epochA, epochB := a.GetVolume().GetEpoch(), b.GetVolume().GetEpoch(); epochA != epochB {
		return epochA > epochB
	}
	return a.GetSerial() > b.GetSerial()
}

func (c volumeCopier) copyPages(
	ctx context.Context, draft *Draft, m *storepb.VolumeManifest, done map[string]bool,
) error {
	tenant := draft.ref.Tenant
	copier := chunkCopier{from: c.from.chunks, to: c.to.objects, written: c.written}
	for _, page := range m.Pages {
		if done[string(page.Hash)] {
			continue
		}
		if err := draft.Renew(ctx); err != nil {
			return err
		}
		records, err := c.from.readPage(ctx, tenant, page)
		if err != nil {
			return c.from.objects.explain(err)
		}
		if _, err := copier.copyAll(ctx, tenant, chunksOf(page, records), draft.folders); err != nil {
			return err
		}
		done[string(page.Hash)] = true
	}
	return nil
}
