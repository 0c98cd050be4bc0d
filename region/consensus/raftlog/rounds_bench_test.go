package raftlog

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

// A countingDisk counts writes. Each is one transaction of bolt's, with its syncs.
type countingDisk struct {
	raft.LogStore
	writes *atomic.Int64
}

func (d countingDisk) StoreLogs(entries []*raft.Log) error {
	d.writes.Add(1)
	return d.LogStore.StoreLogs(entries)
}

// BenchmarkCommit compares rounds with Raft's own batching, on three voters with real disks.
func BenchmarkCommit(b *testing.B) {
	var writes atomic.Int64
	voters := startVoters(b, 2*time.Second, func(cfg Config) *Storage {
		storage, err := openStorage(cfg, hclog.NewNullLogger())
		if err != nil {
			b.Fatal(err)
		}
		storage.Entries = countingDisk{storage.Entries, &writes}
		return storage // it has files, so the voter closes it
	})
	leader := voters[awaitLeader(b, voters)]
	entry := make([]byte, 300)
	commits := map[string]func() error{
		"raft": func() error { return leader.raft.Apply(entry, enqueueTimeout).Error() },
		"rounds": func() error {
			_, err := leader.rounds.commit(leader.raft, entry)
			return err
		},
	}
	for _, callers := range []int{1, 8, 64} {
		for _, kind := range []string{"raft", "rounds"} {
			b.Run(fmt.Sprint("callers=", callers, "/", kind), func(b *testing.B) {
				writes.Store(0)
				waited := commitConcurrently(b, callers, commits[kind])
				b.ReportMetric(float64(writes.Load())/float64(len(voters)*b.N), "writes/commit")
				b.ReportMetric(waited.Seconds()*1000/float64(b.N), "ms/commit")
			})
		}
	}
}

// commitConcurrently makes b.N commits, and returns the sum of their latencies.
func commitConcurrently(b *testing.B, callers int, commit func() error) time.Duration {
	var started, waited atomic.Int64
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for started.Add(1) <= int64(b.N) {
				began := time.Now()
				if err := commit(); err != nil {
					b.Error(err)
				}
				waited.Add(int64(time.Since(began)))
			}
		})
	}
	wg.Wait()
	return time.Duration(waited.Load())
}
