package raftlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored"
)

// This file works on the directory of a voter that is stopped.

// ErrNoLog means that a voter has never had any of its group's log.
var ErrNoLog = errors.New("it has no log")

// Lock keeps a voter from starting on dir until the lock is closed, and fails if one runs there.
func Lock(dir string) (io.Closer, error) {
	f, err := os.Open(filepath.Join(dir, "log.db"))
	if errors.Is(err, fs.ErrNotExist) {
		return io.NopCloser(nil), nil
	}
	if err != nil {
		return nil, err
	}
	// Exclusively first, to keep out another like us. Replay's bolt then shares it.
	if err := errors.Join(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB)); err != nil {
		f.Close()
		return nil, fmt.Errorf("another process is using %s; stop the scheduler first", dir)
	}
	return f, nil
}

// Replay fills fsm with all that dir has, committed or not, and returns the group as it was
// last known there. It changes nothing on the disk.
func Replay(dir string, fsm raft.FSM) (peers []Peer, err error) {
	path := filepath.Join(dir, "log.db")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoLog
	}
	defer func() { // a state machine panics at an entry that it cannot read, and bolt at a damaged page
		if problem := recover(); problem != nil {
			err = fmt.Errorf("%v", problem)
		}
	}()
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Second, ReadOnly: true}})
	if err != nil {
		return nil, err
	}
	defer store.Close()
	conf := raft.DefaultConfig()
	conf.LocalID, conf.Logger, conf.NoSnapshotRestoreOnStart = "stopped", hclog.NewNullLogger(), true
	files, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, conf.Logger)
	if err != nil {
		return nil, err
	}
	entries, snapshots := keptEntries{store}, keptSnapshots{files}
	_, transport := raft.NewInmemTransport("")
	group, err := raft.GetConfiguration(conf, fsm, entries, raft.NewInmemStore(), snapshots, transport)
	if err != nil {
		return nil, err
	}
	if len(group.Servers) == 0 {
		return nil, ErrNoLog
	}
	for _, server := range group.Servers {
		peers = append(peers, Peer{string(server.ID), string(server.Address), server.Suffrage == raft.Voter})
	}
	return peers, raft.RecoverCluster(conf, fsm, entries, raft.NewInmemStore(), snapshots, transport, group)
}

// These two let RecoverCluster read, and drop what it writes.
type (
	keptEntries   struct{ raft.LogStore }
	keptSnapshots struct{ raft.SnapshotStore }
)

func (keptEntries) DeleteRange(uint64, uint64) error { return nil }

func (keptSnapshots) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return &raft.DiscardSnapshotSink{}, nil
}

// Beginning returns the number of an era that begins now, which is also the index that its
// log starts at. That is above any that the group has had, known or not, since it has had
// less than one entry a microsecond.
func Beginning(now time.Time) uint64 { return uint64(now.UnixMicro()) }

// Rebuild replaces dir, at once or not at all, with the log of a group that has one voter and
// fsm's state. It returns where the old one is kept, if there was one.
func Rebuild(dir string, voter *directorypb.Member, beginning uint64, fsm raft.FSM) (kept string, err error) {
	if old, _ := readEra(dir); old.Number >= beginning { // one that cannot be read is why we are here
		return "", errors.New("this host's clock is behind that of the last restore or recovery; set it")
	}
	// The new log is made under the name that the old one is to have.
	kept = keptName(dir)
	if err := os.Mkdir(kept, 0o700); err != nil {
		return "", err
	}
	if err = seed(kept, voter, beginning, fsm); err == nil {
		err = giveToOwner(kept)
	}
	if _, missing := os.Lstat(dir); err == nil && missing != nil {
		if err = os.Rename(kept, dir); err == nil {
			return "", stored.Sync(filepath.Dir(dir))
		}
	} else if err == nil {
		if err = unix.Renameat2(unix.AT_FDCWD, kept, unix.AT_FDCWD, dir, unix.RENAME_EXCHANGE); err == nil {
			return kept, stored.Sync(filepath.Dir(dir))
		}
	}
	return "", errors.Join(fmt.Errorf("replacing %s: %w", dir, err), os.RemoveAll(kept))
}

func seed(dir string, voter *directorypb.Member, beginning uint64, fsm raft.FSM) error {
	files, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	snapshot, err := fsm.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Release()
	_, transport := raft.NewInmemTransport("")
	group := raft.Configuration{Servers: []raft.Server{{ID: raft.ServerID(voter.Name), Address: raft.ServerAddress(voter.Address)}}}
	sink, err := files.Create(raft.SnapshotVersionMax, beginning, 1, group, beginning, transport)
	if err != nil {
		return err
	}
	if err := snapshot.Persist(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	if err := sink.Close(); err != nil {
		return err
	}
	return writeEra(dir, beginning, false)
}

// giveToOwner is for when root has made dir among the files of a scheduler that is not root's.
func giveToOwner(dir string) error {
	parent, err := os.Stat(filepath.Dir(dir))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := parent.Sys().(*syscall.Stat_t)
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, int(owner.Uid), int(owner.Gid)))
	})
}
