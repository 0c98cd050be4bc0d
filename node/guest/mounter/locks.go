package mounter

import (
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/volumepb"
)

// A mount settles conflicts among its own processes here, and its volume's home settles
// those with other mounts.
//
// The home may say that the mount has lost its locks. Their owners do not know, and would go
// on as if nobody else could. So until they let go, a locked file cannot be read here, and
// after the loss of an exclusive lock nothing can be changed: it may have guarded any file.

const (
	renewLocksEvery = volumepb.LockLease / 6
	// The home calls nobody back, so a process that waits for a lock asks again and again.
	minLockPause = 5 * time.Millisecond
	maxLockPause = 200 * time.Millisecond

	noLock = fuse.Status(syscall.ENOLCK)
)

// An ownedLock is never modified.
type ownedLock struct {
	*volumepb.Lock
	owner uint64
	// handle is that of the open file through which it was taken.
	handle uint64
	pid    uint32
}

func lockOf(in *fuse.LkIn) ownedLock {
	return ownedLock{
		Lock: &volumepb.Lock{
			Inode: in.NodeId, First: in.Lk.Start, Last: in.Lk.End,
			Exclusive: in.Lk.Typ == syscall.F_WRLCK, Flock: in.LkFlags&fuse.LK_FLOCK != 0,
		},
		owner: in.Owner, handle: in.Fh, pid: in.Lk.Pid,
	}
}

func (l ownedLock) within(first, last uint64) ownedLock {
	l.Lock = proto.CloneOf(l.Lock)
	l.First, l.Last = first, last
	return l
}

// A lockSet is never modified either.
type lockSet []ownedLock

// without returns the set after an owner has unlocked a range.
func (s lockSet) without(gone ownedLock) (rest lockSet) {
	for _, l := range s {
		if l.owner != gone.owner || !l.Overlaps(gone.Lock) {
			rest = append(rest, l)
			continue
		}
		if l.First < gone.First {
			rest = append(rest, l.within(l.First, gone.First-1))
		}
		if l.Last > gone.Last {
			rest = append(rest, l.within(gone.Last+1, l.Last))
		}
	}
	return rest
}

// with returns the set after an owner has locked a range. Neighbours that are alike become one.
func (s lockSet) with(added ownedLock) (all lockSet) {
	for _, l := range s.without(added) {
		isAlike := l.owner == added.owner && l.Inode == added.Inode && l.Flock == added.Flock && l.Exclusive == added.Exclusive
		if isAlike && (l.Last+1 == added.First || added.Last+1 == l.First) {
			added = added.within(min(l.First, added.First), max(l.Last, added.Last))
		} else {
			all = append(all, l)
		}
	}
	return append(all, added)
}

func (s lockSet) covers(l ownedLock) bool {
	return slices.ContainsFunc(s, func(held ownedLock) bool { return held.owner == l.owner && held.Overlaps(l.Lock) })
}

func (s lockSet) conflict(l ownedLock) (_ ownedLock, found bool) {
	for _, held := range s {
		if held.owner != l.owner && held.Conflicts(l.Lock) {
			return held, true
		}
	}
	return ownedLock{}, false
}

// A waiter is a process that is blocked in flock or fcntl.
type waiter struct {
	unique uint64 // its request's
	lock   ownedLock
	pause  time.Duration
	due    time.Time
}

type locks struct {
	held, lost lockSet
	// stamp is from the home. unsent says that the home may still have a lock that has been let go.
	stamp   uint64
	unsent  bool
	renewAt time.Time
	waiters []*waiter
}

func (l *locks) lose() {
	l.held, l.lost = nil, slices.Concat(l.lost, l.held)
	l.stamp, l.unsent = 0, false
}

// forbid reports whether a request could do harm under a lock that has been lost.
func (l *locks) forbid(req *request) bool {
	switch req.Kind.(type) {
	case *volumepb.Request_Read:
		return slices.ContainsFunc(l.lost, func(lost ownedLock) bool { return lost.Inode == req.Inode })
	case *volumepb.Request_Write, *volumepb.Request_Change, *volumepb.Request_Make,
		*volumepb.Request_Link, *volumepb.Request_Remove, *volumepb.Request_Rename, *volumepb.Request_Sync:
		return slices.ContainsFunc(l.lost, func(lost ownedLock) bool { return lost.Exclusive })
	}
	return false
}

// sendLocks asks the home to let the mount hold just these. It gives ESTALE if the home has
// corrected the mount instead, and EAGAIN for a conflict.
func (f *filesystem) sendLocks(wanted lockSet) fuse.Status {
	set := &volumepb.Locks{}
	for _, l := range wanted {
		set.Locks = append(set.Locks, l.Lock)
	}
	reply, status, corrected := f.send(&request{Kind: &volumepb.Request_SetLocks{SetLocks: set}})
	switch {
	case corrected:
		return stale
	case !status.Ok():
		return noLock
	case reply.Conflict != nil:
		return fuse.EAGAIN
	}
	f.locks.held, f.locks.unsent = wanted, false
	return fuse.OK
}

// tryLock gives EAGAIN for a conflict.
func (f *filesystem) tryLock(l ownedLock) fuse.Status {
	for range maxCorrections {
		isLost := func(lost ownedLock) bool { return lost.owner == l.owner && lost.Inode == l.Inode }
		wanted := f.locks.held.with(l)
		if slices.ContainsFunc(f.locks.lost, isLost) || len(wanted) > volumepb.MaxLocks {
			return noLock
		}
		status := fuse.EAGAIN
		if _, found := f.locks.held.conflict(l); !found {
			status = f.sendLocks(wanted)
		}
		if status == fuse.EAGAIN && l.Flock {
			f.unlock(l) // as in Linux, or two that wait to make theirs exclusive would wait for ever
		}
		if status != stale {
			return status
		}
	}
	return noLock
}

