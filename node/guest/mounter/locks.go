package mounter

import (
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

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

// A waiter is a process that is blocked in flock or fcntl.
type waiter struct {
	unique uint64 // its request's
	lock   ownedLock
	pause  time.Duration
	due    time.Time
}

// lockState is what a mount and its home have agreed on.
type lockState struct {
	held, lost lockSet
	// stamp is from the home. unsent says that the home may still have a lock that has been let go.
	stamp   uint64
	unsent  bool
	renewAt time.Time
}

func (l *lockState) lose() {
	l.lost = slices.Concat(l.lost, l.held)
	l.held = nil
	l.stamp = 0
	l.unsent = false
}

// forbid reports whether a request could do harm under a lock that has been lost.
func (l *lockState) forbid(req *request) bool {
	switch req.Kind.(type) {
	case *volumepb.Request_Read:
		return slices.ContainsFunc(l.lost, func(lost ownedLock) bool { return lost.Inode == req.Inode })
	case *volumepb.Request_Write, *volumepb.Request_Change, *volumepb.Request_Make,
		*volumepb.Request_Link, *volumepb.Request_Remove, *volumepb.Request_Rename, *volumepb.Request_Sync:
		return slices.ContainsFunc(l.lost, func(lost ownedLock) bool { return lost.Exclusive })
	}
	return false
}

// A locker takes and releases locks for a mount's processes, and keeps those that wait for one.
type locker struct {
	home    *session
	state   *lockState // the session's
	kernel  kernel
	waiters []*waiter
}

// sendLocks asks the home to let the mount hold just these. It gives ESTALE if the home has
// corrected the mount instead, and EAGAIN for a conflict.
func (k *locker) sendLocks(wanted lockSet) fuse.Status {
	set := &volumepb.Locks{}
	for _, l := range wanted {
		set.Locks = append(set.Locks, l.Lock)
	}
	reply, status, corrected := k.home.send(&request{Kind: &volumepb.Request_SetLocks{SetLocks: set}})
	switch {
	case corrected:
		return stale
	case !status.Ok():
		return noLock
	case reply.Conflict != nil:
		return fuse.EAGAIN
	}
	k.state.held = wanted
	k.state.unsent = false
	return fuse.OK
}

// tryLock gives EAGAIN for a conflict.
func (k *locker) tryLock(l ownedLock) fuse.Status {
	for range maxCorrections {
		isLost := func(lost ownedLock) bool { return lost.owner == l.owner && lost.Inode == l.Inode }
		wanted := k.state.held.with(l)
		if slices.ContainsFunc(k.state.lost, isLost) || len(wanted) > volumepb.MaxLocks {
			return noLock
		}
		status := fuse.EAGAIN
		if _, found := k.state.held.conflict(l); !found {
			status = k.sendLocks(wanted)
		}
		if status == fuse.EAGAIN && l.Flock {
			k.unlock(l) // as in Linux, or two that wait to make theirs exclusive would wait for ever
		}
		if status != stale {
			return status
		}
	}
	return noLock
}

func (k *locker) unlock(l ownedLock) {
	k.state.lost = k.state.lost.without(l)
	if k.state.held.covers(l) {
		k.keepOnly(k.state.held.without(l))
	}
}

// keepOnly cannot fail. If the home does not hear of it, the next renewal tells it.
func (k *locker) keepOnly(rest lockSet) {
	k.state.held = rest
	k.state.unsent = true
	k.sendLocks(rest)
	for _, w := range k.waiters {
		w.due = time.Now()
	}
}

// releaseLocks is for a file that has been closed for the last time.
func (k *locker) releaseLocks(handle uint64) {
	isThrough := func(l ownedLock) bool { return l.handle == handle }
	k.waiters = slices.DeleteFunc(k.waiters, func(w *waiter) bool { return isThrough(w.lock) })
	k.state.lost = slices.DeleteFunc(slices.Clone(k.state.lost), isThrough)
	if slices.ContainsFunc(k.state.held, isThrough) {
		k.keepOnly(slices.DeleteFunc(slices.Clone(k.state.held), isThrough))
	}
}

// findConflict describes a lock that stands in the way of the one asked about, if any does.
func (k *locker) findConflict(in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	l := lockOf(in)
	reply, status := k.home.do(&request{Kind: &volumepb.Request_TestLock{TestLock: l.Lock}})
	if !status.Ok() {
		return noLock
	}
	other, found := k.state.held.conflict(l)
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

func (k *locker) setLock(in *fuse.LkIn, mayWait bool) fuse.Status {
	l := lockOf(in)
	if in.Lk.Typ == syscall.F_UNLCK {
		k.unlock(l)
		return fuse.OK
	}
	switch status := k.tryLock(l); {
	case status.Ok():
		k.kernel.answerLocked(in.Unique, l.Inode)
	case status == fuse.EAGAIN && mayWait && len(k.waiters) == volumepb.MaxLocks:
		return noLock
	case status == fuse.EAGAIN && mayWait:
		k.waiters = append(k.waiters, &waiter{in.Unique, l, minLockPause, time.Now().Add(minLockPause)})
	default:
		return status
	}
	return answeredLater
}

// interrupt ends a wait for a lock. Every other request has been answered before the next is read.
func (k *locker) interrupt(unique uint64) {
	i := slices.IndexFunc(k.waiters, func(w *waiter) bool { return w.unique == unique })
	if i >= 0 {
		k.waiters = slices.Delete(k.waiters, i, i+1)
		k.kernel.answer(unique, fuse.EINTR)
	}
}

// nextDue returns when runDue has something to do, or zero.
func (k *locker) nextDue() (due time.Time) {
	if k.state.stamp != 0 {
		due = k.state.renewAt
	}
	for _, w := range k.waiters {
		if due.IsZero() || w.due.Before(due) {
			due = w.due
		}
	}
	return due
}

// runDue renews the locks, or tries again for the waiter that has been due for longest. It does
// only one thing, so that an interrupt is soon read.
func (k *locker) runDue() {
	due := k.nextDue()
	i := slices.IndexFunc(k.waiters, func(w *waiter) bool { return w.due.Equal(due) })
	switch {
	case due.IsZero() || time.Now().Before(due):
	case i >= 0:
		k.retry(i)
	case k.state.unsent:
		k.sendLocks(k.state.held)
	default:
		k.home.send(&request{Kind: &volumepb.Request_TestLock{TestLock: &volumepb.Lock{}}})
	}
}

func (k *locker) retry(i int) {
	w := k.waiters[i]
	status := k.tryLock(w.lock)
	if status == fuse.EAGAIN {
		w.pause = min(2*w.pause, maxLockPause)
		w.due = time.Now().Add(w.pause)
		return
	}
	k.waiters = slices.Delete(k.waiters, i, i+1)
	if status.Ok() {
		k.kernel.answerLocked(w.unique, w.lock.Inode)
	} else {
		k.kernel.answer(w.unique, status)
	}
}

// unlockFile ends a process's fcntl locks on a file.
func (k *locker) unlockFile(inode, owner uint64) {
	k.unlock(ownedLock{Lock: &volumepb.Lock{Inode: inode, Last: math.MaxInt64}, owner: owner})
}
