package volume

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/volumepb"
)

// defaultOwner is the user and group of a sandbox's commands.
const defaultOwner = 1000

// The buckets. Numbers are 8 bytes, big-endian.
var (
	inodesBucket  = []byte("inodes")  // number: Inode
	entriesBucket = []byte("entries") // the directory's number, and the name: number
	orphansBucket = []byte("orphans") // number: Orphan
)

// In a copy, a record's key is one of these and then its key in the bucket. A block of a
// file has its inode's key, and then its index.
const (
	entriesTable = 'e'
	inodesTable  = 'i'
	orphansTable = 'o'
)

func recordKey(table byte, k []byte) []byte { return append([]byte{table}, k...) }

func inodeKey(number uint64) []byte { return recordKey(inodesTable, key(number)) }

func blockKey(number uint64, index int64) []byte {
	return binary.BigEndian.AppendUint64(inodeKey(number), uint64(index))
}

type inode = volumepb.Inode

// A tree is one transaction on a volume's records.
type tree struct {
	inodes, entries, orphans *bbolt.Bucket

	added    int64 // names and orphans, less those removed
	orphaned bool
	touched  [][]byte // the keys that a copy has for the records that were written or deleted
	failure  error    // of the first write that failed
}

func treeOf(tx *bbolt.Tx) *tree {
	return &tree{inodes: tx.Bucket(inodesBucket), entries: tx.Bucket(entriesBucket), orphans: tx.Bucket(orphansBucket)}
}

