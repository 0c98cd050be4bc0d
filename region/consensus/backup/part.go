package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/raft"
	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
)

const (
	// MaxPartBytes bounds a part, compressed, that is held in memory to be restored. That
	// is some millions of sandboxes.
	MaxPartBytes = 512 << 20

	pieceBytes = 256 << 10
	// Federation names the federation's part, where a region's name is expected.
	Federation = ""
)

// Send passes on a part, and then a state machine's snapshot as its data.
func Send(part *backuppb.Part, snapshot raft.FSMSnapshot, send func(*backuppb.Frame) error) error {
	defer snapshot.Release()
	if err := send(&backuppb.Frame{Kind: &backuppb.Frame_Part{Part: part}}); err != nil {
		return err
	}
	pieces := bufio.NewWriterSize(pieceWriter(send), pieceBytes)
	compressor, err := zstd.NewWriter(pieces, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	return errors.Join(snapshot.Persist(sink{compressor}), compressor.Close(), pieces.Flush())
}

type pieceWriter func(*backuppb.Frame) error

func (send pieceWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, pieceBytes) {
		if err := send(&backuppb.Frame{Kind: &backuppb.Frame_Data{Data: piece}}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// A sink is a raft.SnapshotSink that its maker closes.
type sink struct{ io.Writer }

func (sink) ID() string    { return "backup" }
func (sink) Cancel() error { return nil }
func (sink) Close() error  { return nil }

// Load replaces a state machine's contents with a part's data.
func Load(data []byte, fsm raft.FSM) error {
	decompressor, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	return fsm.Restore(io.NopCloser(decompressor))
}

// ReadParts is Read, and returns the data of the parts that are wanted, by region.
func ReadParts(r io.Reader, adminKey string, wanted func(region string) bool) (api.Backup, map[string][]byte, error) {
	parts := map[string][]byte{}
	summary, err := Read(r, adminKey, func(part *backuppb.Part) io.Writer {
		if !wanted(part.Region) {
			return nil
		}
		return partWriter{parts, part.Region}
	})
	return summary, parts, err
}

type partWriter struct {
	parts  map[string][]byte
	region string
}

func (w partWriter) Write(data []byte) (int, error) {
	if len(w.parts[w.region])+len(data) > MaxPartBytes {
		return 0, fmt.Errorf("a part of the backup is over %d MiB, which is the most that can be restored", MaxPartBytes>>20)
	}
	w.parts[w.region] = append(w.parts[w.region], data...)
	return len(data), nil
}
