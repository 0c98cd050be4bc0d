package volume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

const (
	// A batch has more room than writers may fill between two, so that a backlog shrinks.
	maxBatchBlocks  = window * 3 / 2
	maxBatchRecords = maxBatchBlocks * recordsPerBlock
	parallelSyncs   = 8
)

var zeroBlock [copyBlock]byte

// A batch is some of a volume's changes, read while the volume stood still.
type batch struct {
	files   *files
	pending *pending // what it is taken from
	edit    store.Edit
	taken   *pending
	room    int // for more blocks
}

// takeBatch moves up to that many blocks, and some records, out of what is pending. The caller holds mu.
func takeBatch(from *pending, files *files, blocks int) (*batch, error) {
	b := &batch{files: files, pending: from, taken: newPending(), room: blocks}
	err := files.view(func(t *tree) error {
		if err := b.takeRecords(t); err != nil {
			return err
		}
		for number := range from.files {
			if err := b.takeFile(number); err != nil || b.room == 0 {
				return err
			}
		}
		return b.takeScan(t)
	})
	if err != nil {
		from.putBack(b.taken)
		return nil, err
	}
	from.fresh = 0
	return b, nil
}

func (b *batch) clear(first, end []byte) {
	b.edit.Clear = append(b.edit.Clear, store.Span{First: first, End: end})
}

// after returns the first key that is neither a record's, nor that of one of its blocks.
func after(recordKey []byte) []byte {
	if recordKey[0] == inodesTable {
		return inodeKey(binary.BigEndian.Uint64(recordKey[1:]) + 1)
	}
	return append(bytes.Clone(recordKey), 0)
}

func (b *batch) takeRecords(t *tree) error {
	for name := range b.pending.records {
		if len(b.taken.records) == maxBatchRecords {
			break
		}
		k := []byte(name)
		delete(b.pending.records, name)
		b.taken.touch(k)
		value := t.bucket(k[0]).Get(k[1:])
		if value == nil {
			b.clear(k, after(k))
		} else if _, err := b.putRecord(k, value); err != nil {
			return err
		}
	}
	return nil
}

// putRecord gives an inode its data's size and times, and returns it.
func (b *batch) putRecord(k, value []byte) (n *inode, err error) {
	if k[0] == inodesTable {
		n = &inode{}
		if err := errors.Join(proto.Unmarshal(value, n), b.files.complete(n)); err != nil {
			return nil, err
		}
		value, err = proto.Marshal(n)
	}
	b.edit.Put = append(b.edit.Put, &storepb.Record{Key: k, Value: bytes.Clone(value)})
	return n, err
}

func (b *batch) takeFile(number uint64) error {
	p := b.pending
	changes := p.files[number]
	if changes.droppedFrom != never {
		b.clear(blockKey(number, changes.droppedFrom), inodeKey(number+1))
		b.taken.file(number).droppedFrom = changes.droppedFrom
		changes.droppedFrom = never
	}
	f, err := os.Open(b.files.dataPath(number))
	if errors.Is(err, fs.ErrNotExist) { // it has been deleted
		p.blocks -= len(changes.blocks)
		delete(p.files, number)
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()

	for index := range changes.blocks {
		if b.room == 0 {
			return nil
		}
		delete(changes.blocks, index)
		p.blocks--
		if err := b.takeBlock(f, number, index); err != nil {
			return err
		}
	}
	for changes.unreadFrom != never {
		if b.room == 0 {
			return nil
		}
		offset, err := f.Seek(changes.unreadFrom*copyBlock, unix.SEEK_DATA)
		if errors.Is(err, syscall.ENXIO) { // there is no more
			break
		}
		if err != nil {
			return err
		}
		changes.unreadFrom = offset/copyBlock + 1
		if err := b.takeBlock(f, number, offset/copyBlock); err != nil {
			return err
		}
	}
	delete(p.files, number)
	return nil
}

func (b *batch) takeBlock(f *os.File, number uint64, index int64) error {
	b.taken.addBlock(number, index)
	b.room--
	data, err := readBlock(f, index)
	if bytes.Equal(data, zeroBlock[:len(data)]) {
		b.clear(blockKey(number, index), blockKey(number, index+1))
	} else {
		b.edit.Chunks = append(b.edit.Chunks, &storepb.Record{Key: blockKey(number, index), Value: data})
	}
	return err
}

// readBlock returns less than a whole one at the end of the file.
func readBlock(f *os.File, index int64) ([]byte, error) {
	data := make([]byte, copyBlock)
	count, err := f.ReadAt(data, index*copyBlock)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:count], err
}

// takeScan replaces a stretch of the copy's records, and adds the files among them that may
// have changed to what is pending.
func (b *batch) takeScan(t *tree) error {
	p := b.pending
	if p.scan == nil {
		return nil
	}
	b.taken.scan = p.scan
	next, since := p.scan.next, p.scan.since
	for _, table := range []byte{entriesTable, inodesTable, orphansTable} {
		if next[0] > table {
			continue
		}
		if next[0] < table {
			b.clear(next, []byte{table})
			next = []byte{table}
		}
		cursor := t.bucket(table).Cursor()
		for k, value := cursor.Seek(next[1:]); k != nil; k, value = cursor.Next() {
			if len(b.edit.Put) >= len(b.taken.records)+maxBatchRecords {
				p.scan = &scan{next: next, since: since}
				return nil
			}
			k = recordKey(table, k)
			b.clear(next, k)
			n, err := b.putRecord(k, value)
			if err != nil {
				return err
			}
			if n != nil && !hasCopiedData(n, since) {
				b.rereadFile(n)
			}
			next = after(k)
		}
	}
	b.clear(next, []byte{orphansTable + 1})
	p.scan = nil
	return nil
}

// hasCopiedData reports whether an inode is a file with data, which has not changed since a time.
func hasCopiedData(n *inode, since time.Time) bool {
	return isFile(n) && n.Size != 0 && time.Unix(0, n.CtimeNs).Before(since)
}

func (b *batch) rereadFile(n *inode) {
	b.clear(blockKey(n.Number, 0), inodeKey(n.Number+1))
	if isFile(n) && n.Size > 0 {
		b.pending.file(n.Number).unreadFrom = 0
	}
}

// sync makes the batch's files outlast a power cut, or the disk could end up behind the copy.
// It needs no mu.
func (b *batch) sync() error {
	if len(b.taken.files) == 0 {
		return nil
	}
	var syncs errgroup.Group
	syncs.SetLimit(parallelSyncs)
	for number := range b.taken.files {
		syncs.Go(func() error { return unlessMissing(stored.Sync(b.files.dataPath(number))) })
	}
	return errors.Join(syncs.Wait(), stored.Sync(filepath.Join(b.files.dir, dataDir)))
}
