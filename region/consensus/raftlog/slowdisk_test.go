package raftlog

import (
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/transport/portmux"
)

// A slowDisk takes as long over its next write as it has been told to.
type slowDisk struct {
	raft.LogStore
	nextDelay atomic.Int64
}

func (d *slowDisk) StoreLogs(entries []*raft.Log) error {
	time.Sleep(time.Duration(d.nextDelay.Swap(0)))
	return d.LogStore.StoreLogs(entries)
}

type slowVoter struct {
	*Log
	disk *slowDisk
}

func startSlowVoters(t *testing.T, timeout time.Duration) []slowVoter {
	var members []*directorypb.Member
	var muxes []*portmux.Mux
	for i := range 3 {
		port, err := net.Listen("tcp", "127.0.0.1:0")
		storedtest.Check(t, err)
		members = append(members, &directorypb.Member{Name: fmt.Sprint("s", i), Address: port.Addr().String()})
		muxes = append(muxes, portmux.New(port))
	}
	issue := identitytest.NewIssuer(t)
	var voters []slowVoter
	for i, member := range members {
		creds := issue(identity.Scheduler, "sjc", member.Name)
		cfg := Config{
			Dir: t.TempDir(), Name: member.Name, Voters: members, Mux: muxes[i], Protocol: "test", Timeout: timeout,
			TLS: creds.TLS(identity.ID{Role: identity.Scheduler}), OpenTLS: creds.OpenTLS(),
			Logger: slog.New(slog.DiscardHandler),
		}
		entries := raft.NewInmemStore()
		disk := &slowDisk{LogStore: entries}
		cfg.Storage = &Storage{Entries: disk, Votes: entries, Snapshots: raft.NewInmemSnapshotStore()}
		log, err := Open(cfg, &raft.MockFSM{})
		storedtest.Check(t, err)
		t.Cleanup(func() { storedtest.Check(t, log.Close()) })
		go muxes[i].Serve(t.Context())
		voters = append(voters, slowVoter{log, disk})
	}
	return voters
}

func awaitLeader(t *testing.T, voters []slowVoter) slowVoter {
	for giveUp := time.Now().Add(time.Minute); time.Now().Before(giveUp); time.Sleep(10 * time.Millisecond) {
		for _, voter := range voters {
			if voter.Prove() == nil {
				return voter
			}
		}
	}
	t.Fatal("no leader was elected")
	return slowVoter{}
}

func TestOneSlowSyncDeposesNoLeader(t *testing.T) {
	// A region's timeout is shorter, but a busy test machine could miss that by itself.
	const timeout = time.Second
	for name, everywhere := range map[string]bool{"on the leader": false, "on every voter": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			voters := startSlowVoters(t, timeout)
			leader := awaitLeader(t, voters)
			term := leader.raft.CurrentTerm()
			for _, voter := range voters {
				if everywhere || voter == leader {
					voter.disk.nextDelay.Store(int64(3 * timeout))
				}
			}

			_, err := leader.Apply(&directorypb.Change{})
			storedtest.Check(t, err)
			storedtest.Equal(t, leader.disk.nextDelay.Load(), 0)
			storedtest.Check(t, leader.Prove())
			storedtest.Equal(t, leader.raft.CurrentTerm(), term)
		})
	}
}
