package files

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"time"

	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/node/isolate/state"
)

// This file takes all the files out, and puts others in their place.

// An Entry is a file or a directory, with what is kept of it outside an isolate.
type Entry struct {
	Path     string
	IsDir    bool
	Size     int64
	Modified time.Time
}

// Walk visits all that is below the root as of one moment, each directory before its contents. A
// directory has no content. The files cannot be used until it returns, so visit must not wait for long.
func (f *FS) Walk(visit func(entry Entry, content io.Reader) error) error {
	visitOne := func(v *version) error {
		entry := Entry{Path: pathOf(v), IsDir: v.IsDir, Size: v.Size, Modified: time.Unix(0, v.ModifiedUnixNanos)}
		if v.IsDir {
			return visit(entry, nil)
		}
		contents, err := f.open(v)
		if err != nil {
			return err
		}
		defer contents.Close()
		return visit(entry, io.NewSectionReader(contents, 0, v.Size))
	}
	return f.withTree(func() error {
		for _, v := range f.tree.appendAll(nil, f.tree.live["/"])[1:] {
			if err := visitOne(v); err != nil {
				return err
			}
		}
		return nil
	})
}

// A Draft gathers the files that are to replace an isolate's. Until then they take room beside the
// old ones. It trusts nothing that it is given, and is not safe for concurrent use.
type Draft struct {
	files    *FS
	versions map[string]*version // by path, with the root
	used     usage
	uploads  []*upload
	memory   *booking.Booking
}

// NewDraft returns one with the directories of a new isolate. Call Commit or Discard.
func (f *FS) NewDraft() *Draft {
	d := &Draft{files: f, versions: map[string]*version{}, memory: callsBudget.Book(&f.calls)}
	for dir, owner := range firstDirs {
		d.put(&version{Path: []byte(dir), IsDir: true, Owner: owner})
	}
	return d
}

func (d *Draft) put(v *version) {
	d.versions[pathOf(v)] = v
	d.used.count(v, +1)
}

// Add takes the entries in any order, and makes the parents that are missing. It reads a file's content
// to its end, whatever entry.Size says. After an error, call Discard.
func (d *Draft) Add(entry Entry, content io.Reader) error {
	if err := d.add(entry, content); err != nil {
		return fmt.Errorf("the file %.200q: %w", entry.Path, err)
	}
	return nil
}

func (d *Draft) add(entry Entry, content io.Reader) error {
	name := entry.Path
	if !path.IsAbs(name) || path.Clean(name) != name {
		return errors.New("its path is not absolute and clean")
	}
	if err := checkPath(name); err != nil {
		return err
	}
	above := name
	before := d.used.memoryBytes()
	for ; d.versions[above] == nil; above = path.Dir(above) {
		d.put(&version{Path: []byte(above), IsDir: true, Owner: defaultUser})
	}
	if !d.versions[above].IsDir || above == name && !entry.IsDir {
		return fmt.Errorf("it clashes with %.200q", above)
	}
	if err := d.files.limit.admit(d.used); err != nil {
		return err
	}
	if err := d.memory.Add(int(d.used.memoryBytes() - before)); err != nil {
		return err
	}
	v := d.versions[name]
	if !entry.Modified.IsZero() {
		v.ModifiedUnixNanos = entry.Modified.UnixNano()
	}
	if entry.IsDir {
		return nil
	}
	u, err := d.files.receive(content)
	if err != nil {
		return err
	}
	d.uploads = append(d.uploads, u)
	u.fill(v).IsDir = false
	return nil
}

// Commit replaces the files, and makes the other changes with that: all of it, or after an error none.
func (d *Draft) Commit(others ...state.Change) error {
	defer d.memory.Release()
	uploads := d.uploads
	d.uploads = nil
	return d.files.land(uploads, func(b *batch) error {
		b.changes = others
		for _, old := range slices.Backward(b.tree.appendAll(nil, b.tree.live["/"])) {
			b.ended = append(b.ended, old)
			if v := d.versions[pathOf(old)]; v == nil || v.IsDir != old.IsDir {
				b.events = append(b.events, event{removed, old})
			}
		}
		for _, name := range slices.Sorted(maps.Keys(d.versions)) {
			v := d.versions[name]
			b.begin(v)
			if old := b.tree.live[name]; old == nil || v.IsDir != old.IsDir {
				b.events = append(b.events, event{created, v})
			}
			if !v.IsDir {
				b.events = append(b.events, event{written, v})
			}
		}
		return nil
	})
}

// Discard frees the draft's room. It does nothing after Commit.
func (d *Draft) Discard() {
	d.memory.Release()
	if len(d.uploads) > 0 {
		d.files.discard(d.uploads)
		d.uploads = nil
	}
}
