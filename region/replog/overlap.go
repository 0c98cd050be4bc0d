package replog

import (
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// Raft has a leader write entries before it sends them, so a commit waits for two disks in
// turn. An overlapStore lets it send them while it writes. Raft then counts the leader's
// copy too early. That commits nothing without a follower's answer, and answers are held
// back until the write has ended. So what is committed is still on a majority of disks.
//
// It needs a cache in front of it, from which Raft reads the entries that it sends.
type overlapStore struct {
	diskStore
	// needsFollower reports whether this voter leads, and is no majority by itself.
	needsFollower func() bool
	// halt is told of a write that has failed after Raft was told otherwise.
	halt func(error)
	last atomic.Pointer[write]
}

type diskStore interface {
	raft.LogStore
	raft.StableStore
}

type write struct {
	done chan struct{}
	err  error
}

// await returns once the disk has all that Raft thinks it has. After one error it always fails.
func (s *overlapStore) await() error {
	w := s.last.Load()
	if w == nil {
		return nil
	}
	<-w.done
	return w.err
}

func (s *overlapStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs is called by one goroutine.
func (s *overlapStore) StoreLogs(entries []*raft.Log) error {
	// A change of the voters may make this one a majority.
	changesVoters := slices.ContainsFunc(entries, func(e *raft.Log) bool { return e.Type == raft.LogConfiguration })
	if err := s.await(); err != nil {
		return err
	} else if changesVoters || !s.needsFollower() {
		return s.diskStore.StoreLogs(entries)
	}
	w := &write{done: make(chan struct{})}
	s.last.Store(w)
	go func() {
		defer close(w.done)
		if w.err = s.diskStore.StoreLogs(entries); w.err != nil {
			s.halt(w.err)
		}
	}()
	return nil
}

func (s *overlapStore) LastIndex() (uint64, error) {
	if err := s.await(); err != nil {
		return 0, err
	}
	return s.diskStore.LastIndex()
}

func (s *overlapStore) GetLog(index uint64, entry *raft.Log) error {
	_ = s.await() // what a failed write had is not found
	return s.diskStore.GetLog(index, entry)
}

func (s *overlapStore) DeleteRange(from, to uint64) error {
	if err := s.await(); err != nil {
		return err
	}
	return s.diskStore.DeleteRange(from, to)
}

// SetUint64 begins each term. So this voter never tells a later leader that it has an entry too early.
func (s *overlapStore) SetUint64(key []byte, value uint64) error {
	if err := s.await(); err != nil {
		return err
	}
	return s.diskStore.SetUint64(key, value)
}

// heldAnswers are the streams of a voter with an overlapStore.
type heldAnswers struct {
	raft.StreamLayer
	store *overlapStore
}

func (h heldAnswers) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	conn, err := h.StreamLayer.Dial(address, timeout)
	if err != nil {
		return nil, err
	}
	return heldConn{conn, h.store}, nil
}

type heldConn struct {
	net.Conn
	store *overlapStore
}

func (c heldConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err := c.store.await(); err != nil {
		return 0, err
	}
	return n, err
}

func needsFollower(r *raft.Raft) bool {
	return r != nil && r.State() == raft.Leader && countVoters(r) > 1
}

func countVoters(r *raft.Raft) (voters int) {
	for _, server := range r.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	return voters
}
