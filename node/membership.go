package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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

func (a *agent) join(ctx context.Context, req *nodepb.Join) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	id, err := req.StoreId, store.ErrMissing
	if id != "" {
		_, err = archive.Bounded(ctx, func() (any, error) { return nil, a.archive.Store.Join(ctx, req.StoreId) })
	}
	if req.NewId != "" && errors.Is(err, store.ErrMissing) {
		id = req.NewId
		_, err = archive.Bounded(ctx, func() (any, error) { return nil, a.archive.Store.Found(ctx, req.NewId) })
	}
	if err == nil && !a.hasJoined(id) {
		err = a.watermark.forget()
	}
	if err == nil {
		err = stored.Write(filepath.Join(a.cfg.Dir, membershipFile), &nodepb.Membership{Format: nodepb.Format, StoreId: id})
	}
	a.setMembership(id, err)
	return err
}

// hasJoined reports whether a store is the last that this node has joined.
func (a *agent) hasJoined(storeID string) bool {
	membership := &nodepb.Membership{}
	err := stored.Read(filepath.Join(a.cfg.Dir, membershipFile), membership, nodepb.Format)
	return err == nil && membership.StoreId == storeID
}

// recallMembership lets a node that has joined before start during an outage of
// the store, though not with another store.
func (a *agent) recallMembership() error {
	membership := &nodepb.Membership{}
	if err := stored.Read(filepath.Join(a.cfg.Dir, membershipFile), membership, nodepb.Format); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	a.archive.Store.Expect(membership.StoreId)
	ctx, cancel := context.WithTimeout(a.ctx, recallTimeout)
	defer cancel()
	err := a.archive.Check(ctx)
	if err != nil && !errors.Is(err, store.ErrForeign) {
		a.cfg.Logger.Warn("pauses and snapshots will fail until the store is back", "error", err)
		err = nil
	}
	a.setMembership(membership.StoreId, err)
	return nil
}

func (a *agent) setMembership(storeID string, refusal error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if refusal == nil {
		a.storeID, a.storeProblem = storeID, ""
		return
	}
	if a.storeProblem == "" {
		a.cfg.Logger.Error("this node is refused, and gets no sandboxes until it can use its region's store", "error", refusal)
	}
	a.storeID, a.storeProblem = "", strings.ToValidUTF8(fmt.Sprintf("%.600s", refusal), "")
}
