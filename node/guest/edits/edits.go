// Package edits tells how the files have changed since it was last asked, with their old and their
// new contents. It serves a timeline, which asks after every call, so it costs only what has changed.
//
// It has an entry for each name in the directories that have been written to, and inotify says which
// of those to look at again. The rest of the root is as in the image, and is not watched. The root is an
// overlay, so the first write under such a directory copies it up, which changes its ctime and its parent's.
//
// A file's old contents are in the image, or in a spool on the sandbox's disk.
package edits

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/guestpb"
)

// A Tracker does nothing, and costs nothing, until it is started. It is safe for concurrent use.
type Tracker struct {
	rootPath    string
	root, image int // descriptors

	// readFor is how long a pass reads the files that it need not compare. A call waits for it, so after
	// that it only lists them, which takes a fifth of the system calls.
	readFor time.Duration

	mu      sync.Mutex
	top     *directory // nil until it is started
	device  uint64
	seed    maphash.Seed
	entries int
	spool   *spool
	events  *events
	watched map[int]*directory // by watch descriptor
	// unwatched are those that inotify had no room for, and merged those that have had a subdirectory
	// which is as in the image.
	unwatched, merged map[*directory]bool
}

// New tracks the overlay at rootPath. root is a descriptor of that, and image one of its lower layer.
func New(rootPath string, root, image int) *Tracker {
	return &Tracker{rootPath: rootPath, root: root, image: image, readFor: 10 * time.Second}
}

// Start notes the files as they are, unless it has been called before.
func (t *Tracker) Start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.start()
}

func (t *Tracker) start() {
	if t.top != nil {
		return
	}
	top, _ := lstat(t.root, ".")
	t.device = top.device
	t.seed = maphash.MakeSeed()
	t.spool = newSpool(t.rootPath)
	t.events = newEvents()
	t.watched = map[int]*directory{}
	t.unwatched = map[*directory]bool{}
	t.merged = map[*directory]bool{}

	p := t.newPass(&report{})
	t.top = p.fromImage(".")
	p.watch(t.top)
	p.checkAll(t.top)
	p.finish()
}

// Collect sends what has changed since it was last called. If send fails, those changes are not sent again.
func (t *Tracker) Collect(ctx context.Context, send func(*guestpb.CollectResponse) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := ctx.Err(); err != nil { // it has waited for a long pass, and leaves the changes to the next
		return err
	}
	t.start()
	p := t.newPass(newReport(send))
	work := p.takeWork()
	// A directory comes before those under it, which may have gone with it.
	byPath := func(a, b *directory) int { return cmp.Compare(len(a.prefix), len(b.prefix)) }
	for _, d := range slices.SortedFunc(maps.Keys(work), byPath) {
		for _, name := range slices.Sorted(maps.Keys(work[d].names)) {
			p.check(d, name, true)
		}
		if work[d].all {
			p.checkAll(d)
		}
	}
	p.finish()
	return cmp.Or(p.report.close(), p.err)
}

// A todo says which names of a directory may have changed.
type todo struct {
	names map[string]bool
	all   bool
}

func (p *pass) takeWork() map[*directory]todo {
	work := map[*directory]todo{}
	changed, overflowed := p.events.take()
	for watch, names := range changed {
		if d := p.watched[watch]; d != nil {
			work[d] = todo{names: names}
		}
	}
	for d := range p.merged {
		if copied := p.copiedUp(d); len(copied) > 0 {
			maps.Copy(copied, work[d].names)
			work[d] = todo{names: copied}
		}
	}
	unknown := slices.Collect(maps.Keys(p.unwatched))
	if overflowed {
		unknown = slices.AppendSeq(unknown, maps.Values(p.watched))
	}
	for _, d := range unknown {
		work[d] = todo{names: work[d].names, all: true}
	}
	return work
}

// copiedUp returns the subdirectories of d that are no longer as in the image. inotify does not tell of those.
func (p *pass) copiedUp(d *directory) map[string]bool {
	now, _ := lstat(p.root, d.path())
	if d.checked.isSettled && d.checked == now {
		return nil
	}
	d.checked = now
	copied := map[string]bool{}
	for name, e := range d.entries {
		if !e.inImage || e.kind() != unix.S_IFDIR {
			continue
		}
		if child, _ := lstat(p.root, d.prefix+name); child.ctime != e.ctime && child.device == p.device {
			copied[name] = true
		}
	}
	return copied
}
