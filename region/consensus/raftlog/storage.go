package raftlog

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// Storage is what a voter keeps across a restart.
type Storage struct {
	Entries   raft.LogStore
	Votes     raft.StableStore
	Snapshots raft.SnapshotStore

	files io.Closer // nil unless the voter has opened the stores itself
}

// openStorage returns the storage that cfg gives, or else opens the one in its directory.
func openStorage(cfg Config, logger hclog.Logger) (*Storage, error) {
	if cfg.Storage != nil {
		return cfg.Storage, nil
	}
	db, err := raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(cfg.Dir, "log.db"),
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, fmt.Errorf("opening the log in %s (is another process using it?): %w", cfg.Dir, err)
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(cfg.Dir, 2, logger)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Storage{Entries: stepwiseStore{db}, Votes: db, Snapshots: snapshots, files: db}, nil
}

func (s *Storage) close() error {
	if s.files == nil {
		return nil
	}
	return s.files.Close()
}
