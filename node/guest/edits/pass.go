package edits

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/guestpb"
)

// maxEntries bounds a Tracker's memory.
const maxEntries = 500_000

var errTooMany = fmt.Errorf("the directories that have been written to have over %d names", maxEntries)

// A pass brings a Tracker's entries up to date, and reports each difference. Paths are from the root.
type pass struct {
	*Tracker
	report *report
	began  time.Time
	err    error // why the report may lack something

	// later has the checks of installed files, which wait until isLate.
	later  []func()
	isLate bool
	// linked has the inodes of changed files that have other names, which inotify does not tell of.
	linked map[uint64]bool
	// buffers hold a file's old contents and its new ones.
	buffers [2][]byte
}

func (t *Tracker) newPass(r *report) *pass { return &pass{Tracker: t, report: r, began: time.Now()} }

func (p *pass) hasTime() bool { return time.Since(p.began) < p.readFor }

func (p *pass) finish() {
	p.isLate = true
	for _, check := range p.later {
		check()
	}
	if len(p.linked) == 0 {
		return
	}
	linked := maps.Clone(p.linked)
	directories := slices.AppendSeq(slices.Collect(maps.Values(p.watched)), maps.Keys(p.unwatched))
	for _, d := range directories {
		for name, e := range d.entries {
			if linked[e.inode] && e.kind() == unix.S_IFREG && !p.report.has(d.prefix+name) {
				p.check(d, name, false)
			}
		}
	}
}

// checkAll checks the names that a directory has, and those that it had.
func (p *pass) checkAll(d *directory) {
	if d.isGone {
		return
	}
	names, err := list(p.root, d.path())
	if err != nil {
		p.err = err
		p.unwatched[d] = true // so that the next pass tries again
	}
	names = slices.AppendSeq(names, maps.Keys(d.entries))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		p.check(d, name, false)
	}
}

// check compares one name with its entry. isSuspect says that it may have changed even if its times have not.
func (p *pass) check(d *directory, name string, isSuspect bool) {
	path := d.prefix + name
	if d.isGone || p.report.has(path) {
		return
	}
	if !p.isLate && isInstalled(path) {
		p.later = append(p.later, func() { p.check(d, name, isSuspect) })
		return
	}
	old := d.entries[name]
	now, exists := lstat(p.root, path)
	if old != nil && (!exists || old.kind() != now.kind()) {
		p.remove(path, old)
		delete(d.entries, name)
		old = nil
	}
	switch {
	case !exists:
	case old == nil && p.entries >= maxEntries:
		p.err = errTooMany
	case old == nil:
		p.entries++
		d.entries[name] = &entry{status: now}
		p.add(path, d.entries[name])
	case old.inImage && old.ctime == now.ctime && old.mode == now.mode:
	case now.kind() == unix.S_IFDIR:
		p.checkDirectory(path, old, now)
	case isSuspect || !old.isSettled || old.ctime != now.ctime || old.inode != now.inode:
		p.checkFile(path, old, now)
	}
}

func (p *pass) add(path string, e *entry) {
	if e.kind() != unix.S_IFDIR {
		p.addFile(path, e)
		return
	}
	p.report.add(path, &guestpb.Edit{After: p.describe(e)})
	if e.device == p.device {
		e.below = newDirectory(path)
		p.watch(e.below)
		p.checkAll(e.below)
	}
}

func (p *pass) remove(path string, e *entry) {
	p.entries--
	if e.kind() != unix.S_IFDIR {
		p.removeFile(path, e)
		return
	}
	p.report.add(path, &guestpb.Edit{Before: p.describe(e)})
	d := e.below
	if e.inImage {
		d = p.fromImage(path)
	}
	if d == nil {
		return
	}
	d.isGone = true
	p.unwatch(d)
	delete(p.merged, d)
	for _, name := range slices.Sorted(maps.Keys(d.entries)) {
		p.remove(d.prefix+name, d.entries[name])
	}
}

func (p *pass) checkDirectory(path string, e *entry, now status) {
	if now.device != p.device {
		return // another filesystem is mounted there
	}
	if !e.hasSameAccess(&now) {
		p.report.add(path, &guestpb.Edit{Before: p.describe(e), After: p.describe(&entry{status: now}), SameContents: true})
	}
	if e.inImage {
		e.below = p.fromImage(path)
	} else if e.below == nil {
		e.below = newDirectory(path)
	}
	e.status = now
	e.inImage = false
	if isNew := p.watch(e.below); isNew {
		p.checkAll(e.below)
	}
}

// fromImage returns a directory as the image has it.
func (p *pass) fromImage(path string) *directory {
	d := newDirectory(path)
	names, err := list(p.image, path)
	p.err = cmp.Or(p.err, err)
	for _, name := range names {
		original, ok := lstat(p.image, d.prefix+name)
		if !ok {
			continue
		}
		p.entries++
		d.entries[name] = &entry{status: original, inImage: true}
		if original.kind() == unix.S_IFDIR {
			p.merged[d] = true
		}
	}
	return d
}

// watch reports whether what is at the directory's path has not been watched until now. The directory
// may be new, or another may have been moved into its place.
func (p *pass) watch(d *directory) (isNew bool) {
	watch, err := p.events.watch(filepath.Join(p.rootPath, d.prefix))
	if err == nil && p.watched[watch] == d {
		return false
	}
	p.unwatch(d)
	if err != nil {
		p.unwatched[d] = true
		return true
	}
	d.watch = watch
	p.watched[watch] = d
	return true
}

func (p *pass) unwatch(d *directory) {
	delete(p.unwatched, d)
	if p.watched[d.watch] == d { // or it has been moved, and the watch is that of its new name
		delete(p.watched, d.watch)
		p.events.unwatch(d.watch)
	}
}
