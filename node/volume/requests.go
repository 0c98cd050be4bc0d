package volume

import (
	"errors"
	"io/fs"
	"syscall"

	"skerry.dev/skerry/proto/volumepb"
)

// listPage keeps a listing within one message.
const listPage = 1024

// Do answers a guest's request, of which nothing is trusted but the sandbox's ID and the mount's path.
func (h *Home) Do(volumeID string, req *volumepb.Request) *volumepb.Reply {
	reply := &volumepb.Reply{}
	if err := h.use(volumeID, func(v *volume) error { return v.do(req, reply) }); err != nil {
		errno := errnoOf(err)
		if errno == syscall.EIO {
			h.logger.Error("serving a volume", "volume", volumeID, "error", err)
		}
		reply.Errno = uint32(errno)
		reply.Attributes, reply.Data, reply.Entries = nil, nil, nil
	}
	return reply
}

// errnoOf hides what went wrong on the host, which would mean something else to a guest.
func errnoOf(err error) syscall.Errno {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return syscall.EIO
	}
	if _, onHost := errors.AsType[*fs.PathError](err); onHost && errno != syscall.ENOSPC {
		return syscall.EIO
	}
	return errno
}

// do takes mu.
func (v *volume) do(req *volumepb.Request, reply *volumepb.Reply) error {
	sender := senderOf(req)
	answer := func(work func() error) func() error {
		return func() error {
			if err := v.checkCurrent(req, reply); err != nil {
				return err
			}
			err := work()
			reply.Leased = v.caches.grant(sender)
			reply.Stamp = v.locks.stamp(req)
			if err != nil {
				return err
			}
			return v.files.complete(reply.Attributes)
		}
	}
	switch kind := req.Kind.(type) {
	case *volumepb.Request_Sync:
		if err := v.locked(answer(func() error { return nil })); err != nil {
			return err
		}
		return v.files.sync(req.Inode)
	case *volumepb.Request_SetLocks:
		return v.writing(answer(func() (err error) {
			reply.Conflict, err = v.locks.set(req, kind.SetLocks.GetLocks())
			return err
		}))
	case *volumepb.Request_Usage:
		if err := v.sweepAll(0); err != nil {
			return err
		}
	case *volumepb.Request_Stat, *volumepb.Request_List, *volumepb.Request_Read,
		*volumepb.Request_Release, *volumepb.Request_TestLock:
	default:
		return v.changing(sender, answer(func() error {
			err := v.applyOnce(sender, req, reply)
			v.locks.advance(req)
			return err
		}))
	}
	return v.locked(answer(func() error { return v.inspect(req, reply) }))
}

// checkCurrent refuses a request of a mount that has yet to learn of lost writes or lost locks.
func (v *volume) checkCurrent(req *volumepb.Request, reply *volumepb.Reply) error {
	reply.HistoryId = max(v.header.get().HistoryId, 1)
	err := v.locks.check(req)
	reply.Stamp = v.locks.stamp(req)
	reply.LocksLost = errors.Is(err, errLocksLost)
	hasLostWrites := req.HistoryId != 0 && req.HistoryId != reply.HistoryId
	if err != nil || hasLostWrites {
		return syscall.ESTALE
	}
	return nil
}

// inspect is for the requests that change nothing which has a name.
func (v *volume) inspect(req *volumepb.Request, reply *volumepb.Reply) (err error) {
	switch kind := req.Kind.(type) {
	case *volumepb.Request_Stat:
		reply.Attributes, err = v.files.stat(req)
	case *volumepb.Request_List:
		var page []child
		page, err = v.files.list(req.Inode, req.Name, listPage)
		for _, c := range page {
			reply.Entries = append(reply.Entries, &volumepb.Entry{Name: c.name, Inode: c.Number, Mode: c.Mode})
		}
	case *volumepb.Request_Read:
		var n *inode
		if n, err = v.files.load(req.Inode); err == nil {
			reply.Data, err = v.files.read(n, kind.Read)
		}
	case *volumepb.Request_Usage:
		reply.UsedBytes = v.files.used()
		reply.LimitBytes = v.files.limit
	case *volumepb.Request_Release:
		err = v.files.release(req.SandboxId, req.Inode)
	case *volumepb.Request_TestLock:
		reply.Conflict, err = v.locks.conflict(req, []*volumepb.Lock{kind.TestLock})
	}
	return err
}

func (fl *files) stat(req *volumepb.Request) (*inode, error) {
	if len(req.Name) == 0 {
		return fl.load(req.Inode)
	}
	return fl.find(req.Inode, req.Name)
}

// applyOnce makes a change, or answers a repeat of it from its receipt.
func (v *volume) applyOnce(sender uint64, req *volumepb.Request, reply *volumepb.Reply) (err error) {
	last, known := v.receipts.last(sender)
	switch {
	case !known || req.Sequence > last.Sequence:
		reply.Attributes, err = v.files.apply(req)
		r := receipt{Sender: sender, Sequence: req.Sequence, Inode: reply.Attributes.GetNumber()}
		if err != nil {
			r.Errno = uint64(errnoOf(err))
		}
		v.receipts.keep(r)
	case req.Sequence < last.Sequence:
		err = syscall.ESTALE
	case last.Errno != 0:
		err = syscall.Errno(last.Errno)
	case last.Inode != 0:
		reply.Attributes, err = v.files.load(last.Inode)
	}
	return err
}

func (fl *files) apply(req *volumepb.Request) (*inode, error) {
	n, err := fl.load(req.Inode)
	if err != nil {
		return nil, err
	}
	switch kind := req.Kind.(type) {
	case *volumepb.Request_Change:
		return n, fl.change(n, kind.Change)
	case *volumepb.Request_Write:
		return nil, fl.write(n, kind.Write)
	case *volumepb.Request_Make:
		return fl.make(req.Inode, req.Name, kind.Make)
	case *volumepb.Request_Link:
		return fl.link(req.Inode, req.Name, kind.Link)
	case *volumepb.Request_Remove:
		return fl.remove(req, kind.Remove.Directory)
	case *volumepb.Request_Rename:
		return fl.rename(req, kind.Rename)
	default:
		return nil, syscall.ENOSYS
	}
}
