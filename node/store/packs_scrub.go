package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"
)

// A disk may damage a layer that every later snapshot of a sandbox relies on. To read all of it
// would make each cost the whole size, so an upload reads a part, and the next another.

const (
	scrubBytes = 8 << 20
	// maxScrubbed is how many segments a node remembers to have read.
	maxScrubbed = 1 << 16
)

// scrub checks that the pieces' packs are there, and reads those pieces that it has not read
// for the longest. It reports whether it has told the catalog of damage.
func (r *packReader) scrub(ctx context.Context, pieces []piece) (damaged bool) {
	type candidate struct {
		piece
		scrubbed int64
	}
	var candidates []candidate
	seen := map[string]bool{}
	for _, p := range pieces {
		scrubbed, _ := r.catalog.scrubbed.Peek(p.place())
		candidates = append(candidates, candidate{p, scrubbed})
		if seen[p.packName()] {
			continue
		}
		seen[p.packName()] = true
		if _, err := r.objects.bucket.Stat(ctx, p.packName()); errors.Is(err, fs.ErrNotExist) {
			r.catalog.damaged.Add(p.packName(), struct{}{})
			damaged = true
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.scrubbed, b.scrubbed) })

	room := int64(scrubBytes)
	for _, c := range candidates {
		room -= int64(c.StoredLength)
		if room < 0 {
			break
		}
		r.catalog.scrubbed.Add(c.place(), time.Now().UnixNano())
		if !r.isIntact(ctx, c.piece) && ctx.Err() == nil {
			r.catalog.damaged.Add(c.packName(), struct{}{})
			damaged = true
		}
	}
	return damaged
}

// isIntact goes by the chunks' checksums, which costs far less than to decode them.
func (r *packReader) isIntact(ctx context.Context, p piece) bool {
	data, err := r.readPack(ctx, p, p.PackOffset, int64(p.StoredLength))
	if err != nil {
		return false
	}
	chunks, err := r.objects.codec.openIndex(p, data[p.StoredLength-p.IndexLength:])
	if err != nil {
		return false
	}
	for _, chunk := range chunks {
		if !intact(data[:chunk.StoredLength]) {
			return false
		}
		data = data[chunk.StoredLength:]
	}
	return true
}
