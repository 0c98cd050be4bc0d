package federation

import (
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/region/membership/directory"
)

// turnLength is how long a creator that has died delays the others.
const turnLength = 10 * time.Second

// turns let one create of a name go first, so that the others do not each start a sandbox, and use up
// their tenant's quota, only to lose the compare-and-swap. They are in the leader's memory, since
// nothing else depends on them. The zero value is ready to use.
type turns struct {
	mu    sync.Mutex
	byKey map[string]*turn
}

type turn struct {
	creator string
	over    chan struct{}
	expiry  *time.Timer
}

// take reports whether a creator has the turn. It waits a moment for another's to end.
func (t *turns) take(ctx context.Context, key, creator string) bool {
	ctx, cancel := context.WithTimeout(ctx, directory.WatchWait)
	defer cancel()
	for {
		current := t.beginIfFree(key, creator)
		if current.creator == creator {
			return true
		}
		select {
		case <-current.over:
		case <-ctx.Done():
			return false
		}
	}
}

// beginIfFree returns the turn that is under way afterwards.
func (t *turns) beginIfFree(key, creator string) *turn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string]*turn{}
	}
	if t.byKey[key] == nil {
		expiry := time.AfterFunc(turnLength, func() { t.end(key, creator) })
		t.byKey[key] = &turn{creator: creator, over: make(chan struct{}), expiry: expiry}
	}
	return t.byKey[key]
}

// end does nothing unless the creator has the turn.
func (t *turns) end(key, creator string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if current := t.byKey[key]; current != nil && current.creator == creator {
		current.expiry.Stop()
		close(current.over)
		delete(t.byKey, key)
	}
}
