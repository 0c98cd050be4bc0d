package volume

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

// inodeKeyBytes is the length of an inode's key in a copy. A block's has 8 more.
const inodeKeyBytes = 9

// A fetcher writes a copy's tree and data into a directory. If it has written an earlier copy
// there, it reads from the store only the blocks that differ.
type fetcher struct {
	dir   string
	store *store.Store
	// fetched is the copy that the directory has, if any.
	fetched *volumepb.Copy
}

// A fetch is one pass of a fetcher.
type fetch struct {
	*fetcher
	tenant string
	old    *tree // nil on the first
	// file is the one whose blocks come next, unless that needs none.
	file    *fetchedFile
	written []*fetchedFile
}

type fetchedFile struct {
	number      uint64
	size, mtime int64
	// existed says that it may have data from an earlier pass. That is right before nextBlock.
	existed   bool
	nextBlock int64
}

func (f *fetcher) fetch(ctx context.Context, m *storepb.VolumeManifest) error {
	if f.fetched != nil && f.fetched.UnixNs == m.Copy.UnixNs {
		return nil
	}
	if err := os.MkdirAll(filepath.Join(f.dir, dataDir), 0o700); err != nil {
		return err
	}
	pass := &fetch{fetcher: f, tenant: m.Copy.Volume.GetTenant()}
	path := filepath.Join(f.dir, treeFile)
	if f.fetched != nil {
		db, _, err := openTree(path)
		if err != nil {
			return err
		}
		defer db.Close()
		tx, err := db.Begin(false)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it only reads
		pass.old = treeOf(tx)
	}

	db, err := createTree(path + ".new")
	if err != nil {
		return err
	}
	defer db.Close()
	err = f.store.Volumes().Read(ctx, m, func(records []*storepb.Record) error { return pass.page(ctx, db, records) })
	if err != nil {
		return err
	}
	if err := errors.Join(pass.endFile(), pass.finishFiles(), pass.removeOthers(db), db.Sync()); err != nil {
		return err
	}
	if err := os.Rename(path+".new", path); err != nil {
		return err
	}
	f.fetched = m.Copy
	return stored.Sync(filepath.Join(f.dir, dataDir))
}

func isBlock(r *storepb.Record) bool { return len(r.Key) == inodeKeyBytes+8 && r.Key[0] == inodesTable }

func placeOf(block *storepb.Record) (number uint64, index int64) {
	return binary.BigEndian.Uint64(block.Key[1:]), int64(binary.BigEndian.Uint64(block.Key[inodeKeyBytes:]))
}

func (f *fetch) page(ctx context.Context, db *bbolt.DB, records []*storepb.Record) error {
	var blocks []*storepb.Record
	err := db.Update(func(tx *bbolt.Tx) error {
		t := treeOf(tx)
		for _, r := range records {
			if !isBlock(r) {
				t.note(f.putRecord(t, r))
				continue
			}
			if number, index := placeOf(r); f.file != nil && f.file.number == number {
				t.note(f.zeroUpTo(index * copyBlock))
				f.file.nextBlock = index + 1
				blocks = append(blocks, r)
			}
		}
		return t.failure
	})
	if err != nil {
		return err
	}
	return f.store.Volumes().ReadValues(ctx, f.tenant, blocks, f.readBlock, f.writeBlock)
}

func (f *fetch) putRecord(t *tree, r *storepb.Record) error {
	if len(r.Key) < inodeKeyBytes || t.bucket(r.Key[0]) == nil {
		return fmt.Errorf("its copy has a record that this release does not know: %w", stored.ErrLater)
	}
	if err := t.bucket(r.Key[0]).Put(r.Key[1:], r.Value); err != nil || r.Key[0] != inodesTable {
		return err
	}
	n := &inode{}
	if err := errors.Join(proto.Unmarshal(r.Value, n), f.endFile()); err != nil {
		return err
	}
	if !isFile(n) || f.isUnchanged(n) {
		return nil
	}
	path := dataPath(f.dir, n.Number)
	_, err := os.Stat(path)
	existed := !errors.Is(err, fs.ErrNotExist)
	if !existed && n.Size == 0 {
		return nil
	}
	f.file = &fetchedFile{number: n.Number, size: n.Size, mtime: n.MtimeNs, existed: existed}
	f.written = append(f.written, f.file)
	return editFile(path, func(data *os.File) error { return data.Truncate(n.Size) })
}

