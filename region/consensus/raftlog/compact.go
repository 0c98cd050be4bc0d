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

// spaceSnapshots takes snapshots less often as the state grows, so that their cost for each entry
// stays the same. It returns once the log is closed.
func (l *Log) spaceSnapshots(size func() int) {
	conf := l.raft.ReloadableConfig()
	least := conf.SnapshotThreshold
	for {
		conf.SnapshotThreshold = max(least, uint64(size()))
		_ = l.raft.ReloadConfig(conf) // any threshold is valid
		select {
		case <-l.closed:
			return
		case <-time.After(snapshotCheck / 2):
		}
	}
}

// A stepwiseStore deletes the start of the log in small steps, so that new entries can be stored in between.
type stepwiseStore struct{ raft.LogStore }

func (s stepwiseStore) DeleteRange(from, to uint64) error {
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return err
	}
	// Only a prefix is deleted in steps. Anywhere else, a crash between two steps would leave a gap.
	isPrefix := from <= first && to < last
	for ; isPrefix && first+maxDeleted <= to; first += maxDeleted {
		if err := s.LogStore.DeleteRange(first, first+maxDeleted-1); err != nil {
			return err
		}
		time.Sleep(time.Millisecond) // or it would get the store's lock again at once
	}
	return s.LogStore.DeleteRange(from, to)
}
