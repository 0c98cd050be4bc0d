package volume

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
	"os"

	"skerry.dev/skerry/proto/volumepb"
)

// maxReceipts is how many sessions are remembered.
const maxReceipts = 4096

// A receipt is the outcome of a session's last change. With it, a request whose reply
// was lost can be repeated, and one that was delayed cannot undo a later one.
type receipt struct {
	Sender, Sequence uint64
	Errno, Inode     uint64
	// Clock orders receipts. The oldest gives way.
	Clock uint64
}

// receipts are also in a file, for the next agent. That is not synced: a guest
// does not wait as long as a host takes to boot.
type receipts struct {
	file  *os.File
	all   []receipt
	slots map[uint64]int // by sender
	clock uint64
}

func openReceipts(path string) (*receipts, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	rs := &receipts{file: file, slots: map[uint64]int{}}
	for len(rs.all) < maxReceipts {
		var r receipt
		err := binary.Read(file, binary.BigEndian, &r)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		}
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		rs.slots[r.Sender] = len(rs.all)
		rs.all = append(rs.all, r)
		rs.clock = max(rs.clock, r.Clock)
	}
	return rs, nil
}

// senderOf tells forks apart, whose memories hold the same session.
func senderOf(req *volumepb.Request) uint64 {
	h := fnv.New64a()
	h.Write(key(req.Session, []byte(req.SandboxId)...))
	return h.Sum64()
}

func (rs *receipts) last(sender uint64) (receipt, bool) {
	if slot, ok := rs.slots[sender]; ok {
		return rs.all[slot], true
	}
	return receipt{}, false
}

func (rs *receipts) keep(r receipt) {
	slot, ok := rs.slots[r.Sender]
	switch {
	case ok:
	case len(rs.all) < maxReceipts:
		slot = len(rs.all)
		rs.all = append(rs.all, r)
	default:
		for i, other := range rs.all {
			if other.Clock < rs.all[slot].Clock {
				slot = i
			}
		}
		delete(rs.slots, rs.all[slot].Sender)
	}
	rs.clock++
	r.Clock = rs.clock
	rs.all[slot] = r
	rs.slots[r.Sender] = slot
	// The change has been made, so a failure here must not fail it.
	_ = binary.Write(io.NewOffsetWriter(rs.file, int64(slot*binary.Size(r))), binary.BigEndian, r)
}
