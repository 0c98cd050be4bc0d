package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sort"
	"sync"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/storepb"
)

// A Layer reads ranges of one layer in the store. It is safe for concurrent use.
type Layer struct {
	reader  *packReader
	claims  *claims
	pin     *storepb.Pin
	pieces  []piece
	indexes []layerIndex // of each piece
}

type layerIndex struct {
	mu     sync.Mutex
	chunks []*storepb.Chunk // nil until they have been read
}

// PinLayer keeps a layer of a snapshot in the store for a day, or until Unpin, even if the
// snapshot is discarded.
func (s *Store) PinLayer(ctx context.Context, m Manifest, name string) (*Layer, error) {
	i := slices.IndexFunc(m.Packed, func(file *storepb.PackedFile) bool { return file.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("the snapshot has no layer %s", name)
	}
	pin := &storepb.Pin{Format: packFormat, Tenant: m.tenant, Claim: newClaim(pinID), File: m.Packed[i]}
	layer, err := s.OpenLayer(pin)
	if err != nil {
		return nil, err
	}
	if err := s.claims.put(ctx, layer.manifest()); err != nil {
		return nil, s.objects.explain(err)
	}
	isThere, err := s.claims.has(ctx, m)
	if err == nil && !isThere {
		err = fmt.Errorf("the snapshot has been deleted: %w", fs.ErrNotExist)
	}
	if err != nil {
		return nil, errors.Join(s.objects.explain(err), layer.Unpin(ctx))
	}
	return layer, nil
}

// OpenLayer takes up a layer that has been pinned, perhaps by an earlier process.
func (s *Store) OpenLayer(pin *storepb.Pin) (*Layer, error) {
	hasFile := pin.File != nil && isWellFormed(pin.File)
	if !hasFile || !isFileName(pin.Claim) || ids.CheckName("tenant", pin.Tenant) != nil {
		return nil, fmt.Errorf("the pin of a layer is %w", ErrCorrupt)
	}
	pieces := piecesOf(pin.Tenant, pin.File)
	indexes := make([]layerIndex, len(pieces))
	return &Layer{reader: s.packs.reader, claims: s.claims, pin: pin, pieces: pieces, indexes: indexes}, nil
}

func (l *Layer) manifest() Manifest {
	m := &storepb.Manifest{Claim: l.pin.Claim, Packed: []*storepb.PackedFile{l.pin.File}}
	return Manifest{Manifest: m, tenant: l.pin.Tenant}
}

// Pin returns what OpenLayer takes.
func (l *Layer) Pin() *storepb.Pin { return l.pin }

// Unpin lets the layer go with its snapshots.
func (l *Layer) Unpin(ctx context.Context) error {
	return l.reader.objects.explain(l.claims.release(ctx, l.manifest().claimName()))
}

// ID names the layer.
func (l *Layer) ID() LayerID { return idOf(l.pin.Tenant, l.pin.File) }

// Size is the size of the layer's file.
func (l *Layer) Size() int64 { return l.pin.File.Size }

// FetchRange writes the chunks that overlap a range into f, each once it has been checked.
// It leaves holes as they are.
func (l *Layer) FetchRange(ctx context.Context, f *os.File, offset, length int64) error {
	end := offset + length
	first := sort.Search(len(l.pieces), func(i int) bool { return l.pieces[i].Offset+l.pieces[i].Length > offset })
	for i := first; i < len(l.pieces) && l.pieces[i].Offset < end; i++ {
		if err := l.fetchFrom(ctx, i, f, offset, end); err != nil {
			return l.reader.objects.explain(l.reader.catalog.noteDamage(l.pieces[i], err))
		}
	}
	return nil
}

func (l *Layer) fetchFrom(ctx context.Context, i int, f *os.File, offset, end int64) error {
	p := l.pieces[i]
	if offset <= p.Offset && p.Offset+p.Length <= end {
		return l.reader.readSpan(ctx, span{p}, func(piece) chunkVisitor { return writerTo(f) })
	}
	all, err := l.index(ctx, i)
	if err != nil {
		return err
	}
	var chunks []*storepb.Chunk
	var skipped, length int64
	for _, chunk := range all {
		switch {
		case chunk.Offset+int64(chunk.Length) <= offset:
			skipped += int64(chunk.StoredLength)
		case chunk.Offset < end:
			chunks = append(chunks, chunk)
			length += int64(chunk.StoredLength)
		}
	}
	if length == 0 {
		return nil
	}
	objects, err := l.reader.readPack(ctx, p, p.PackOffset+skipped, length)
	if err != nil {
		return err
	}
	return l.reader.objects.codec.openChunks(p, chunks, objects, writerTo(f))
}

func (l *Layer) index(ctx context.Context, i int) ([]*storepb.Chunk, error) {
	p := l.pieces[i]
	index := &l.indexes[i]
	index.mu.Lock()
	defer index.mu.Unlock()
	if index.chunks != nil {
		return index.chunks, nil
	}
	object, err := l.reader.readPack(ctx, p, p.PackOffset+int64(p.StoredLength-p.IndexLength), int64(p.IndexLength))
	if err != nil {
		return nil, err
	}
	index.chunks, err = l.reader.objects.codec.openIndex(p, object)
	return index.chunks, err
}
