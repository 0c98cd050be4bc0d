package store

import (
	"context"
	"io"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// copyPacked stores a snapshot in the target as a standby would. Its packs and its claim get
// new names, since a collector there may have found the old ones to be garbage.
func (c *storeCopier) copyPacked(ctx context.Context, ref *nodepb.StoredRef, m Manifest) error {
	to := c.to.objects
	source := c.to.packs.newParcelSource(m, nil, func(wanted *storepb.Wanted) (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() { w.CloseWithError(c.from.packs.send(ctx, m, wanted, w)) }()
		return r, nil
	})
	defer source.close()
	u := &packUpload{store: c.to.packs, opts: PutOptions{TrustChunks: true}, ref: ref, source: source}
	u.readBack = func(ctx context.Context) error {
		if err := c.checkPacked(ctx, u.manifest); err != nil {
			return notReadBack(refPath(ref), err)
		}
		return nil
	}
	if err := u.run(ctx, m.Snapshot); err != nil {
		if to.lacksManifest(ctx, ref) { // a claim that stayed would pass for it in a listing
			_ = c.to.claims.releaseAllOf(ctx, []*nodepb.StoredRef{ref})
		}
		return to.explain(err)
	}
	if _, err := to.readManifest(ctx, ref); err != nil {
		return to.explain(notReadBack(refPath(ref), err))
	}
	c.written.chunks.Add(int64(len(u.packs)))
	c.written.bytes.Add(u.added.Load())
	return nil
}

// checkPacked reads what the target has of a snapshot: all of it for a recheck, and otherwise
// the files that were written for it. What is damaged is not relied on again.
func (c *storeCopier) checkPacked(ctx context.Context, m Manifest) (err error) {
	for _, file := range m.Packed {
		if !c.opts.Recheck && !m.isOriginOf(file) {
			continue
		}
		pieces := slices.DeleteFunc(piecesOf(m.tenant, file), func(p piece) bool { return c.safe[p.place()] })
		if failure := c.to.packs.reader.checkPieces(ctx, pieces); failure != nil {
			err = failure
			continue
		}
		var places []string
		for _, p := range pieces {
			places = append(places, p.place())
		}
		c.markSafe(places)
	}
	return err
}
