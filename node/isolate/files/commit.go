package files

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/guestpb"
)

// A batch is one change of the files. It is made whole or not at all.
type batch struct {
	files *FS
	tree  *tree

	ended, begun []*version
	// changes have the contents that are written with it.
	changes []state.Change
	events  []event
}

// change commits the batch that plan fills.
func (f *FS) change(plan func(*batch) error) error {
	return f.withTree(func() error {
		b := f.newBatch()
		if err := plan(b); err != nil {
			return err
		}
		return f.commit(b)
	})
}

// write is the one way in which the files change the state.
func (f *FS) write(changes ...state.Change) error {
	err := f.state.Commit(changes...)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the node's disk is full, though the sandbox is within its own limit (%w)", syscall.ENOSPC)
	}
	return errors.New(err.Error()) // a host's errno would pass for one about the user's path
}

// The caller of the methods below holds mu, and has loaded the tree.

func (f *FS) newBatch() *batch { return &batch{files: f, tree: f.tree} }

// begin gives a new version its place in a batch.
func (b *batch) begin(v *version) {
	v.Id = b.tree.newID()
	v.Began = b.files.head.Period
	if v.ModifiedUnixNanos == 0 {
		v.ModifiedUnixNanos = time.Now().UnixNano()
	}
	b.begun = append(b.begun, v)
}

func (b *batch) growth() (more usage) {
	for _, v := range b.ended {
		more.count(v, -1)
	}
	for _, v := range b.begun {
		more.count(v, +1)
	}
	return more
}

func (f *FS) commit(b *batch) error {
	if len(b.ended)+len(b.begun) == 0 {
		return nil
	}
	if err := f.checkRoom(b.growth()); err != nil {
		return err
	}
	t := f.tree
	var changes []state.Change
	if !t.isStored {
		changes = append(changes, put(headKey, f.head))
		for _, v := range t.live {
			changes = append(changes, put(keyOf(versionPrefix, v.Id), v))
		}
	}
	remembered, endings := f.end(b.ended)
	changes = slices.Concat(changes, endings, b.changes)
	isInUse := map[uint64]bool{}
	for _, v := range b.begun {
		isInUse[v.Contents] = true
		changes = append(changes, put(keyOf(versionPrefix, v.Id), v))
	}
	for _, v := range b.ended {
		if !v.IsDir && !isInUse[v.Contents] {
			changes = append(changes, state.Delete(keyOf(contentsPrefix, v.Contents)))
		}
	}
	if err := f.write(changes...); err != nil {
		return err
	}

	t.isStored = true
	for _, v := range b.ended {
		t.remove(v)
	}
	for _, v := range slices.Concat(b.begun, remembered) {
		t.add(v)
	}
	f.measure()
	f.notify(b.events)
	return nil
}

func (f *FS) measure() { f.memory.Store(f.tree.used.memoryBytes() + f.tree.endedBytes) }

// end returns what has to be remembered of some live versions, and the changes that end them all.
func (f *FS) end(versions []*version) (remembered []*version, changes []state.Change) {
	room := guestpb.MaxContentBytes - f.tree.keptBytes
	for _, v := range versions {
		key := keyOf(versionPrefix, v.Id)
		if !isAtSomeMark(v, f.head) {
			changes = append(changes, state.Delete(key))
			continue
		}
		old := proto.CloneOf(v)
		old.Ended = f.head.Period
		old.Metadata = nil
		if wasThere(v, f.head.Collected) && !v.IsDir && whyUnread(v) == "" && v.Size <= room {
			if text, err := f.readAll(v); err == nil { // or the step says that it lacks them
				old.IsKept = true
				room -= v.Size
				changes = append(changes, state.Put(keyOf(keptPrefix, v.Id), text))
			}
		}
		remembered = append(remembered, old)
		changes = append(changes, put(key, old))
	}
	return remembered, changes
}

// readAll returns the contents of a small file that is live or kept.
func (f *FS) readAll(v *version) ([]byte, error) { return f.readPart(v, 0, v.Size) }

// readPart returns less than length at the file's end.
func (f *FS) readPart(v *version, offset, length int64) ([]byte, error) {
	contents, err := f.open(v)
	if err != nil {
		return nil, err
	}
	defer contents.Close()
	data := make([]byte, max(min(length, v.Size-offset), 0))
	_, err = io.ReadFull(io.NewSectionReader(contents, offset, int64(len(data))), data)
	return data, unreadable(err)
}

// open returns contents that stay as they are, whatever becomes of the file.
func (f *FS) open(v *version) (*state.Reader, error) {
	key := keyOf(contentsPrefix, v.Contents)
	if v.Ended != 0 {
		key = keyOf(keptPrefix, v.Id)
	}
	contents, err := f.state.Reader(key)
	return contents, unreadable(err)
}
