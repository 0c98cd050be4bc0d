package store

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"skerry.dev/skerry/node/sparse"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// LocalLayers remembers what the layers on a node's disk are called in the store.
type LocalLayers interface {
	// Identify returns the zero value for a tenant's layer that has never been stored.
	Identify(path string) LayerID
	// Record says that the file at path has been stored.
	Record(path string, id LayerID)
}

// A diskSource is a packSource whose files are on this node.
type diskSource struct {
	packs *packStore
	ref   *nodepb.StoredRef
	paths Files
	names []string
	local LocalLayers // may be nil

	known  []sourceFile
	open   map[string]*sparse.Stack
	chunks map[*storepb.Segment][]*storepb.Chunk
}

// put is Store.Put, for a snapshot with layers.
func (ps *packStore) put(
	ctx context.Context, ref *nodepb.StoredRef, snapshot *nodepb.Snapshot, files Files, opts PutOptions,
) (Sizes, error) {
	for name, paths := range files {
		if IsLayer(name) && len(paths) != 1 {
			return Sizes{}, fmt.Errorf("the layer %s has %d paths", name, len(paths))
		}
	}
	source := &diskSource{
		packs: ps, ref: ref, paths: files, names: slices.Sorted(maps.Keys(files)), local: opts.Layers,
		open: map[string]*sparse.Stack{}, chunks: map[*storepb.Segment][]*storepb.Chunk{},
	}
	return ps.write(ctx, ref, snapshot, source, opts)
}

func (d *diskSource) files() []sourceFile {
	d.known = nil
	for _, name := range d.names {
		d.known = append(d.known, d.describe(name))
	}
	return d.known
}

func (d *diskSource) describe(name string) sourceFile {
	file := sourceFile{id: LayerID{Owner: d.ref.Tenant, Name: name}}
	if !IsLayer(name) || d.local == nil {
		return file
	}
	path := d.paths[name][0]
	id := d.local.Identify(path)
	mayUse := id.Owner == d.ref.Tenant || id.Shared()
	if id.Name != name || !mayUse {
		return file
	}
	file.id = id
	file.mayBeStored = id.Digest != ""
	if info, err := os.Stat(path); err == nil { // otherwise cut says why
		file.bytes = info.Size()
	}
	return file
}

func (d *diskSource) cut(i int) (*storepb.PackedFile, error) {
	name := d.names[i]
	if d.open[name] == nil {
		stack, err := sparse.Open(d.paths[name])
		if err != nil {
			return nil, err
		}
		d.open[name] = stack
	}
	file := &storepb.PackedFile{Name: name, Size: d.open[name].Size(), Shared: d.known[i].id.Shared()}
	add := func(offset, length int64) { d.addChunk(file, offset, length) }
	if len(d.paths[name]) == 1 {
		return file, visitData(d.paths[name][0], add)
	}
	_, err := split(d.paths[name], func(offset int64, data []byte) error {
		add(offset, int64(len(data)))
		return nil
	})
	return file, err
}

// addChunk cuts by the file alone, so that a layer gets the same digest each time.
func (d *diskSource) addChunk(file *storepb.PackedFile, offset, length int64) {
	var segment *storepb.Segment
	if len(file.Segments) > 0 {
		segment = file.Segments[len(file.Segments)-1]
	}
	if segment == nil || segment.DataBytes+length > maxSegmentData || len(d.chunks[segment]) == maxSegmentChunks {
		segment = &storepb.Segment{Offset: offset}
		file.Segments = append(file.Segments, segment)
	}
	segment.Length = offset + length - segment.Offset
	segment.DataBytes += length
	d.chunks[segment] = append(d.chunks[segment], &storepb.Chunk{Offset: offset, Length: uint32(length)})
}

// visitData visits all of a file but its holes, without reading it. No run crosses a
// multiple of maxChunkBytes.
func visitData(path string, visit func(offset, length int64)) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return sparse.Extents(f, func(start, end int64) error {
		for start < end {
			length := min(end-start, maxChunkBytes-start%maxChunkBytes)
			visit(start, length)
			start += length
		}
		return nil
	})
}

func (d *diskSource) begin([]int) error { return nil }

func (d *diskSource) prepare(pieces []piece) (func() ([]byte, error), error) {
	return func() (pack []byte, err error) {
		pack = make([]byte, 0, packRoom(pieces))
		for _, p := range pieces {
			pack, err = d.packs.objects.codec.appendSegment(pack, p, d.chunks[p.Segment], d.open[p.file.Name].Read)
			if err != nil {
				return nil, err
			}
		}
		return pack, nil
	}, nil
}

func (d *diskSource) budget() *budget { return d.packs.writing }

func (d *diskSource) stored(m Manifest) {
	d.packs.recent.add(d.ref, m)
	if d.local == nil {
		return
	}
	for _, id := range m.Layers() {
		d.local.Record(d.paths[id.Name][0], id)
	}
}

func (d *diskSource) close() {
	for _, stack := range d.open {
		stack.Close()
	}
}
