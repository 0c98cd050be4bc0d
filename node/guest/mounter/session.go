package mounter

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	stale = fuse.Status(syscall.ESTALE)
	// maxCorrections bounds how often one request is sent again.
	maxCorrections = 3
)

// A session sends a mount's requests to the volume's home. It keeps what the home has said of
// lost writes and lost locks, and refuses the requests that those have made unsafe.
type session struct {
	cache *cache
	locks lockState
	// historyID is the volume's, as of the last reply.
	historyID uint64
	// writers has the handles of the files that are open for writing. Those that were open when
	// the volume lost writes are false, and can no longer be used: their offsets mean nothing.
	writers map[uint64]bool
}

// send reports whether the home has refused a request, in order to tell of lost writes or locks.
func (s *session) send(req *request) (reply *volumepb.Reply, status fuse.Status, corrected bool) {
	req.HistoryId = s.historyID
	req.Stamp = s.locks.stamp
	req.Sequence = 0
	reply, status = s.cache.do(req)
	if req.Sequence != 0 { // it was not answered from the cache
		s.locks.renewAt = time.Now().Add(renewLocksEvery)
	}
	if reply.HistoryId == 0 { // the volume has not seen it
		return reply, status, false
	}
	isRewound := s.historyID != 0 && s.historyID != reply.HistoryId
	if isRewound {
		for handle := range s.writers {
			s.writers[handle] = false
		}
	}
	s.historyID = reply.HistoryId
	s.locks.stamp = reply.Stamp
	corrected = isRewound || reply.LocksLost
	if corrected {
		s.locks.lose()
	}
	return reply, status, corrected
}

// doThrough carries out a request about an open file. It never returns a nil reply.
func (s *session) doThrough(handle uint64, req *request) (*volumepb.Reply, fuse.Status) {
	for range maxCorrections {
		if usable, isWriter := s.writers[handle]; isWriter && !usable {
			break
		}
		if s.locks.forbid(req) {
			break
		}
		if reply, status, corrected := s.send(req); !corrected {
			return reply, status
		}
	}
	return &volumepb.Reply{}, fuse.EIO
}

func (s *session) do(req *request) (*volumepb.Reply, fuse.Status) { return s.doThrough(0, req) }