// isUnchanged goes by a file's ctime, unless that is too close to the last copy to tell.
func (f *fetch) isUnchanged(n *inode) bool {
	const coarsestTime = 2 * time.Second
	if f.old == nil || time.Duration(f.fetched.UnixNs-n.CtimeNs) < coarsestTime {
		return false
	}
	old, err := f.old.load(n.Number)
	return err == nil && proto.Equal(old, n)
}

func editFile(path string, edit func(*os.File) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(edit(f), f.Close())
}

// zeroUpTo empties the current file from its next block on, where the copy has no blocks.
func (f *fetch) zeroUpTo(end int64) error {
	start := f.file.nextBlock * copyBlock
	if !f.file.existed || start >= end {
		return nil
	}
	return editFile(dataPath(f.dir, f.file.number), func(data *os.File) error {
		return unix.Fallocate(int(data.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, end-start)
	})
}

func (f *fetch) endFile() (err error) {
	if f.file != nil {
		err = f.zeroUpTo(f.file.size)
	}
	f.file = nil
	return err
}

// readBlock returns nil if it cannot.
func (f *fetch) readBlock(r *storepb.Record) []byte {
	number, index := placeOf(r)
	file, err := os.Open(dataPath(f.dir, number))
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := readBlock(file, index)
	return data
}

func (f *fetch) writeBlock(r *storepb.Record, data []byte) error {
	disk, err := diskspace.Measure(f.dir)
	if err != nil {
		return err
	}
	if err := disk.Check(copyBlock, disk.Reserve()); err != nil {
		return err
	}
	number, index := placeOf(r)
	return editFile(dataPath(f.dir, number), func(file *os.File) error {
		if _, err := file.WriteAt(data, index*copyBlock); err != nil || len(data) == copyBlock {
			return err
		}
		// The file may have grown by a hole since this was its last block.
		info, err := file.Stat()
		if end := index*copyBlock + int64(len(data)); err == nil && info.Size() > end {
			_, err = file.WriteAt(zeroBlock[:min(int64(copyBlock-len(data)), info.Size()-end)], end)
		}
		return err
	})
}

func (f *fetch) finishFiles() error {
	var syncs errgroup.Group
	syncs.SetLimit(parallelSyncs)
	for _, file := range f.written {
		syncs.Go(func() error {
			path := dataPath(f.dir, file.number)
			return errors.Join(os.Chtimes(path, time.Time{}, time.Unix(0, file.mtime)), stored.Sync(path))
		})
	}
	return syncs.Wait()
}

// removeOthers removes the data that an earlier pass has left of files which are gone.
func (f *fetch) removeOthers(db *bbolt.DB) error {
	dir, err := os.Open(filepath.Join(f.dir, dataDir))
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	return db.View(func(tx *bbolt.Tx) error {
		t := treeOf(tx)
		for _, name := range names {
			if number, _ := strconv.ParseUint(name, 10, 64); t.inodes.Get(key(number)) == nil {
				t.note(os.Remove(filepath.Join(dir.Name(), name)))
			}
		}
		return t.failure
	})
}

// complete makes the directory a volume, whose last copy is about.
func (f *fetcher) complete(about *volumepb.Copy) error {
	db, _, err := openTree(filepath.Join(f.dir, treeFile))
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error { return treeOf(tx).inodes.SetSequence(about.LastInode) })
	err = errors.Join(err, db.Close(), os.WriteFile(filepath.Join(f.dir, receiptsFile), about.Receipts, 0o600))
	for _, holder := range about.Holders {
		err = errors.Join(err, saveHolder(filepath.Join(f.dir, locksDir), holder))
	}
	if err != nil {
		return err
	}
	return writeHeader(f.dir, &volumepb.Header{
		LimitBytes: about.Volume.LimitBytes, Volume: about.Volume, HistoryId: about.HistoryId, Origin: about.Origin,
		Serial: about.Serial, CopyUnixNs: about.UnixNs, CopiedBeforeNs: time.Now().UnixNano(),
	})
}
