package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// A packReader reads segments out of packs, and checks them. It tells the catalog of damage.
type packReader struct {
	objects *objectStore
	catalog *catalog
	budget  *budget
}

// fetch is Store.Fetch, for a snapshot with layers.
func (r *packReader) fetch(ctx context.Context, m Manifest, dir string) (err error) {
	files := map[string]*os.File{}
	defer func() {
		for _, f := range files {
			err = errors.Join(err, f.Close())
		}
	}()
	for _, file := range m.Packed {
		f, err := createReadOnly(filepath.Join(dir, file.Name), file.Size)
		if err != nil {
			return err
		}
		files[file.Name] = f
	}
	toItsFile := func(p piece) chunkVisitor { return writerTo(files[p.file.Name]) }
	return r.objects.explain(r.readPieces(ctx, piecesOf(m.tenant, m.Packed...), toItsFile))
}

func writerTo(f *os.File) chunkVisitor {
	return func(data []byte, offset int64) error {
		_, err := f.WriteAt(data, offset)
		return err
	}
}

// readPack reads a part of the pack that holds p.
func (r *packReader) readPack(ctx context.Context, p piece, offset, length int64) ([]byte, error) {
	data, err := r.objects.bucket.GetRange(ctx, p.packName(), offset, length)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, r.objects.missing(ctx, p.packName())
	}
	if err == nil && int64(len(data)) < length {
		return nil, p.corrupt(errors.New("it is cut short"))
	}
	return data, err
}

// spansOf keeps the pieces in their order.
func (r *packReader) spansOf(pieces []piece) (spans []span) {
	var last span
	for _, p := range pieces {
		if len(last) > 0 && (!last.isFollowedBy(p) || last.bytes() >= packBytes(r.objects.bucket)) {
			spans = append(spans, last)
			last = nil
		}
		last = append(last, p)
	}
	if len(last) > 0 {
		spans = append(spans, last)
	}
	return spans
}

// readPieces reads and checks segments side by side. A pack in which one is corrupt is
// not relied on again.
func (r *packReader) readPieces(ctx context.Context, pieces []piece, visitorFor func(piece) chunkVisitor) (err error) {
	jobs := r.objects.newPackJobs(ctx, r.budget)
	for _, span := range r.spansOf(pieces) {
		job := func(ctx context.Context) error {
			return r.catalog.noteDamage(span[0], r.readSpan(ctx, span, visitorFor))
		}
		err = jobs.do(span.bytes(), func() (func(context.Context) error, error) { return job, nil })
		if err != nil {
			break
		}
	}
	return jobs.finish(err)
}

func (r *packReader) readSpan(ctx context.Context, span span, visitorFor func(piece) chunkVisitor) error {
	data, err := r.readPack(ctx, span[0], span[0].PackOffset, span.bytes())
	if err != nil {
		return err
	}
	for _, p := range span {
		if err := r.objects.codec.openSegment(p, data, visitorFor(p)); err != nil {
			return err
		}
		data = data[p.StoredLength:]
	}
	return nil
}

// checkPieces is readPieces, for no other purpose than the check.
func (r *packReader) checkPieces(ctx context.Context, pieces []piece) error {
	return r.readPieces(ctx, pieces, func(piece) chunkVisitor { return ignoreChunk })
}
