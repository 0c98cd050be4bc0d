package files

import (
	"path"
	"slices"
	"strings"
	"syscall"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/isolate/state"
)

// The methods here add to a batch, or fail with the errno that Linux would give. Their caller holds mu,
// has loaded the tree, and commits the batch.

// tailBytes is how much of a file's end an append may write again. Otherwise each small append would
// leave an entry in the state's index, which is in memory.
const tailBytes = 16 << 10

// A blockedError is an ENOTDIR that names the file which is where a directory has to be.
type blockedError struct{ path string }

func (blockedError) Error() string { return syscall.ENOTDIR.Error() }
func (blockedError) Unwrap() error { return syscall.ENOTDIR }

// needDir makes a directory with its parents if they are missing, and mayMake allows it.
func (b *batch) needDir(dir, owner string, mayMake bool) error {
	if err := checkPath(dir); err != nil {
		return err
	}
	above := b.tree.nearest(dir)
	var missing []string
	for top := pathOf(above); dir != top; dir = path.Dir(dir) {
		missing = append(missing, dir)
	}
	switch {
	case !above.IsDir:
		return blockedError{pathOf(above)}
	case len(missing) > 0 && !mayMake:
		return syscall.ENOENT
	}
	for _, name := range slices.Backward(missing) {
		v := &version{Path: []byte(name), IsDir: true, Owner: owner}
		b.begin(v)
		b.events = append(b.events, event{created, v})
	}
	return nil
}

// putFile makes v the file at its path. One that was there keeps its owner.
func (b *batch) putFile(v *version, withParents bool) error {
	name := pathOf(v)
	if err := checkPath(name); err != nil {
		return err
	}
	if err := b.needDir(path.Dir(name), v.Owner, withParents); err != nil {
		return err
	}
	switch old := b.tree.live[name]; {
	case old == nil:
		b.events = append(b.events, event{created, v})
	case old.IsDir:
		return syscall.EISDIR
	default:
		v.Owner = old.Owner
		b.ended = append(b.ended, old)
	}
	b.begin(v)
	b.events = append(b.events, event{written, v})
	return nil
}

// writeFile is a write of a cell's, which leaves the file's metadata.
func (b *batch) writeFile(name string, data []byte, withParents bool) error {
	v := &version{
		Path: []byte(name), Owner: defaultUser, Size: int64(len(data)), Contents: b.tree.newID(),
		Metadata: b.tree.live[name].GetMetadata(),
	}
	b.changes = append(b.changes, state.Put(keyOf(contentsPrefix, v.Contents), data))
	return b.putFile(v, withParents)
}

func (b *batch) appendFile(name string, data []byte, withParents bool) error {
	old := b.tree.live[name]
	if old == nil || old.IsDir {
		return b.writeFile(name, data, withParents)
	}
	start := old.Size - old.Size%tailBytes
	tail, err := b.files.readPart(old, start, tailBytes)
	if err != nil {
		return err
	}
	v := &version{Path: old.Path, Size: old.Size + int64(len(data)), Contents: old.Contents, Metadata: old.Metadata}
	runs := []state.Run{{Offset: start, Data: tail}, {Offset: old.Size, Data: data}}
	b.changes = append(b.changes, state.Patch(keyOf(contentsPrefix, v.Contents), v.Size, runs...))
	return b.putFile(v, false)
}

func (b *batch) remove(name string, withContents bool) error {
	v, err := b.tree.find(name)
	switch {
	case err != nil:
		return err
	case name == "/":
		return syscall.EBUSY
	case !withContents && b.tree.children[name] != nil:
		return syscall.ENOTEMPTY
	}
	for _, gone := range slices.Backward(b.tree.appendAll(nil, v)) {
		b.ended = append(b.ended, gone)
		b.events = append(b.events, event{removed, gone})
	}
	return nil
}

// move gives the parents that it makes to owner.
func (b *batch) move(from, to, owner string, withParents bool) error {
	source, err := b.tree.find(from)
	if err != nil {
		return err
	}
	if err := b.needDir(path.Dir(to), owner, withParents); err != nil {
		return err
	}
	switch old := b.tree.live[to]; {
	case from == to:
		return nil
	case isWithin(to, from):
		return syscall.EINVAL
	case old == nil:
	case old.IsDir && !source.IsDir:
		return syscall.EISDIR
	case source.IsDir && !old.IsDir:
		return syscall.ENOTDIR
	case b.tree.children[to] != nil:
		return syscall.ENOTEMPTY
	default:
		b.ended = append(b.ended, old)
	}
	b.events = append(b.events, event{renamed, source})
	var moved usage // a move can make thousands of paths long at once
	for _, old := range b.tree.appendAll(nil, source) {
		v := proto.CloneOf(old)
		v.Path = []byte(to + strings.TrimPrefix(pathOf(old), from))
		if err := checkPath(pathOf(v)); err != nil {
			return err
		}
		moved.nameBytes += int64(len(v.Path))
		if err := b.files.limit.admit(moved); err != nil {
			return err
		}
		b.ended = append(b.ended, old)
		b.begin(v)
		b.events = append(b.events, event{created, v})
		if old != source && !v.IsDir { // as a guest reports what is in a new directory
			b.events = append(b.events, event{written, v})
		}
	}
	return nil
}
