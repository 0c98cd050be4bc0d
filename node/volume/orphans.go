package volume

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/volumepb"
)

// Whatever loses its last name becomes an orphan in the same transaction, and only the
// sweep frees orphans. So a crash leaks nothing, and a whole tree goes at once.

const (
	// linger lets another sandbox finish reading a file that has just been replaced.
	linger = 10 * time.Second
	// keptFor bounds the wait for a sandbox that never releases a file.
	keptFor = 24 * time.Hour
	// sweepBatch bounds one transaction.
	sweepBatch = 1024
)

// orphan records an inode without names. keeper is the sandbox that has it open, or empty.
func (t *tree) orphan(n *inode, keeper string) {
	t.put(orphansTable, n.Number, &volumepb.Orphan{SinceUnixMs: time.Now().UnixMilli(), SandboxId: keeper})
	t.added++
	t.orphaned = true
}

// unorphan is for an inode that is about to be named, or freed.
func (t *tree) unorphan(number uint64) {
	t.unset(orphansTable, key(number))
	t.added--
}

// findOrphans returns up to limit of those that match.
func (fl *files) findOrphans(limit int, match func(uint64, *volumepb.Orphan) bool) (found []uint64, _ error) {
	err := fl.view(func(t *tree) error {
		cursor := t.orphans.Cursor()
		orphan := &volumepb.Orphan{}
		for k, data := cursor.First(); k != nil && len(found) < limit; k, data = cursor.Next() {
			if err := proto.Unmarshal(data, orphan); err != nil {
				return err
			}
			if number := binary.BigEndian.Uint64(k); match(number, orphan) {
				found = append(found, number)
			}
		}
		return nil
	})
	return found, err
}

// release lets go of one file that is kept for a sandbox, or with 0, of all.
func (fl *files) release(sandboxID string, only uint64) error {
	kept, err := fl.findOrphans(maxEntries, func(number uint64, o *volumepb.Orphan) bool {
		return sandboxID != "" && o.SandboxId == sandboxID && (only == 0 || only == number)
	})
	if len(kept) == 0 {
		return err
	}
	return fl.update(func(t *tree) error {
		for _, number := range kept {
			t.put(orphansTable, number, &volumepb.Orphan{SinceUnixMs: time.Now().UnixMilli()})
		}
		t.orphaned = true
		return nil
	})
}

// sweep frees some of the orphans that nothing needs and are at least that old. It
// reports whether there were any.
func (fl *files) sweep(age time.Duration) (bool, error) {
	due, err := fl.findOrphans(sweepBatch, func(number uint64, o *volumepb.Orphan) bool {
		since := time.Since(time.UnixMilli(o.SinceUnixMs))
		hasLingered := o.SandboxId == "" && (age == 0 || since >= age)
		return !fl.uploads[number] && (hasLingered || since >= keptFor)
	})
	if len(due) == 0 {
		return false, err
	}
	return true, fl.update(func(t *tree) error {
		budget := sweepBatch
		for _, number := range due {
			found, err := t.unlinkChildren(number, budget)
			if err != nil {
				return err
			}
			budget -= found
			if budget < 0 {
				return nil
			}
			if err := fl.removeData(number); err != nil {
				return err
			}
			t.unorphan(number)
			t.unset(inodesTable, key(number))
		}
		return nil
	})
}

// unlinkChildren takes up to limit names out of a directory that is an orphan. It returns how
// many it has found, which is more than limit if some are left.
func (t *tree) unlinkChildren(dir uint64, limit int) (found int, _ error) {
	children, err := t.children(dir, nil, limit+1)
	if err != nil {
		return 0, err
	}
	for _, c := range children[:min(len(children), limit)] {
		n, err := t.load(c.Number) // an earlier one may have been a link to it
		if err != nil {
			return 0, err
		}
		t.unlink(dir, c.name, n, "")
		if n.Links == 0 { // it has lingered with its directory
			t.put(orphansTable, n.Number, &volumepb.Orphan{SinceUnixMs: time.Now().Add(-linger).UnixMilli()})
		}
	}
	return len(children), nil
}

// hasLingering reports whether a later sweep will have an orphan to free that no sandbox has open.
func (fl *files) hasLingering() bool {
	found, _ := fl.findOrphans(1, func(number uint64, o *volumepb.Orphan) bool {
		return o.SandboxId == "" && !fl.uploads[number]
	})
	return len(found) > 0
}

func (fl *files) removeData(number uint64) error {
	info, err := os.Stat(fl.dataPath(number))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := os.Remove(fl.dataPath(number)); err != nil {
		return err
	}
	fl.data -= rounded(info.Size())
	fl.backlog.pending.truncate(number, 0)
	return nil
}

// sweepAll takes mu, and lets others have it between batches.
func (v *volume) sweepAll(age time.Duration) (err error) {
	for more := true; more && err == nil; {
		err = v.locked(func() (err error) {
			more, err = v.files.sweep(age)
			return err
		})
	}
	return err
}

func (v *volume) sweepSoon() {
	if v.sweeper != nil {
		return
	}
	v.sweeper = time.AfterFunc(linger, func() {
		failure := v.sweepAll(linger)
		v.mu.Lock()
		defer v.mu.Unlock()
		v.sweeper = nil
		if !v.files.isOpen() {
			return
		}
		if failure != nil && !errors.Is(failure, errAway) {
			v.logger.Error("freeing a volume's deleted files", "error", failure)
		} else if v.files.hasLingering() {
			v.sweepSoon()
		}
	})
}
