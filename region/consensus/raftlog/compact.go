package raftlog

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// snapshotCheck is how often the log's growth is compared with the threshold.
	snapshotCheck = 2 * time.Second
	// maxDeleted entries take a few milliseconds, during which none can be stored.
	maxDeleted = 2048
)

// spaceSnapshots keeps what they add to an entry's cost the same, whatever the state's
// size. It returns once the log is closed.
func (l *Log) spaceSnapshots(size func() int) {
	conf := l.raft.ReloadableConfig()
	for least := conf.SnapshotThreshold; ; {
		conf.SnapshotThreshold = max(least, uint64(size()))
		_ = l.raft.ReloadConfig(conf) // any threshold is valid
		select {
		case <-l.closed:
			return
		case <-time.After(snapshotCheck / 2):
		}
	}
}

// A gentleStore drops the start of the log in steps.
type gentleStore struct{ raft.LogStore }

func (s gentleStore) DeleteRange(from, to uint64) error {
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return err
	}
	// Anywhere else, a process that ended between two steps would leave a gap.
	for ; from <= first && to < last && first+maxDeleted <= to; first += maxDeleted {
		if err := s.LogStore.DeleteRange(first, first+maxDeleted-1); err != nil {
			return err
		}
		time.Sleep(time.Millisecond) // or it would get the store's lock again at once
	}
	return s.LogStore.DeleteRange(from, to)
}
