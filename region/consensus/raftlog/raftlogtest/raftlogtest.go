// Package raftlogtest runs a state machine on a real log, with one voter.
package raftlogtest

import (
	"context"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/transport/portmux"
)

// Run opens the log in dir, calls work once fsm has all of it, and closes it. It returns
// an error if the log cannot be read. snapshotEntries is as in raftlog.Config.
func Run(t *testing.T, dir string, fsm raft.FSM, snapshotEntries uint64, work func(*raftlog.Log)) error {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer port.Close()
	creds := identitytest.NewIssuer(t)(identity.Scheduler, "sjc", "s1")
	ctx, end := context.WithCancelCause(t.Context())
	defer end(nil)
	log, err := raftlog.Open(raftlog.Config{
		Dir: dir, Name: creds.Name, Voters: []*directorypb.Member{{Name: creds.Name, Address: port.Addr().String()}},
		Mux:             portmux.New(port),
		Protocol:        "test",
		TLS:             creds.TLS(creds.ID),
		OpenTLS:         creds.OpenTLS(),
		Timeout:         50 * time.Millisecond,
		SnapshotEntries: snapshotEntries, OnHalt: end, Logger: slog.New(slog.DiscardHandler),
	}, fsm)
	if err != nil {
		return err
	}
	defer log.Close()
	led := make(chan struct{})
	go log.Lead(ctx, func(context.Context, uint64) { close(led) }) // a lone voter has one term
	select {
	case <-led:
		work(log)
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Write commits entries, each of which has to succeed, to a new log in dir. With snapshot,
// it waits for one that has them all.
func Write(t *testing.T, dir string, fsm raft.FSM, snapshot bool, entries []proto.Message) {
	var snapshotEntries uint64
	if snapshot {
		snapshotEntries = uint64(len(entries)) + 3 // the voters, the start of the term, and Lead's barrier
	}
	err := Run(t, dir, fsm, snapshotEntries, func(log *raftlog.Log) {
		for _, entry := range entries {
			if _, err := log.Apply(entry); err != nil {
				t.Fatalf("%v: %v", entry, err)
			}
		}
		isWhole := func(e os.DirEntry) bool { return !strings.HasSuffix(e.Name(), ".tmp") }
		for giveUp := time.Now().Add(time.Minute); snapshot; time.Sleep(50 * time.Millisecond) {
			if taken, _ := os.ReadDir(filepath.Join(dir, "snapshots")); slices.ContainsFunc(taken, isWhole) {
				return
			}
			if time.Now().After(giveUp) {
				t.Fatal("no snapshot was taken")
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}