func (f *filesystem) unlock(l ownedLock) {
	f.locks.lost = f.locks.lost.without(l)
	if f.locks.held.covers(l) {
		f.keepOnly(f.locks.held.without(l))
	}
}

// keepOnly cannot fail. If the home does not hear of it, the next renewal tells it.
func (f *filesystem) keepOnly(rest lockSet) {
	f.locks.held, f.locks.unsent = rest, true
	f.sendLocks(rest)
	for _, w := range f.locks.waiters {
		w.due = time.Now()
	}
}

// releaseLocks is for a file that has been closed for the last time.
func (f *filesystem) releaseLocks(handle uint64) {
	isThrough := func(l ownedLock) bool { return l.handle == handle }
	f.locks.waiters = slices.DeleteFunc(f.locks.waiters, func(w *waiter) bool { return isThrough(w.lock) })
	f.locks.lost = slices.DeleteFunc(slices.Clone(f.locks.lost), isThrough)
	if slices.ContainsFunc(f.locks.held, isThrough) {
		f.keepOnly(slices.DeleteFunc(slices.Clone(f.locks.held), isThrough))
	}
}

// Flush comes with each close, which ends the process's fcntl locks on the file.
func (f *filesystem) Flush(_ cancel, in *fuse.FlushIn) fuse.Status {
	if in.LockOwner == 0 { // gVisor unlocks by itself, and stops flushing after this
		return fuse.ENOSYS
	}
	f.unlock(ownedLock{Lock: &volumepb.Lock{Inode: in.NodeId, Last: math.MaxInt64}, owner: in.LockOwner})
	return fuse.OK
}

func (f *filesystem) GetLk(_ cancel, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	l := lockOf(in)
	reply, status := f.do(&request{Kind: &volumepb.Request_TestLock{TestLock: l.Lock}})
	if !status.Ok() {
		return noLock
	}
	other, found := f.locks.held.conflict(l)
	if !found && reply.Conflict == nil {
		out.Lk.Typ = syscall.F_UNLCK
		return fuse.OK
	}
	if !found {
		other.Lock = reply.Conflict // a process of another sandbox has no ID here
	}
	out.Lk = fuse.FileLock{Start: other.First, End: other.Last, Typ: syscall.F_RDLCK, Pid: other.pid}
	if other.Exclusive {
		out.Lk.Typ = syscall.F_WRLCK
	}
	return fuse.OK
}

func (f *filesystem) SetLk(_ cancel, in *fuse.LkIn) fuse.Status { return f.setLock(in, false) }

func (f *filesystem) SetLkw(_ cancel, in *fuse.LkIn) fuse.Status { return f.setLock(in, true) }

func (f *filesystem) setLock(in *fuse.LkIn, mayWait bool) fuse.Status {
	l := lockOf(in)
	if in.Lk.Typ == syscall.F_UNLCK {
		f.unlock(l)
		return fuse.OK
	}
	switch status := f.tryLock(l); {
	case status.Ok():
		f.kernel.grant(in.Unique, l.Inode)
	case status == fuse.EAGAIN && mayWait && len(f.locks.waiters) == volumepb.MaxLocks:
		return noLock
	case status == fuse.EAGAIN && mayWait:
		f.locks.waiters = append(f.locks.waiters, &waiter{in.Unique, l, minLockPause, time.Now().Add(minLockPause)})
	default:
		return status
	}
	return answeredApart
}

// interrupt ends a wait for a lock. Every other request has been answered before the next is read.
func (f *filesystem) interrupt(unique uint64) {
	i := slices.IndexFunc(f.locks.waiters, func(w *waiter) bool { return w.unique == unique })
	if i >= 0 {
		f.locks.waiters = slices.Delete(f.locks.waiters, i, i+1)
		f.kernel.answer(unique, fuse.EINTR)
	}
}

// nextChore returns when doChore has something to do, or zero.
func (f *filesystem) nextChore() (due time.Time) {
	if f.locks.stamp != 0 {
		due = f.locks.renewAt
	}
	for _, w := range f.locks.waiters {
		if due.IsZero() || w.due.Before(due) {
			due = w.due
		}
	}
	return due
}

// doChore renews the locks, or tries again for the waiter that has been due for longest. It does
// only one thing, so that an interrupt is soon read.
func (f *filesystem) doChore() {
	due := f.nextChore()
	i := slices.IndexFunc(f.locks.waiters, func(w *waiter) bool { return w.due.Equal(due) })
	switch {
	case due.IsZero() || time.Now().Before(due):
	case i >= 0:
		f.retry(i)
	case f.locks.unsent:
		f.sendLocks(f.locks.held)
	default:
		f.send(&request{Kind: &volumepb.Request_TestLock{TestLock: &volumepb.Lock{}}})
	}
}

func (f *filesystem) retry(i int) {
	w := f.locks.waiters[i]
	status := f.tryLock(w.lock)
	if status == fuse.EAGAIN {
		w.pause = min(2*w.pause, maxLockPause)
		w.due = time.Now().Add(w.pause)
		return
	}
	f.locks.waiters = slices.Delete(f.locks.waiters, i, i+1)
	if status.Ok() {
		f.kernel.grant(w.unique, w.lock.Inode)
	} else {
		f.kernel.answer(w.unique, status)
	}
}
