package raftlog_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/consensus/raftlog/raftlogtest"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/transport/portmux"
)

// A counter is the state machine of a release that reads formats up to newest.
type counter struct {
	newest  uint32
	applied atomic.Uint64
}

func (c *counter) Apply(entry *raft.Log) any {
	if err := stored.DecodeWhole(entry.Data, &directorypb.Change{}, c.newest); err != nil {
		return raftlog.Unreadable{Err: err}
	}
	return c.applied.Add(1)
}

func (c *counter) Snapshot() (raft.FSMSnapshot, error) {
	data, err := proto.Marshal(&directorypb.Directory{Format: c.newest, Version: c.applied.Load()})
	return count(data), err
}

func (c *counter) Restore(r io.ReadCloser) error {
	data, _ := io.ReadAll(r)
	d := &directorypb.Directory{}
	err := stored.Decode(data, d, c.newest)
	if err == nil {
		c.applied.Store(d.Version)
	}
	return err
}

type count []byte

func (c count) Persist(sink raft.SnapshotSink) error { _, err := sink.Write(c); return err }
func (count) Release()                               {}

func TestAnOlderReleaseHaltsAndLeavesTheLogWhole(t *testing.T) {
	for snapshot, want := range map[bool]struct {
		what    string
		applied uint64
	}{false: {"entry 5 of the log", 1}, true: {"the latest snapshot", 0}} {
		dir := t.TempDir()
		raftlogtest.Write(t, dir, &counter{newest: 2}, snapshot, []proto.Message{
			&directorypb.Change{Format: 1}, &directorypb.Change{Format: 2}, &directorypb.Change{Format: 1},
		})
		older, later := &counter{newest: 1}, &counter{newest: 2}
		err := raftlogtest.Run(t, dir, older, 1, func(*raftlog.Log) { t.Error("it has led") })
		if !errors.Is(err, stored.ErrLater) || !strings.HasPrefix(err.Error(), want.what+" in "+dir) ||
			older.applied.Load() != want.applied {
			t.Errorf("after %d entries: %v", older.applied.Load(), err)
		}
		storedtest.Check(t, raftlogtest.Run(t, dir, later, 0, func(*raftlog.Log) {}))
		storedtest.Equal(t, later.applied.Load(), 3)
	}
}

func TestALeaderRecordsNothingThatItDoesNotKnow(t *testing.T) {
	tenant := &directorypb.Tenant{Id: "from a later gateway"}
	tenant.ProtoReflect().SetUnknown(storedtest.UnknownField(nil))
	storedtest.Check(t, raftlogtest.Run(t, t.TempDir(), &counter{newest: 1}, 0, func(log *raftlog.Log) {
		_, err := log.Apply(&directorypb.Change{Format: 1, Kind: &directorypb.Change_PutTenant{PutTenant: tenant}})
		storedtest.Equal(t, errors.Is(err, stored.ErrLater), true)
		applied, err := log.Apply(&directorypb.Change{Format: 1})
		storedtest.Equal(t, []any{applied, err}, "[1 <nil>]")
	}))
}

// A leader that is well keeps its place, so only a hand-over can give it to another.
func TestHandOver(t *testing.T) {
	issue := identitytest.NewIssuer(t)
	var voters []*directorypb.Member
	var ports []net.Listener
	for i := range 3 {
		port, err := net.Listen("tcp", "127.0.0.1:0")
		storedtest.Check(t, err)
		voters = append(voters, &directorypb.Member{Name: fmt.Sprint("s", i), Address: port.Addr().String()})
		ports = append(ports, port)
	}
	var logs []*raftlog.Log
	for i, voter := range voters {
		mux, creds := portmux.New(ports[i]), issue(identity.Scheduler, "sjc", voter.Name)
		log, err := raftlog.Open(raftlog.Config{
			Dir: t.TempDir(), Name: voter.Name, Voters: voters, Mux: mux, Protocol: "test", Timeout: time.Second,
			TLS:     creds.TLS(identity.ID{Role: identity.Scheduler}),
			OpenTLS: creds.OpenTLS(),
			Logger:  slog.New(slog.DiscardHandler),
		}, &counter{newest: 1})
		storedtest.Check(t, err)
		defer log.Close()
		go mux.Serve(t.Context())
		logs = append(logs, log)
	}
	leader := func() (i int) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for i = -1; i < 0; time.Sleep(10 * time.Millisecond) {
			storedtest.Check(t, ctx.Err())
			i = slices.IndexFunc(logs, func(l *raftlog.Log) bool { return l.Prove() == nil })
		}
		return i
	}
	for tries, old := 0, leader(); leader() == old; tries++ { // on a busy machine one may time out
		logs[old].HandOver()
		if tries == 5 {
			t.Fatal("the leader has stayed")
		}
	}
}
