package state

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/isolatestatepb"
	"skerry.dev/skerry/proto/stored"
)

// Format is the version of a layer.
const Format = 1

// A layer is a file named isolate-NUMBER-ID.layer. It is a series of records, each of which is
//
//	the length of an isolatestatepb.Record, and its CRC-32, as little-endian numbers of 32 bits
//	that message
//	its contents
type layer struct {
	number uint64 // from 1, and higher than those of the state's earlier layers
	name   string
	size   int64
}

const (
	layerPrefix = "isolate-"
	frameBytes  = 8
)

func (l layer) path(dir string) string { return filepath.Join(dir, l.name) }

// createLayer returns an empty layer, and its file.
func createLayer(dir string, number uint64) (layer, *os.File, error) {
	name := fmt.Sprintf("%s%d-%s%s", layerPrefix, number, machine.NewLayerID(), machine.LayerSuffix)
	l := layer{number: number, name: name}
	file, err := os.OpenFile(l.path(dir), os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o600)
	return l, file, err
}

// listLayers returns those in dir, oldest first.
func listLayers(dir string) (layers []layer, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range entries {
		rest, isOurs := strings.CutPrefix(file.Name(), layerPrefix)
		digits, _, _ := strings.Cut(rest, "-")
		number, err := strconv.ParseUint(digits, 10, 63)
		if !isOurs || err != nil || !strings.HasSuffix(rest, machine.LayerSuffix) {
			continue
		}
		info, err := file.Info()
		if err != nil {
			return nil, err
		}
		layers = append(layers, layer{number, file.Name(), info.Size()})
	}
	slices.SortFunc(layers, func(a, b layer) int { return cmp.Compare(a.number, b.number) })
	return layers, nil
}

func findLayer(layers []layer, number uint64) (layer, bool) {
	i := slices.IndexFunc(layers, func(l layer) bool { return l.number == number })
	if i < 0 {
		return layer{}, false
	}
	return layers[i], true
}

// writeBuffers let a usual commit be one system call.
var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

// writeRecord returns how many bytes come before the contents, which writeData supplies.
func writeRecord(file io.Writer, record *isolatestatepb.Record, writeData func(io.Writer) error) (int64, error) {
	header, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, frameBytes, 256), record)
	if err != nil {
		return 0, err
	}
	binary.LittleEndian.PutUint32(header, uint32(len(header)-frameBytes))
	binary.LittleEndian.PutUint32(header[4:], crc32.ChecksumIEEE(header[frameBytes:]))

	w := writeBuffers.Get().(*bufio.Writer)
	defer writeBuffers.Put(w)
	// Hiding the file's ReadFrom keeps copies in the buffer, with no write for each extent.
	w.Reset(struct{ io.Writer }{file})
	_, _ = w.Write(header) // Flush returns its error
	if err := writeData(w); err != nil {
		return 0, err
	}
	return int64(len(header)), w.Flush()
}

// errUnfinished says that a layer ends at a record's start, or within it.
var errUnfinished = errors.New("it is cut short")

// readRecord returns the record at an offset, and where its contents start.
func readRecord(file io.ReaderAt, at, fileSize int64) (_ *isolatestatepb.Record, dataAt int64, _ error) {
	var frame [frameBytes]byte
	if at+frameBytes > fileSize {
		return nil, 0, errUnfinished
	}
	if _, err := file.ReadAt(frame[:], at); err != nil {
		return nil, 0, err
	}
	length := int64(binary.LittleEndian.Uint32(frame[:]))
	dataAt = at + frameBytes + length
	if dataAt > fileSize {
		return nil, 0, errUnfinished
	}
	encoded := make([]byte, length)
	if _, err := file.ReadAt(encoded, at+frameBytes); err != nil {
		return nil, 0, err
	}
	if crc32.ChecksumIEEE(encoded) != binary.LittleEndian.Uint32(frame[4:]) {
		return nil, 0, fmt.Errorf("the record at byte %d is damaged", at)
	}
	record := new(isolatestatepb.Record)
	if err := stored.DecodeWhole(encoded, record, Format); err != nil {
		return nil, 0, err
	}
	if record.DataBytes > uint64(fileSize-dataAt) {
		return nil, 0, errUnfinished
	}
	return record, dataAt, checkRecord(record)
}

// layerFiles has open layers, by their numbers.
type layerFiles map[uint64]*os.File

// open adds the layers that the extents are in.
func (f layerFiles) open(dir string, layers []layer, extents []extent) error {
	for _, x := range extents {
		if f[x.layer] != nil {
			continue
		}
		l, _ := findLayer(layers, x.layer)
		file, err := os.Open(l.path(dir))
		if err != nil {
			return fmt.Errorf("reading the sandbox's state from its node's disk: %w", withoutPath(err))
		}
		f[x.layer] = file
	}
	return nil
}

func (f layerFiles) close() {
	for _, file := range f {
		file.Close()
	}
}
