package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/storepb"
)

// send is Store.Send, for a snapshot with layers. It takes nothing of a budget: two regions
// that each waited for the other to read could otherwise use theirs up.
func (ps *packStore) send(ctx context.Context, m Manifest, wanted *storepb.Wanted, w io.Writer) error {
	var pieces []piece
	for _, i := range wanted.Packed {
		if int(i) >= len(m.Packed) {
			return errors.New("the snapshot has no such file")
		}
		pieces = append(pieces, piecesOf(m.tenant, m.Packed[i])...)
	}
	for _, span := range ps.reader.spansOf(pieces) {
		data, err := ps.spanToSend(ctx, m, span)
		if err != nil {
			return ps.objects.explain(ps.catalog.noteDamage(span[0], err))
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	// A standby asks once.
	ps.recent.forget(refPath(claimant(m.claimName())))
	return nil
}

func (ps *packStore) spanToSend(ctx context.Context, m Manifest, span span) ([]byte, error) {
	first := span[0]
	if pack, ok := m.packs[first.packName()]; ok {
		return pack[first.PackOffset:][:span.bytes()], nil
	}
	return ps.reader.readPack(ctx, first, first.PackOffset, span.bytes())
}

// A parcelSource is a packSource whose files are in another store.
type parcelSource struct {
	codec     *codec
	memory    *budget
	manifest  Manifest
	newLayers []string
	ask       AskFunc

	stream io.ReadCloser // nil until something is wanted
	// origins has each segment as it is in the other store.
	origins map[*storepb.Segment]piece
}

func (ps *packStore) newParcelSource(m Manifest, newLayers []string, ask AskFunc) *parcelSource {
	return &parcelSource{codec: ps.objects.codec, memory: ps.receiving, manifest: m, newLayers: newLayers, ask: ask}
}

func (r *parcelSource) files() (files []sourceFile) {
	for _, packed := range r.manifest.Packed {
		file := sourceFile{id: idOf(r.manifest.tenant, packed), bytes: dataBytes(packed)}
		if IsLayer(packed.Name) {
			file.mayBeStored = !slices.Contains(r.newLayers, packed.Name)
		} else {
			file.id.Digest = ""
		}
		files = append(files, file)
	}
	return files
}

func (r *parcelSource) cut(i int) (*storepb.PackedFile, error) {
	if r.origins == nil {
		r.origins = map[*storepb.Segment]piece{}
	}
	file := proto.CloneOf(r.manifest.Packed[i])
	for j, origin := range piecesOf(r.manifest.tenant, r.manifest.Packed[i]) {
		r.origins[file.Segments[j]] = origin
	}
	return file, nil
}

func (r *parcelSource) begin(files []int) (err error) {
	if len(files) == 0 {
		return nil
	}
	wanted := &storepb.Wanted{}
	for _, i := range files {
		wanted.Packed = append(wanted.Packed, uint32(i))
	}
	r.stream, err = r.ask(wanted)
	return err
}

func (r *parcelSource) prepare(pieces []piece) (func() ([]byte, error), error) {
	if span(pieces).bytes() > 2*packRoom(pieces) {
		return nil, fmt.Errorf(
			"a manifest from the other region is %w: its segments are larger than their contents", ErrCorrupt)
	}
	pack := make([]byte, span(pieces).bytes())
	if _, err := io.ReadFull(r.stream, pack); err != nil {
		return nil, fmt.Errorf("reading from the other region: %w", err)
	}
	return func() ([]byte, error) { return pack, r.check(pack, pieces) }, nil
}

// check comes before a pack is written, since later snapshots will rely on it.
func (r *parcelSource) check(pack []byte, pieces []piece) error {
	var offset int64
	var scratch []byte
	for _, p := range pieces {
		p.PackOffset = offset
		offset += int64(p.StoredLength)
		scratch = append(scratch[:0], pack[p.PackOffset:offset]...)
		if err := r.codec.openSegment(r.origins[p.Segment], scratch, ignoreChunk); err != nil {
			return fmt.Errorf("from the other store: %w", err)
		}
	}
	return nil
}

func (r *parcelSource) budget() *budget { return r.memory }

func (r *parcelSource) stored(Manifest) {}

func (r *parcelSource) close() {
	if r.stream != nil {
		r.stream.Close()
	}
}
