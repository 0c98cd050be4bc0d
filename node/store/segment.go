package store

import (
	"crypto/sha256"
	"errors"
	"fmt"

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
func (c *codec) appendChunk(pack []byte, tenant string, chunk *storepb.Chunk, data []byte) []byte {
	chunk.Length = uint32(len(data))
	chunk.Hash = c.hash(ownerOf(tenant, chunk), sha256.Sum256(data))
	object := c.encode(chunkName(tenant, chunk), data, pack[len(pack):])
	chunk.StoredLength = uint32(len(object))
	return append(pack, object...)
}

// appendSegment codes chunks and their index onto the end of a pack, and fills in the rest
// of p. read gives the chunks' contents.
func (c *codec) appendSegment(
	pack []byte, p piece, chunks []*storepb.Chunk, read func(data []byte, offset int64) error,
) ([]byte, error) {
	buffer := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(buffer)
	start := len(pack)
	for _, chunk := range chunks {
		data := buffer[:chunk.Length]
		if err := read(data, chunk.Offset); err != nil {
			return nil, err
		}
		chunk.Shared = p.file.Shared
		pack = c.appendChunk(pack, p.tenant, chunk, data)
	}
	data, err := proto.Marshal(&storepb.Index{Format: packFormat, Chunks: chunks})
	if err != nil {
		return nil, err
	}
	index := &storepb.Chunk{Shared: p.file.Shared}
	pack = c.appendChunk(pack, p.tenant, index, data)
	p.IndexHash = index.Hash
	p.IndexLength = index.StoredLength
	p.PackOffset = int64(start)
	p.StoredLength = uint32(len(pack) - start)
	return pack, nil
}

// openIndex overwrites object, and returns the chunks of a segment.
func (c *codec) openIndex(p piece, object []byte) ([]*storepb.Chunk, error) {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	data, err := c.openChunk(p.tenant, &storepb.Chunk{Hash: p.IndexHash, Shared: p.file.Shared}, object, scratch)
	if err != nil {
		return nil, p.corrupt(err)
	}
	index := &storepb.Index{}
	if err := stored.Decode(data, index, packFormat); err != nil {
		return nil, p.corrupt(err)
	}
	end := p.Offset
	var dataBytes int64
	storedBytes := int64(p.IndexLength)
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
func (c *codec) openChunks(p piece, chunks []*storepb.Chunk, objects []byte, visit chunkVisitor) error {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	for _, chunk := range chunks {
		data, err := c.openChunk(p.tenant, chunk, objects[:chunk.StoredLength], scratch)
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
func (c *codec) openSegment(p piece, data []byte, visit chunkVisitor) error {
	chunks, err := c.openIndex(p, data[p.StoredLength-p.IndexLength:p.StoredLength])
	if err != nil {
		return err
	}
	return c.openChunks(p, chunks, data, visit)
}

// A span is segments that lie side by side in a pack, and so take one request.
type span []piece

func (s span) bytes() (total int64) {
	for _, p := range s {
		total += int64(p.StoredLength)
	}
	return total
}

func (s span) isFollowedBy(p piece) bool {
	return p.packName() == s[0].packName() && p.PackOffset == s[0].PackOffset+s.bytes()
}
