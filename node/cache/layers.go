package cache

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/store"
)

// Layers has a hard link to each layer that has been in the cache, for as long as a snapshot,
// a template or a machine has one too. So each is counted once, and can be found by what the
// store calls it. The link's own name says that, and so the next agent knows it too.
//
// It is safe for concurrent use.
type Layers struct {
	dir string

	mu      sync.Mutex
	byInode map[uint64]*layer
	byID    map[store.LayerID]*layer // those that have been recorded
	bytes   int64
}

type layer struct {
	inode uint64
	id    store.LayerID // zero until it has been stored
	stamp stamp
	bytes int64
	// snapshots counts the cache's entries that have it.
	snapshots int
}

func (l *layer) fileName() string {
	return fmt.Sprintf("%d,%s,%s,%s", l.inode, l.id.Owner, l.id.Digest, l.id.Name)
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func linksTo(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Nlink) }

func openLayers(dir string) (*Layers, error) {
	ls := &Layers{dir: dir, byInode: map[uint64]*layer{}, byID: map[store.LayerID]*layer{}}
	if dir == "" {
		return ls, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		fields := strings.SplitN(entry.Name(), ",", 4)
		if len(fields) == 4 && fields[0] == strconv.FormatUint(inodeOf(info), 10) {
			ls.add(info, store.LayerID{Owner: fields[1], Digest: fields[2], Name: fields[3]})
		} else if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	return ls, nil
}

func (ls *Layers) path(l *layer) string { return filepath.Join(ls.dir, l.fileName()) }

// The caller of add, remove, find and adopt holds mu.

func (ls *Layers) add(info fs.FileInfo, id store.LayerID) *layer {
	l := &layer{inode: inodeOf(info), id: id, stamp: stampOf(info), bytes: diskspace.Allocated(info)}
	ls.byInode[l.inode] = l
	if id.Digest != "" {
		ls.byID[id] = l
	}
	ls.bytes += l.bytes
	return l
}

// remove leaves the link on the disk.
func (ls *Layers) remove(l *layer) {
	delete(ls.byInode, l.inode)
	if ls.byID[l.id] == l {
		delete(ls.byID, l.id)
	}
	ls.bytes -= l.bytes
}

// find returns nil unless it has that very file.
func (ls *Layers) find(info fs.FileInfo) *layer {
	l := ls.byInode[inodeOf(info)]
	if l == nil {
		return nil
	}
	own, err := os.Stat(ls.path(l))
	if err != nil || !os.SameFile(own, info) {
		return nil
	}
	return l
}

// adopt returns nil if the file cannot be linked, as from another filesystem.
func (ls *Layers) adopt(path string) *layer {
	info, err := os.Stat(path)
	if err != nil || ls.dir == "" {
		return nil
	}
	if l := ls.find(info); l != nil {
		return l
	}
	if ls.byInode[inodeOf(info)] != nil {
		return nil
	}
	l := ls.add(info, store.LayerID{})
	if err := os.Link(path, ls.path(l)); err != nil {
		ls.remove(l)
		return nil
	}
	return l
}

// Identify implements store.LocalLayers.
func (ls *Layers) Identify(path string) store.LayerID {
	info, err := os.Stat(path)
	if err != nil {
		return store.LayerID{}
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.find(info); l != nil {
		return l.id
	}
	return store.LayerID{}
}

// Record implements store.LocalLayers. The file has to be whole. If this fails, the layer is
// only stored or fetched once more.
func (ls *Layers) Record(path string, id store.LayerID) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.adopt(path)
	if l == nil || l.id == id {
		return
	}
	renamed := ls.path(&layer{inode: l.inode, id: id})
	info, err := os.Stat(path)
	if err != nil || os.Rename(ls.path(l), renamed) != nil {
		return
	}
	if ls.byID[l.id] == l {
		delete(ls.byID, l.id)
	}
	ls.bytes += diskspace.Allocated(info) - l.bytes
	l.id = id
	l.stamp = stampOf(info)
	l.bytes = diskspace.Allocated(info)
	ls.byID[id] = l
}

// Named returns the ID of a layer that has been recorded. It has no digest if it has not been stored.
func (ls *Layers) Named(owner, name string) (store.LayerID, bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for id := range ls.byID {
		if id.Owner == owner && id.Name == name {
			return id, true
		}
	}
	return store.LayerID{}, false
}

// Link puts a layer in dir, and reports whether this node has it.
func (ls *Layers) Link(id store.LayerID, dir string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byID[id]
	if l == nil {
		return false
	}
	info, err := os.Stat(ls.path(l))
	if err != nil || stampOf(info) != l.stamp {
		return false
	}
	return os.Link(ls.path(l), filepath.Join(dir, id.Name)) == nil
}

// pin counts a layer for an entry of the cache, or returns nil if it cannot.
func (ls *Layers) pin(path string) *layer {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.adopt(path)
	if l != nil {
		l.snapshots++
	}
	return l
}

// release is for an entry whose folder is about to be removed. The layers that will go with
// it stop counting at once. It removes no file's last link, and so is quick.
func (ls *Layers) release(dir string, layers map[string]*layer) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for name, l := range layers {
		l.snapshots--
		if ls.isUnused(l, 1) {
			ls.remove(l)
			_ = os.Remove(ls.path(l)) // or the next agent does
		} else {
			_ = os.Remove(filepath.Join(dir, name)) // so that the next release does not count it
		}
	}
}

// isUnused reports whether a layer has no more than so many links beside our own. The caller holds mu.
func (ls *Layers) isUnused(l *layer, others int) bool {
	if l.snapshots > 0 {
		return false
	}
	info, err := os.Stat(ls.path(l))
	return err != nil || linksTo(info) <= 1+others
}

// sweep removes the layers that nothing else links, and reports whether there were any.
func (ls *Layers) sweep() bool {
	var unused []string
	ls.mu.Lock()
	for _, l := range ls.byInode {
		if ls.isUnused(l, 0) {
			ls.remove(l)
			unused = append(unused, ls.path(l))
		}
	}
	ls.mu.Unlock()
	// Not under mu, since a large file takes long to free.
	for _, path := range unused {
		_ = os.Remove(path) // or the next agent does
	}
	return len(unused) > 0
}

func (ls *Layers) size() int64 {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.bytes
}
