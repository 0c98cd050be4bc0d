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
	// The exclusive lock fails if anybody has the file. It then becomes a shared one, because bolt
	// takes that too when Replay opens the file.
	err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		err = unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	}
	if err != nil {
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
	readOnly := &bbolt.Options{Timeout: time.Second, ReadOnly: true}
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: readOnly})
	if err != nil {
		return nil, err
	}
	defer store.Close()
	conf := raft.DefaultConfig()
	conf.LocalID = "stopped"
	conf.Logger = hclog.NewNullLogger()
	conf.NoSnapshotRestoreOnStart = true
	files, err := raft.NewFileSnapshotStoreWithLogger(dir, 2, conf.Logger)
	if err != nil {
		return nil, err
	}
	entries, snapshots := readOnlyEntries{store}, readOnlySnapshots{files}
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
	readOnlyEntries   struct{ raft.LogStore }
	readOnlySnapshots struct{ raft.SnapshotStore }
)

func (readOnlyEntries) DeleteRange(uint64, uint64) error { return nil }

func (readOnlySnapshots) Create(
	raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport,
) (raft.SnapshotSink, error) {
	return &raft.DiscardSnapshotSink{}, nil
}

// NewIncarnation returns the number of an incarnation that begins now, which is also the index at
// which its log starts. That is above any index that the group has had, known or not, because a
// group makes fewer than one entry a microsecond.
func NewIncarnation(now time.Time) uint64 { return uint64(now.UnixMicro()) }

// Rebuild replaces dir, at once or not at all, with the log of a group that has one voter and
// fsm's state. It returns where the old one is kept, if there was one.
func Rebuild(dir string, voter *directorypb.Member, number uint64, fsm raft.FSM) (kept string, err error) {
	if old, _ := readIncarnation(dir); old.Number >= number { // an unreadable file may be why it is rebuilt
		return "", errors.New("this host's clock is behind that of the last restore or recovery; set it")
	}
	// The new log is made under the name that the old one is to have.
	kept = keptName(dir)
	if err := os.Mkdir(kept, 0o700); err != nil {
		return "", err
	}
	discard := func(err error) error {
		return errors.Join(fmt.Errorf("replacing %s: %w", dir, err), os.RemoveAll(kept))
	}
	if err := seed(kept, voter, number, fsm); err != nil {
		return "", discard(err)
	}
	if err := giveToOwner(kept); err != nil {
		return "", discard(err)
	}
	if _, err := os.Lstat(dir); err != nil { // there is no old log to keep
		if err := os.Rename(kept, dir); err != nil {
			return "", discard(err)
		}
		return "", stored.Sync(filepath.Dir(dir))
	}
	if err := unix.Renameat2(unix.AT_FDCWD, kept, unix.AT_FDCWD, dir, unix.RENAME_EXCHANGE); err != nil {
		return "", discard(err)
	}
	return kept, stored.Sync(filepath.Dir(dir))
}

func seed(dir string, voter *directorypb.Member, number uint64, fsm raft.FSM) error {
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
	group := raft.Configuration{Servers: []raft.Server{serverOf(voter)}}
	sink, err := files.Create(raft.SnapshotVersionMax, number, 1, group, number, transport)
	if err != nil {
		return err
	}
	if err := snapshot.Persist(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	if err := sink.Close(); err != nil {
		return err
	}
	return writeIncarnation(dir, number, false)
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
