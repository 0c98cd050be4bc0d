package volume

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
)

// A mount settles conflicts among its own processes, and tells the home all that it holds.
// The home settles those between mounts.
//
// Each request carries a stamp, which every change by the holder replaces. So a mount learns
// that it has lost its locks before it can do anything more under them. That happens to a
// fork, to a sandbox that has gone back in time, and to one whose locks were given to another
// while it was paused or cut off.

// These bound one volume's.
const (
	maxHolders  = 4096
	maxAllLocks = 1 << 16
)

var errLocksLost = errors.New("the mount has lost its locks")

type mountID struct{ sandbox, path string }

func mountOf(req *volumepb.Request) mountID { return mountID{req.SandboxId, req.MountPath} }

type holder struct {
	*volumepb.Holder
	heard time.Time
}

func (h *holder) stamp() uint64 { return h.Session + h.Sequence }

// A lockTable has a file for each holder, for the next agent. Those are not synced: a holder
// whose file is old or missing has the wrong stamp, and so is told of the loss.
type lockTable struct {
	dir     string
	lease   time.Duration
	holders map[mountID]*holder
}

func openLocks(dir string, lease time.Duration) (*lockTable, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	t := &lockTable{dir: dir, lease: lease, holders: map[mountID]*holder{}}
	for _, file := range files {
		h := &volumepb.Holder{}
		path := filepath.Join(dir, file.Name())
		if stored.Read(path, h, volumepb.Format) == nil {
			t.holders[mountID{h.SandboxId, h.MountPath}] = &holder{h, time.Now()}
			continue
		}
		// An agent was killed while it wrote this.
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func holderPath(dir string, id mountID) string {
	return filepath.Join(dir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(id.sandbox+"\x00"+id.path))))
}

func saveHolder(dir string, h *volumepb.Holder) error {
	data, err := proto.Marshal(h)
	if err != nil {
		return err
	}
	path := holderPath(dir, mountID{h.SandboxId, h.MountPath})
	// A new file, since ext4 writes one that has been truncated to disk when it is closed.
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	return os.WriteFile(path, data, 0o600)
}

// stamp is zero for a mount without locks.
func (t *lockTable) stamp(req *volumepb.Request) uint64 {
	if h := t.holders[mountOf(req)]; h != nil {
		return h.stamp()
	}
	return 0
}

// check renews the locks of a request's mount, or drops them if the two disagree.
func (t *lockTable) check(req *volumepb.Request) error {
	h := t.holders[mountOf(req)]
	switch {
	case h == nil:
	case req.Stamp == h.stamp(), req.Session == h.Session && req.Sequence == h.Sequence: // the second is a repeat
		h.heard = time.Now()
		return nil
	case req.Session == h.Session && req.Sequence < h.Sequence:
		return syscall.ESTALE // it was delayed, and nobody waits for it
	default:
		if err := t.drop(mountOf(req)); err != nil {
			return err
		}
	}
	if req.Stamp != 0 {
		return errLocksLost
	}
	return nil
}

func (t *lockTable) drop(id mountID) error {
	if err := os.Remove(holderPath(t.dir, id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(t.holders, id)
	return nil
}

// expire takes the locks of a holder that has been silent for its lease, and reports whether it did.
func (t *lockTable) expire(id mountID) (bool, error) {
	if time.Since(t.holders[id].heard) < t.lease {
		return false, nil
	}
	if err := t.drop(id); err != nil {
		return false, err
	}
	return true, stored.Sync(t.dir) // its stamp is right, so a power cut must not bring it back
}

// advance gives a holder that has changed the volume a new stamp.
func (t *lockTable) advance(req *volumepb.Request) {
	if h := t.holders[mountOf(req)]; h != nil {
		h.Session, h.Sequence = req.Session, req.Sequence
		_ = saveHolder(t.dir, h.Holder) // at worst, its locks are lost with this agent
	}
}

// conflict returns a lock of another mount that one of these conflicts with, if there is any.
func (t *lockTable) conflict(req *volumepb.Request, wanted []*volumepb.Lock) (found *volumepb.Lock, _ error) {
	byInode := map[uint64][]*volumepb.Lock{}
	for _, lock := range wanted {
		byInode[lock.GetInode()] = append(byInode[lock.GetInode()], lock)
	}
	for id, h := range t.holders {
		if id == mountOf(req) {
			continue
		}
		if theirs := firstConflict(h.Locks, byInode); theirs != nil {
			if expired, err := t.expire(id); err != nil || !expired {
				return theirs, err
			}
		}
	}
	return found, nil
}

func firstConflict(held []*volumepb.Lock, wanted map[uint64][]*volumepb.Lock) *volumepb.Lock {
	for _, theirs := range held {
		for _, ours := range wanted[theirs.Inode] {
			if ours.Conflicts(theirs) {
				return theirs
			}
		}
	}
	return nil
}

// set replaces a mount's locks, unless there is a conflict.
func (t *lockTable) set(req *volumepb.Request, locks []*volumepb.Lock) (conflict *volumepb.Lock, err error) {
	id := mountOf(req)
	if len(locks) == 0 {
		return nil, t.drop(id)
	}
	if err := t.makeRoom(id, len(locks)); err != nil {
		return nil, err
	}
	if conflict, err = t.conflict(req, t.newTo(id, locks)); conflict != nil || err != nil {
		return conflict, err
	}
	h := &volumepb.Holder{
		Format: volumepb.Format, SandboxId: id.sandbox, MountPath: id.path,
		Session: req.Session, Sequence: req.Sequence, Locks: locks,
	}
	if err = saveHolder(t.dir, h); err == nil {
		t.holders[id] = &holder{h, time.Now()}
	}
	return nil, err
}

// newTo returns those of the locks that a mount does not hold already.
func (t *lockTable) newTo(id mountID, locks []*volumepb.Lock) (added []*volumepb.Lock) {
	type plain struct {
		inode, first, last uint64
		exclusive, flock   bool
	}
	held := map[plain]bool{}
	if h := t.holders[id]; h != nil {
		for _, l := range h.Locks {
			held[plain{l.Inode, l.First, l.Last, l.Exclusive, l.Flock}] = true
		}
	}
	for _, l := range locks {
		if !held[plain{l.Inode, l.First, l.Last, l.Exclusive, l.Flock}] {
			added = append(added, l)
		}
	}
	return added
}

// makeRoom fails unless a mount can have that many locks.
func (t *lockTable) makeRoom(id mountID, count int) error {
	if count > volumepb.MaxLocks {
		return syscall.ENOLCK
	}
	fits := func() bool {
		holders := 1
		locks := count
		for other, h := range t.holders {
			if other != id {
				holders++
				locks += len(h.Locks)
			}
		}
		return holders <= maxHolders && locks <= maxAllLocks
	}
	if fits() {
		return nil
	}
	for other := range t.holders {
		if _, err := t.expire(other); err != nil {
			return err
		}
	}
	if !fits() {
		return syscall.ENOLCK
	}
	return nil
}

func (t *lockTable) all() (holders []*volumepb.Holder) {
	for _, h := range t.holders {
		holders = append(holders, proto.CloneOf(h.Holder))
	}
	return holders
}
