package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

// A piece is a segment, with what it takes to find and to check it.
type piece struct {
	*storepb.Segment
	tenant string
	file   *storepb.PackedFile
}

func piecesOf(tenant string, files ...*storepb.PackedFile) (pieces []piece) {
	for _, file := range files {
		for _, segment := range file.Segments {
			pieces = append(pieces, piece{segment, tenant, file})
		}
	}
	return pieces
}

// packName takes the folder from the file, so that a manifest cannot name another tenant's pack.
func (p piece) packName() string { return packsPrefix + ownerOf(p.tenant, p.file) + "/" + p.Pack }

// place tells a piece from every other in the store.
func (p piece) place() string { return fmt.Sprint(p.packName(), "@", p.PackOffset) }

func (p piece) corrupt(cause error) error {
	if errors.Is(cause, stored.ErrLater) {
		return fmt.Errorf("%s: %w", p.packName(), cause)
	}
	return fmt.Errorf("%s is %w in the file %s: %s", p.packName(), ErrCorrupt, p.file.Name, cause.Error())
}

// appendChunk codes data onto the end of a pack, and fills in the rest of chunk.
func (s *Store) appendChunk(pack []byte, tenant string, chunk *storepb.Chunk, data []byte) []byte {
	chunk.Length = uint32(len(data))
	chunk.Hash = s.codec.hash(ownerOf(tenant, chunk), sha256.Sum256(data))
	object := s.codec.encode(chunkName(tenant, chunk), data, pack[len(pack):])
	chunk.StoredLength = uint32(len(object))
	return append(pack, object...)
}

// appendSegment codes chunks and their index onto the end of a pack, and fills in the rest
// of p. read gives the chunks' contents.
func (s *Store) appendSegment(pack []byte, p piece, chunks []*storepb.Chunk, read func(data []byte, offset int64) error) ([]byte, error) {
	buffer := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(buffer)
	start := len(pack)
	for _, chunk := range chunks {
		data := buffer[:chunk.Length]
		if err := read(data, chunk.Offset); err != nil {
			return nil, err
		}
		chunk.Shared = p.file.Shared
		pack = s.appendChunk(pack, p.tenant, chunk, data)
	}
	data, err := proto.Marshal(&storepb.Index{Format: packFormat, Chunks: chunks})
	if err != nil {
		return nil, err
	}
	index := &storepb.Chunk{Shared: p.file.Shared}
	pack = s.appendChunk(pack, p.tenant, index, data)
	p.IndexHash = index.Hash
	p.IndexLength = index.StoredLength
	p.PackOffset = int64(start)
	p.StoredLength = uint32(len(pack) - start)
	return pack, nil
}

// openIndex overwrites object, and returns the chunks of a segment.
func (s *Store) openIndex(p piece, object []byte) ([]*storepb.Chunk, error) {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	data, err := s.openChunk(p.tenant, &storepb.Chunk{Hash: p.IndexHash, Shared: p.file.Shared}, object, scratch)
	if err != nil {
		return nil, p.corrupt(err)
	}
	index := &storepb.Index{}
	if err := stored.Decode(data, index, packFormat); err != nil {
		return nil, p.corrupt(err)
	}
	end, dataBytes, storedBytes := p.Offset, int64(0), int64(p.IndexLength)
	for _, chunk := range index.Chunks {
		inRange := chunk.Offset >= end && chunk.Offset <= p.Offset+p.Length-int64(chunk.Length)
		if !inRange || len(chunk.Hash) != sha256.Size || chunk.Shared != p.file.Shared {
			return nil, p.corrupt(errors.New("a chunk does not belong to its segment"))
		}
		end = chunk.Offset + int64(chunk.Length)
		dataBytes += int64(chunk.Length)
		storedBytes += int64(chunk.StoredLength)
	}
	if dataBytes != p.DataBytes || storedBytes != int64(p.StoredLength) {
		return nil, p.corrupt(errors.New("an index does not add up"))
	}
	return index.Chunks, nil
}

// A chunkVisitor is given checked contents, which are valid only during the call.
type chunkVisitor func(data []byte, offset int64) error

func ignoreChunk([]byte, int64) error { return nil }

// openChunks overwrites objects, which are those of the chunks side by side.
func (s *Store) openChunks(p piece, chunks []*storepb.Chunk, objects []byte, visit chunkVisitor) error {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	for _, chunk := range chunks {
		data, err := s.openChunk(p.tenant, chunk, objects[:chunk.StoredLength], scratch)
		if err != nil {
			return p.corrupt(err)
		}
		if len(data) != int(chunk.Length) {
			return p.corrupt(errors.New("a chunk has the wrong length"))
		}
		if err := visit(data, chunk.Offset); err != nil {
			return err
		}
		objects = objects[chunk.StoredLength:]
	}
	return nil
}

// openSegment overwrites data, which is the segment as it is stored.
func (s *Store) openSegment(p piece, data []byte, visit chunkVisitor) error {
	chunks, err := s.openIndex(p, data[p.StoredLength-p.IndexLength:p.StoredLength])
	if err != nil {
		return err
	}
	return s.openChunks(p, chunks, data, visit)
}

// readPack reads a part of the pack that holds p.
func (s *Store) readPack(ctx context.Context, p piece, offset, length int64) ([]byte, error) {
	data, err := s.bucket.GetRange(ctx, p.packName(), offset, length)
	if errors.Is(err, fs.ErrNotExist) {
		if err := s.present(ctx); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("a snapshot is %w: %s is missing", ErrCorrupt, p.packName())
	}
	if err == nil && int64(len(data)) < length {
		return nil, p.corrupt(errors.New("it is cut short"))
	}
	return data, err
}

// A span is segments that lie side by side in a pack, and so take one request.
type span []piece

func (s span) bytes() (total int64) {
	for _, p := range s {
		total += int64(p.StoredLength)
	}
	return total
}

// spansOf keeps the pieces in their order.
func (s *Store) spansOf(pieces []piece) (spans []span) {
	var last span
	for _, p := range pieces {
		follows := len(last) > 0 && p.packName() == last[0].packName() && p.PackOffset == last[0].PackOffset+last.bytes()
		if len(last) > 0 && (!follows || last.bytes() >= s.packBytes()) {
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
func (s *Store) readPieces(ctx context.Context, pieces []piece, visitorFor func(piece) chunkVisitor) (err error) {
	crew := s.newPackCrew(ctx, s.reading)
	for _, span := range s.spansOf(pieces) {
		job := func(ctx context.Context) error {
			return s.catalog.noteDamage(span[0], s.readSpan(ctx, span, visitorFor))
		}
		err = crew.do(span.bytes(), func() (func(context.Context) error, error) { return job, nil })
		if err != nil {
			break
		}
	}
	return crew.finish(err)
}

func (s *Store) readSpan(ctx context.Context, span span, visitorFor func(piece) chunkVisitor) error {
	data, err := s.readPack(ctx, span[0], span[0].PackOffset, span.bytes())
	if err != nil {
		return err
	}
	for _, p := range span {
		if err := s.openSegment(p, data, visitorFor(p)); err != nil {
			return err
		}
		data = data[p.StoredLength:]
	}
	return nil
}

// checkPieces is readPieces, for no other purpose than the check.
func (s *Store) checkPieces(ctx context.Context, pieces []piece) error {
	return s.readPieces(ctx, pieces, func(piece) chunkVisitor { return ignoreChunk })
}
