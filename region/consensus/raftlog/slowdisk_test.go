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

// startVoters starts a group of three on loopback. newStorage is called for each in turn.
func startVoters(t testing.TB, timeout time.Duration, newStorage func(Config) *Storage) (voters []*Log) {
	var members []*directorypb.Member
	var muxes []*portmux.Mux
	for i := range 3 {
		port, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		members = append(members, &directorypb.Member{Name: fmt.Sprint("s", i), Address: port.Addr().String()})
		muxes = append(muxes, portmux.New(port))
	}
	issue := identitytest.NewIssuer(t)
	for i, member := range members {
		creds := issue(identity.Scheduler, "sjc", member.Name)
		cfg := Config{
			Dir: t.TempDir(), Name: member.Name, Voters: members, Mux: muxes[i], Protocol: "test", Timeout: timeout,
			TLS: creds.TLS(identity.ID{Role: identity.Scheduler}), OpenTLS: creds.OpenTLS(),
			SnapshotEntries: 1 << 30, Logger: slog.New(slog.DiscardHandler),
		}
		cfg.Storage = newStorage(cfg)
		log, err := Open(cfg, &raft.MockFSM{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := log.Close(); err != nil {
				t.Error(err)
			}
		})
		go muxes[i].Serve(t.Context())
		voters = append(voters, log)
	}
	return voters
}

// awaitLeader returns the leader's index.
func awaitLeader(t testing.TB, voters []*Log) int {
	for giveUp := time.Now().Add(time.Minute); time.Now().Before(giveUp); time.Sleep(10 * time.Millisecond) {
		for i, voter := range voters {
			if voter.Prove() == nil {
				return i
			}
		}
	}
	t.Fatal("no leader was elected")
	return -1
}

func TestOneSlowSyncDeposesNoLeader(t *testing.T) {
	// A region's timeout is shorter, but a busy test machine could miss that by itself.
	const timeout = time.Second
	for name, everywhere := range map[string]bool{"on the leader": false, "on every voter": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var disks []*slowDisk
			voters := startVoters(t, timeout, func(Config) *Storage {
				entries := raft.NewInmemStore()
				disk := &slowDisk{LogStore: entries}
				disks = append(disks, disk)
				return &Storage{Entries: disk, Votes: entries, Snapshots: raft.NewInmemSnapshotStore()}
			})
			leading := awaitLeader(t, voters)
			leader := voters[leading]
			term := leader.raft.CurrentTerm()
			for i, disk := range disks {
				if everywhere || i == leading {
					disk.nextDelay.Store(int64(3 * timeout))
				}
			}

			_, err := leader.Apply(&directorypb.Change{})
			storedtest.Check(t, err)
			storedtest.Equal(t, disks[leading].nextDelay.Load(), 0)
			storedtest.Check(t, leader.Prove())
			storedtest.Equal(t, leader.raft.CurrentTerm(), term)
		})
	}
}
