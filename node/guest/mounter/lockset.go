package mounter

import (
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/volumepb"
)

// An ownedLock is a lock of one of a mount's processes. It is never modified.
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

// A lockSet is the locks of a mount's processes. It is never modified.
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
		isAlike := l.owner == added.owner && l.Inode == added.Inode &&
			l.Flock == added.Flock && l.Exclusive == added.Exclusive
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
