package replog

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// A slowDisk ends each write with what it is sent, while slow is set.
type slowDisk struct {
	*raft.InmemStore
	slow     atomic.Bool
	outcomes chan error
}

func (d *slowDisk) StoreLogs(entries []*raft.Log) error {
	if d.slow.Load() {
		if err := <-d.outcomes; err != nil {
			return err
		}
	}
	return d.InmemStore.StoreLogs(entries)
}

type plainStreams struct{ net.Listener }

func (plainStreams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	return net.DialTimeout("tcp", string(address), timeout)
}

type testVoter struct {
	*raft.Raft
	disk   *slowDisk
	halted chan error
}

// startVoters returns n, of which the first leads.
func startVoters(t *testing.T, n int) (voters []testVoter) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	for i := range n {
		port, err := net.Listen("tcp", "127.0.0.1:0")
		check(err)
		v, started := testVoter{disk: &slowDisk{InmemStore: raft.NewInmemStore(), outcomes: make(chan error)}, halted: make(chan error, 1)}, new(atomic.Pointer[raft.Raft])
		store := &overlapStore{diskStore: v.disk, needsFollower: func() bool { return needsFollower(started.Load()) }, halt: func(err error) { v.halted <- err }}
		entries, _ := raft.NewLogCache(cachedEntries, store)
		transport := raft.NewNetworkTransport(heldAnswers{plainStreams{port}, store}, 3, time.Minute, io.Discard)
		conf, self := raft.DefaultConfig(), raft.Server{ID: raft.ServerID(port.Addr().String()), Address: transport.LocalAddr()}
		conf.LocalID, conf.LogOutput = self.ID, io.Discard
		// Nobody starts an election by itself, nor sends anything unasked, while the test runs.
		conf.HeartbeatTimeout, conf.ElectionTimeout, conf.LeaderLeaseTimeout, conf.CommitTimeout = time.Hour, time.Hour, time.Hour, time.Hour
		v.Raft, err = raft.NewRaft(conf, &raft.MockFSM{}, entries, store, raft.NewInmemSnapshotStore(), transport)
		check(err)
		started.Store(v.Raft)
		t.Cleanup(func() { check(v.Shutdown().Error()) })
		if voters = append(voters, v); i == 0 {
			check(v.BootstrapCluster(raft.Configuration{Servers: []raft.Server{self}}).Error())
			check(transport.TimeoutNow(self.ID, self.Address, &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: conf.ProtocolVersion}}, &raft.TimeoutNowResponse{}))
			<-v.LeaderCh()
		} else {
			check(voters[0].AddVoter(self.ID, self.Address, 0, 0).Error())
		}
	}
	check(voters[0].Barrier(0).Error())
	time.Sleep(100 * time.Millisecond) // for the answer that the barrier did not need
	return voters
}

func TestNothingCommitsBeforeTheLeadersDiskHasIt(t *testing.T) {
	for name, c := range map[string]struct {
		voters  int
		outcome error
	}{"alone": {1, nil}, "of three": {3, nil}, "a full disk": {3, errors.New("no space")}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			voters := startVoters(t, c.voters)
			leader, index := voters[0], voters[0].LastIndex()+1
			leader.disk.slow.Store(true)
			committed := make(chan error, 1)
			go func() { committed <- leader.Apply([]byte("x"), 0).Error() }()
			hasIt := func(follower testVoter) bool { return follower.LastIndex() >= index }
			for giveUp := time.Now().Add(time.Minute); c.voters > 1 && !slices.ContainsFunc(voters[1:], hasIt); time.Sleep(time.Millisecond) {
				if time.Now().After(giveUp) {
					leader.disk.outcomes <- nil
					t.Fatal("the entry was not sent while it was being written")
				}
			}
			if time.Sleep(200 * time.Millisecond); leader.CommitIndex() >= index {
				t.Error("it was committed meanwhile")
			}
			leader.disk.slow.Store(false)
			if leader.disk.outcomes <- c.outcome; c.outcome == nil {
				if err := <-committed; err != nil {
					t.Error(err)
				}
				return
			}
			err := <-leader.halted
			if time.Sleep(200 * time.Millisecond); !errors.Is(err, c.outcome) || leader.CommitIndex() >= index {
				t.Errorf("it has halted with %v, and committed up to %d", err, leader.CommitIndex())
			}
		})
	}
}
