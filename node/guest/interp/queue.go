package interp

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

const maxWaitingCells = 64

var errQueueFull = fmt.Errorf(
	"%d cells are already waiting on this context; wait for them, or use another context", maxWaitingCells)

// queue gives its members their turns one at a time, in order of joining.
type queue struct {
	mu      sync.Mutex
	members []turn // the first has its turn
}

// turn is closed once its member is at the front.
type turn chan struct{}

// join takes a place, or returns errQueueFull. The caller must then call wait.
func (q *queue) join() (turn, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.members) > maxWaitingCells {
		return nil, errQueueFull
	}
	t := make(turn)
	if len(q.members) == 0 {
		close(t)
	}
	q.members = append(q.members, t)
	return t, nil
}

// wait returns nil once it is t's turn; the caller must then call leave. If ctx
// ends first, the place is given up.
func (q *queue) wait(ctx context.Context, t turn) error {
	select {
	case <-t:
	case <-ctx.Done():
	}
	err := ctx.Err()
	if err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.remove(slices.Index(q.members, t))
	}
	return err
}

// enter joins and waits.
func (q *queue) enter(ctx context.Context) error {
	t, err := q.join()
	if err != nil {
		return err
	}
	return q.wait(ctx, t)
}

// enterIfEmpty takes the turn if that needs no waiting.
func (q *queue) enterIfEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.members) > 0 {
		return false
	}
	q.members = append(q.members, make(turn))
	return true
}

// hasWaiters reports whether any member is waiting for its turn.
func (q *queue) hasWaiters() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.members) > 1
}

// leave ends the current turn.
func (q *queue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(0)
}

func (q *queue) remove(i int) {
	q.members = slices.Delete(q.members, i, i+1)
	if i == 0 && len(q.members) > 0 {
		close(q.members[0])
	}
}
