package store

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"runtime"

	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

// An object is its format, a flag, one zstd frame and a CRC-32C of all that. If
// the flag is set, the frame is sealed with AES-GCM, under a key for that name.
const (
	headerBytes   = 2
	checksumBytes = 4
	flagEncrypted = 1
	// objectOverhead is far more than these, zstd and AES-GCM add.
	objectOverhead = 4 << 10

	// MinKeyBytes is the least that a key may have.
	MinKeyBytes = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type digest = [sha256.Size]byte

// A codec turns data into objects and back.
type codec struct {
	key        []byte // empty for no encryption
	compress   *zstd.Encoder
	decompress *zstd.Decoder
}

func newCodec(key []byte) (c *codec, err error) {
	if len(key) > 0 && len(key) < MinKeyBytes {
		return nil, fmt.Errorf("a store's key needs at least %d bytes; make one with `openssl rand -hex 32`", MinKeyBytes)
	}
	c = &codec{key: key}
	cpus := min(runtime.GOMAXPROCS(0), 16)
	c.compress, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(maxChunkBytes),
		zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true), zstd.WithEncoderConcurrency(cpus))
	if err != nil {
		return nil, err
	}
	c.decompress, err = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxManifestBytes), zstd.WithDecoderConcurrency(cpus))
	return c, err
}

func (c *codec) derive(purpose string, input []byte) []byte {
	mac := hmac.New(sha256.New, c.key)
	mac.Write([]byte(purpose + "\x00"))
	mac.Write(input)
	return mac.Sum(nil)
}

func (c *codec) keyCheck() []byte {
	if len(c.key) == 0 {
		return nil
	}
	return c.derive("check", nil)
}

// hash names a chunk. With a key, the name says nothing of the contents.
func (c *codec) hash(owner string, contents digest) []byte {
	return c.derive("chunk/"+owner, contents[:])
}

func (c *codec) cipherFor(name string) cipher.AEAD {
	// These fail only for a key of the wrong length, or a cipher other than AES.
	block, _ := aes.NewCipher(c.derive("object", []byte(name)))
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (c *codec) flag() byte {
	if len(c.key) > 0 {
		return flagEncrypted
	}
	return 0
}

// encode uses the room in scratch.
func (c *codec) encode(name string, data, scratch []byte) []byte {
	object := c.compress.EncodeAll(data, append(scratch[:0], Format, c.flag()))
	if len(c.key) > 0 {
		frame := object[headerBytes:]
		object = append(object[:headerBytes], c.cipherFor(name).Seal(frame[:0], nil, frame, nil)...)
	}
	return binary.BigEndian.AppendUint32(object, crc32.Checksum(object, castagnoli))
}

// intact reports whether an object is as it was written, short of malice.
func intact(object []byte) bool {
	end := len(object) - checksumBytes
	return end >= headerBytes && binary.BigEndian.Uint32(object[end:]) == crc32.Checksum(object[:end], castagnoli)
}

// decode overwrites object, and uses the room in scratch.
func (c *codec) decode(name string, object, scratch []byte) (data []byte, err error) {
	if !intact(object) {
		return nil, fmt.Errorf("%s is %w: its checksum is wrong", name, ErrCorrupt)
	}
	if err := stored.CheckFormat(uint32(object[0]), Format); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if object[1] != c.flag() {
		return nil, fmt.Errorf("%s is %w: it is not encrypted as the store is", name, ErrCorrupt)
	}
	frame := object[headerBytes : len(object)-checksumBytes]
	if len(c.key) > 0 {
		frame, err = c.cipherFor(name).Open(frame[:0], nil, frame, nil)
	}
	if err == nil {
		data, err = c.decompress.DecodeAll(frame, scratch[:0])
	}
	if err != nil {
		return nil, fmt.Errorf("%s is %w: %w", name, ErrCorrupt, err)
	}
	return data, nil
}

// openChunk overwrites object, and returns its contents if they are the chunk's.
func (c *codec) openChunk(tenant string, chunk *storepb.Chunk, object []byte, scratch *chunkBuffer) ([]byte, error) {
	name := chunkName(tenant, chunk)
	data, err := c.decode(name, object, scratch[:])
	if err == nil && !bytes.Equal(c.hash(ownerOf(tenant, chunk), sha256.Sum256(data)), chunk.Hash) {
		return nil, fmt.Errorf("%s is %w: its contents do not match its name", name, ErrCorrupt)
	}
	return data, err
}
