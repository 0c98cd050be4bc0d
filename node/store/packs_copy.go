package store

import (
	"context"
	"fmt"
	"io"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// copyPacked stores a snapshot in the target as a standby would. Its packs and its claim get
// new names, since a collector there may have found the old ones to be garbage.
func (c *copier) copyPacked(ctx context.Context, ref *nodepb.StoredRef, m Manifest) error {
	source := &parcelSource{Store: c.to, manifest: m, ask: func(wanted *storepb.Wanted) (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() { w.CloseWithError(c.from.sendPacked(ctx, m, wanted, w)) }()
		return r, nil
	}}
	defer source.close()
	w := &packWriter{Store: c.to, PutOptions: PutOptions{TrustChunks: true}, ref: ref, source: source}
	w.readBack = func(ctx context.Context) error {
		if err := c.checkPacked(ctx, w.manifest); err != nil {
			return fmt.Errorf("%s does not read back: %s", refPath(ref), err.Error()) // no damage of the source's
		}
		return nil
	}
	if err := w.run(ctx, m.Snapshot); err != nil {
		if c.to.lacksSnapshot(ctx, ref) { // a claim that stayed would pass for it in a listing
			_ = c.to.releaseClaimsOf(ctx, []*nodepb.StoredRef{ref})
		}
		return c.to.explain(err)
	}
	if _, err := c.to.manifest(ctx, ref); err != nil {
		return c.to.explain(fmt.Errorf("%s does not read back: %s", refPath(ref), err.Error()))
	}
	c.chunks.Add(int64(len(w.packs)))
	c.bytes.Add(w.added.Load())
	return nil
}

// checkPacked reads what the target has of a snapshot: all of it for a recheck, and otherwise
// the files that were written for it. What is spoilt is not relied on again.
func (c *copier) checkPacked(ctx context.Context, m Manifest) (err error) {
	for _, file := range m.Packed {
		if !c.recheck && !m.isOriginOf(file) {
			continue
		}
		pieces := slices.DeleteFunc(piecesOf(m.tenant, file), func(p piece) bool { return c.safe[p.place()] })
		if failure := c.to.checkPieces(ctx, pieces); failure != nil {
			err = failure
			continue
		}
		if len(c.safe) > maxSafe {
			clear(c.safe)
		}
		for _, p := range pieces {
			c.safe[p.place()] = true
		}
	}
	return err
}