// createTree makes one without records, in place of what an earlier try has left. The caller syncs it.
func createTree(path string) (*bbolt.DB, error) {
	if err := os.RemoveAll(path); err != nil {
		return nil, err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true})
	if err != nil {
		return nil, err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{inodesBucket, entriesBucket, orphansBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// initTree makes one with an empty top directory.
func initTree(path string) error {
	db, err := createTree(path)
	if err != nil {
		return err
	}
	return errors.Join(db.Update(func(tx *bbolt.Tx) error {
		t := treeOf(tx)
		root := t.newInode(&volumepb.Make{Mode: syscall.S_IFDIR | 0o755, Uid: defaultOwner, Gid: defaultOwner})
		root.Links = 1
		t.save(root)
		return t.failure
	}), db.Sync(), db.Close())
}

// openTree also counts the names and orphans. It does not mistake a missing file for an empty tree.
func openTree(path string) (db *bbolt.DB, entries int64, err error) {
	if _, err := os.Stat(path); err != nil {
		return nil, 0, err
	}
	options := &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
	db, err = bbolt.Open(path, 0o600, options)
	if err != nil {
		return nil, 0, err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		t := treeOf(tx)
		if t.inodes == nil || t.entries == nil || t.orphans == nil {
			return errors.New("its tree is damaged")
		}
		entries = int64(t.entries.Stats().KeyN + t.orphans.Stats().KeyN)
		return nil
	})
	if err != nil {
		return nil, 0, errors.Join(err, db.Close())
	}
	return db, entries, nil
}

func key(number uint64, name ...byte) []byte {
	return append(binary.BigEndian.AppendUint64(nil, number), name...)
}

func isDir(n *inode) bool     { return n.GetMode()&syscall.S_IFMT == syscall.S_IFDIR }
func isFile(n *inode) bool    { return n.GetMode()&syscall.S_IFMT == syscall.S_IFREG }
func isSymlink(n *inode) bool { return n.GetMode()&syscall.S_IFMT == syscall.S_IFLNK }

func (t *tree) note(err error) { t.failure = cmp.Or(t.failure, err) }

// bucket returns nil for an unknown table.
func (t *tree) bucket(table byte) *bbolt.Bucket {
	switch table {
	case entriesTable:
		return t.entries
	case inodesTable:
		return t.inodes
	case orphansTable:
		return t.orphans
	}
	return nil
}

// set and unset make every change, so that the next copy has it.
func (t *tree) set(table byte, k, value []byte) {
	t.touched = append(t.touched, recordKey(table, k))
	t.note(t.bucket(table).Put(k, value))
}

func (t *tree) unset(table byte, k []byte) {
	t.touched = append(t.touched, recordKey(table, k))
	t.note(t.bucket(table).Delete(k))
}

func (t *tree) put(table byte, number uint64, m proto.Message) {
	data, err := proto.Marshal(m)
	t.note(err)
	t.set(table, key(number), data)
}

func (t *tree) load(number uint64) (*inode, error) {
	data := t.inodes.Get(key(number))
	if data == nil {
		return nil, syscall.ESTALE
	}
	n := &inode{}
	return n, proto.Unmarshal(data, n)
}

func (t *tree) save(n *inode) {
	n.CtimeNs = time.Now().UnixNano()
	n.Size = int64(len(n.Target)) // a file's is that of its data
	t.put(inodesTable, n.Number, n)
}

// newInode has to be followed by attach or orphan.
func (t *tree) newInode(spec *volumepb.Make) *inode {
	number, err := t.inodes.NextSequence()
	t.note(err)
	now := time.Now().UnixNano()
	return &inode{
		Number: number, Mode: spec.Mode & (syscall.S_IFMT | permissionBits), Uid: spec.Uid, Gid: spec.Gid,
		Target: spec.Target, AtimeNs: now, MtimeNs: now,
	}
}

// directory loads one that has not been removed.
func (t *tree) directory(number uint64) (*inode, error) {
	switch dir, err := t.load(number); {
	case err != nil:
		return nil, err
	case !isDir(dir):
		return nil, syscall.ENOTDIR
	case dir.Links == 0:
		return nil, syscall.ENOENT
	default:
		return dir, nil
	}
}

// errNoEntry means that a directory lacks a name. A plain ENOENT means that the directory is gone.
var errNoEntry = fmt.Errorf("no such name: %w", syscall.ENOENT)

// find returns what has a name in a directory, or errNoEntry.
func (t *tree) find(dir uint64, name []byte) (*inode, error) {
	switch {
	case len(name) > volumepb.MaxName:
		return nil, syscall.ENAMETOOLONG
	case len(name) == 0, string(name) == ".", string(name) == "..", bytes.ContainsAny(name, "/\x00"):
		return nil, syscall.EINVAL
	}
	if _, err := t.directory(dir); err != nil {
		return nil, err
	}
	if number := t.entries.Get(key(dir, name...)); number != nil {
		return t.load(binary.BigEndian.Uint64(number))
	}
	return nil, errNoEntry
}

// A child is an inode under one of its names.
type child struct {
	name []byte
	*inode
}

// children returns up to limit, in the order of their names.
func (t *tree) children(dir uint64, after []byte, limit int) (found []child, _ error) {
	prefix := key(dir)
	cursor := t.entries.Cursor()
	k, number := cursor.Seek(append(key(dir, after...), 0))
	for ; bytes.HasPrefix(k, prefix) && len(found) < limit; k, number = cursor.Next() {
		n, err := t.load(binary.BigEndian.Uint64(number))
		if err != nil {
			return nil, err
		}
		found = append(found, child{bytes.Clone(k[len(prefix):]), n})
	}
	return found, nil
}

// attach gives n a name that is free.
func (t *tree) attach(dir uint64, name []byte, n *inode) {
	t.set(entriesTable, key(dir, name...), key(n.Number))
	n.Links++
	if isDir(n) {
		n.Parent = dir
	}
	t.added++
	t.save(n)
	t.touch(dir)
}

// detach takes a name from n. Unless that gets another, the caller wants unlink.
func (t *tree) detach(dir uint64, name []byte, n *inode) {
	t.unset(entriesTable, key(dir, name...))
	n.Links--
	n.Parent = 0
	t.added--
	t.save(n)
	t.touch(dir)
}

// unlink leaves an inode without names to the sweep. keeper is as in orphan.
func (t *tree) unlink(dir uint64, name []byte, n *inode, keeper string) {
	t.detach(dir, name, n)
	if n.Links == 0 {
		t.orphan(n, keeper)
	}
}

func (t *tree) touch(dir uint64) {
	n, err := t.load(dir)
	t.note(err)
	if err == nil {
		n.MtimeNs = time.Now().UnixNano()
		t.save(n)
	}
}
