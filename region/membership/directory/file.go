package directory

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored"
)

// A cache's file is one Directory. Its last field is a journal, so a change is saved by appending a
// record to the file. A power cut can damage only the last record, which is then left out. Release
// 33eca20 ignores the journal, and so reads an earlier version of the directory.

// minLongJournal keeps a small directory from being rewritten every few changes.
const minLongJournal = 256 << 10

var (
	journalField = new(directorypb.Directory).ProtoReflect().Descriptor().Fields().ByName("journal").Number()

	errNoJournal = errors.New("the file does not end in a whole journal")
)

// A file is where a Cache keeps its copy.
type file struct {
	path string
	// endsInJournal is true if the file has all that the cache has, and nothing after its last record.
	endsInJournal           bool
	baseBytes, journalBytes int
}

// ReadFile returns the whole directory in a cache's file, which may be in use.
func ReadFile(path string) (*directorypb.Directory, error) {
	f := file{path: path}
	saved, err := f.load()
	if err != nil {
		return nil, err
	}
	return saved.Whole(), nil
}

func (f *file) load() (saved directorypb.Revision, _ error) {
	data, err := os.ReadFile(f.path)
	if err != nil {
		return saved, err
	}
	f.baseBytes = journalOffset(data)
	f.journalBytes = len(data) - f.baseBytes
	base := &directorypb.Directory{}
	if err := stored.Decode(data[:f.baseBytes], base, directorypb.Format); err != nil {
		return saved, fmt.Errorf("reading %s: %w", f.path, err)
	}
	saved = directorypb.NewRevision(base)
	records, isWhole := splitJournal(data[f.baseBytes:])
	for _, record := range records {
		if saved, err = replay(saved, record); err != nil {
			return saved, fmt.Errorf("reading %s: %w", f.path, err)
		}
	}
	f.endsInJournal = isWhole
	return saved, nil
}

func replay(saved directorypb.Revision, record []byte) (directorypb.Revision, error) {
	delta := &directorypb.Delta{}
	if err := stored.Decode(record, delta, directorypb.Format); err != nil {
		return saved, err
	}
	return saved.Apply(delta)
}

// journalOffset returns where a file's journal begins, or its length if it has none.
func journalOffset(data []byte) int {
	for offset := 0; offset < len(data); {
		number, _, size := protowire.ConsumeField(data[offset:])
		if size < 0 {
			break
		}
		if number == journalField {
			return offset
		}
		offset += size
	}
	return len(data)
}

// splitJournal returns the encoded deltas, up to the first record that is damaged.
func splitJournal(journal []byte) (deltas [][]byte, isWhole bool) {
	for len(journal) > 0 {
		number, kind, size := protowire.ConsumeField(journal)
		if size < 0 || number != journalField || kind != protowire.BytesType {
			return deltas, false
		}
		record, _ := protowire.ConsumeBytes(journal[protowire.SizeTag(number):])
		journal = journal[size:]
		isWhole = true
		if len(record) == 0 {
			continue
		}
		if len(record) <= crc32.Size || binary.BigEndian.Uint32(record) != crc32.ChecksumIEEE(record[crc32.Size:]) {
			return deltas, false
		}
		deltas = append(deltas, record[crc32.Size:])
	}
	return deltas, isWhole
}

// rewrite replaces the file with a whole directory.
func (f *file) rewrite(whole *directorypb.Directory) error {
	whole = whole.ShallowCopy()
	whole.Journal = [][]byte{{}} // marks where the part that cannot be torn ends
	err := stored.Write(f.path, whole)
	f.endsInJournal = err == nil
	f.baseBytes = proto.Size(whole)
	f.journalBytes = 0
	return err
}

// append saves a delta. After an error, the file has to be rewritten.
func (f *file) append(delta *directorypb.Delta) error {
	if !f.endsInJournal {
		return errNoJournal
	}
	data, err := proto.Marshal(delta)
	if err != nil {
		return err
	}
	record := append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data)), data...)
	field := protowire.AppendBytes(protowire.AppendTag(nil, journalField, protowire.BytesType), record)
	out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = out.Write(field)
	f.journalBytes += len(field)
	return errors.Join(err, out.Sync(), out.Close())
}

// hasLongJournal reports whether it is time for a rewrite. That then costs no more than the appends
// since the last one did.
func (f *file) hasLongJournal() bool { return f.journalBytes > max(f.baseBytes, minLongJournal) }
