package cellapi

import (
	"context"
	"net/http"
	"slices"
	"sync"
)

// MaxWaitingCells does not count the one that has its turn.
const MaxWaitingCells = 64

var errQueueFull = Refuse(http.StatusTooManyRequests,
	"%d cells are already waiting on this context; wait for them, or use another context", MaxWaitingCells)

// A Queue gives its members their turns one at a time, in order of joining.
type Queue struct {
	mu      sync.Mutex
	members []Turn // the first has its turn
}

// A Turn is closed once its member is at the front.
type Turn chan struct{}

// join takes a place, or returns a refusal.
func (q *Queue) join() (Turn, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.members) > MaxWaitingCells {
		return nil, errQueueFull
	}
	t := make(Turn)
	if len(q.members) == 0 {
		close(t)
	}
	q.members = append(q.members, t)
	return t, nil
}

// Admit takes a place for a client's cell, or refuses it. It is called before the response begins, so
// that cells run in the order in which their clients saw them accepted. The caller must then call Wait.
func (q *Queue) Admit(w http.ResponseWriter) (Turn, error) {
	t, err := q.join()
	if err != nil {
		w.Header().Set("Retry-After", "1")
	}
	return t, err
}

// Len counts the members, with the one that has its turn.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.members)
}

// Wait returns nil once it is t's turn; the caller must then call Leave. If ctx
// ends first, the place is given up.
func (q *Queue) Wait(ctx context.Context, t Turn) error {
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

// Enter joins and waits.
func (q *Queue) Enter(ctx context.Context) error {
	t, err := q.join()
	if err != nil {
		return err
	}
	return q.Wait(ctx, t)
}

// EnterIfEmpty takes the turn if that needs no waiting.
func (q *Queue) EnterIfEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.members) > 0 {
		return false
	}
	q.members = append(q.members, make(Turn))
	return true
}

// Leave ends the current turn.
func (q *Queue) Leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(0)
}

func (q *Queue) remove(i int) {
	q.members = slices.Delete(q.members, i, i+1)
	if i == 0 && len(q.members) > 0 {
		close(q.members[0])
	}
}
