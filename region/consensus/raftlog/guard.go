package raftlog

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/stored"
)

// Unreadable is what a state machine returns for an entry that it cannot apply as the
// other voters do, most likely since a later release wrote it.
type Unreadable struct{ Err error }

// A guard halts a state machine at the first entry or snapshot that it cannot read. To
// go on would make this voter differ from the others for good. It then takes no
// snapshot either, so the log stays whole for a release that can read it.
type guard struct {
	fsm    raft.FSM
	dir    string
	onHalt func(error)
	halted atomic.Pointer[error]
}

func newGuard(cfg Config, fsm raft.FSM) *guard {
	return &guard{fsm: fsm, dir: cfg.Dir, onHalt: cfg.OnHalt}
}

// err returns why it has halted, or nil.
func (g *guard) err() error {
	if err := g.halted.Load(); err != nil {
		return *err
	}
	return nil
}

func (g *guard) halt(what string, cause error) error {
	err := fmt.Errorf("%s in %s cannot be read: %w", what, g.dir, cause)
	if g.halted.CompareAndSwap(nil, &err) && g.onHalt != nil {
		g.onHalt(err)
	}
	return err
}

// admit encodes an entry, unless this voter could not read it back. That can happen if part of
// the entry has come from a gateway or node of a later release.
func (g *guard) admit(entry proto.Message) ([]byte, error) {
	if err := g.err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	data, err := proto.Marshal(entry)
	if err != nil {
		return nil, err
	}
	if err := stored.CheckEncoded(data, entry); err != nil {
		return nil, fmt.Errorf("the leading scheduler cannot record the change: %w", err)
	}
	return data, nil
}

func (g *guard) Apply(entry *raft.Log) any {
	if err := g.err(); err != nil {
		return err
	}
	result := g.fsm.Apply(entry)
	if unreadable, ok := result.(Unreadable); ok {
		return g.halt(fmt.Sprintf("entry %d of the log", entry.Index), unreadable.Err)
	}
	return result
}

func (g *guard) Snapshot() (raft.FSMSnapshot, error) {
	if err := g.err(); err != nil {
		return nil, err
	}
	return g.fsm.Snapshot()
}

// Restore lets Raft fall back on an earlier snapshot only if this one is damaged.
func (g *guard) Restore(snapshot io.ReadCloser) error {
	if err := g.err(); err != nil {
		return err
	}
	err := g.fsm.Restore(snapshot)
	if errors.Is(err, stored.ErrLater) {
		return g.halt("the latest snapshot", err)
	}
	return err
}
