package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// A node gets no sandboxes until it has shown that it can use its region's store.
// Those that it has, it serves all the same.

const (
	joinTimeout = 15 * time.Second
	// recallTimeout is short, since adopted sandboxes are waiting.
	recallTimeout = 2 * time.Second
)

// A membership says which store the node has joined. It is safe for concurrent use.
type membership struct {
	path      string
	archive   *archive.Archive
	watermark *watermark
	logger    *slog.Logger

	mu      sync.Mutex
	storeID string // empty until it has joined one
	problem string // why it could not
}

func (m *membership) join(ctx context.Context, req *nodepb.Join) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	id, err := m.joinOrFound(ctx, req)
	if err == nil && !m.hasJoined(id) {
		err = m.watermark.forget()
	}
	if err == nil {
		err = stored.Write(m.path, &nodepb.Membership{Format: nodepb.Format, StoreId: id})
	}
	m.set(id, err)
	return err
}

// joinOrFound returns the ID of the store. It founds one if that is missing, and the leader allows it.
func (m *membership) joinOrFound(ctx context.Context, req *nodepb.Join) (id string, err error) {
	err = store.ErrMissing
	if req.StoreId != "" {
		err = archive.BoundedErr(ctx, func() error { return m.archive.Store.Join(ctx, req.StoreId) })
	}
	if req.NewId == "" || !errors.Is(err, store.ErrMissing) {
		return req.StoreId, err
	}
	return req.NewId, archive.BoundedErr(ctx, func() error { return m.archive.Store.Found(ctx, req.NewId) })
}

// hasJoined reports whether a store is the last that this node has joined.
func (m *membership) hasJoined(storeID string) bool {
	last := &nodepb.Membership{}
	err := stored.Read(m.path, last, nodepb.Format)
	return err == nil && last.StoreId == storeID
}

// recall lets a node that has joined before start during an outage of
// the store, though not with another store.
func (m *membership) recall(ctx context.Context) error {
	last := &nodepb.Membership{}
	err := stored.Read(m.path, last, nodepb.Format)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	m.archive.Store.Expect(last.StoreId)
	ctx, cancel := context.WithTimeout(ctx, recallTimeout)
	defer cancel()
	err = m.archive.Check(ctx)
	if err != nil && !errors.Is(err, store.ErrForeign) {
		m.logger.Warn("pauses and snapshots will fail until the store is back", "error", err)
		err = nil
	}
	m.set(last.StoreId, err)
	return nil
}

func (m *membership) set(storeID string, refusal error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if refusal == nil {
		m.storeID = storeID
		m.problem = ""
		return
	}
	if m.problem == "" {
		m.logger.Error("this node is refused, and gets no sandboxes until it can use its region's store",
			"error", refusal)
	}
	m.storeID = ""
	m.problem = strings.ToValidUTF8(fmt.Sprintf("%.600s", refusal), "")
}

func (m *membership) status() (storeID, problem string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.storeID, m.problem
}
