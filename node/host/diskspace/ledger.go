package diskspace

import (
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Ledger books space for large writes before they begin, so that several at once cannot
// take the reserve. It is safe for concurrent use.
type Ledger struct {
	dir string

	mu     sync.Mutex
	claims map[*Claim]struct{}
	caches []func() bool
}

// A Claim is a write that is about to begin.
type Claim struct {
	Bytes int64
	// Urgent lets it go down to the SaveFloor.
	Urgent bool
	// Written returns how many of the bytes are on the disk by now. It may be nil.
	Written func() int64
}

// NewLedger returns one for the filesystem that holds dir.
func NewLedger(dir string) *Ledger { return &Ledger{dir: dir, claims: map[*Claim]struct{}{}} }

// Covers reports whether dir is on the ledger's filesystem.
func (l *Ledger) Covers(dir string) bool {
	var own, other unix.Stat_t
	return unix.Stat(l.dir, &own) == nil && unix.Stat(dir, &other) == nil && own.Dev == other.Dev
}

// AddCache registers a cache that gives way to claims. evict removes one entry, and
// reports whether there was one.
func (l *Ledger) AddCache(evict func() bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.caches = append(l.caches, evict)
}

// Measure returns the disk, and how much of its free space is claimed.
func (l *Ledger) Measure() (d Disk, claimed int64, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.measure()
}

func (l *Ledger) measure() (d Disk, claimed int64, err error) {
	for c := range l.claims {
		rest := c.Bytes
		if c.Written != nil {
			rest -= c.Written()
		}
		claimed += max(0, rest)
	}
	d, err = Measure(l.dir)
	return d, claimed, err
}

// Claim books space until release is called. It empties the caches before it returns an ErrFull.
func (l *Ledger) Claim(c Claim) (release func(), err error) {
	err = l.book(&c)
	for err != nil && l.evict() {
		err = l.book(&c)
	}
	if err != nil {
		return nil, err
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.claims, &c)
	}, nil
}

// MakeRoom is Claim for a write that is small, or for none.
func (l *Ledger) MakeRoom(bytes int64) error {
	release, err := l.Claim(Claim{Bytes: bytes})
	if err == nil {
		release()
	}
	return err
}

func (l *Ledger) book(c *Claim) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	d, claimed, err := l.measure()
	if err != nil {
		return err
	}
	keep := d.Reserve()
	if c.Urgent {
		keep = d.SaveFloor()
	}
	d.Free -= claimed
	if err := d.Check(c.Bytes, keep); err != nil {
		return err
	}
	l.claims[c] = struct{}{}
	return nil
}

func (l *Ledger) evict() bool {
	l.mu.Lock()
	caches := l.caches
	l.mu.Unlock()
	for _, evict := range caches {
		if evict() {
			return true
		}
	}
	return false
}

// Filling returns a Claim's Written for a write that fills an empty directory.
func Filling(dir string) func() int64 {
	return func() (bytes int64) {
		entries, _ := os.ReadDir(dir) // what is missed stays claimed
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil {
				bytes += Allocated(info)
			}
		}
		return bytes
	}
}

// Allocated returns the bytes that a file takes, without its holes.
func Allocated(info os.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
