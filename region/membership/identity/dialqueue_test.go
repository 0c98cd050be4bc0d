package identity

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// fullQueue returns one whose slots are all taken, and what frees them.
func fullQueue(t *testing.T) (q *dialQueue, leaves []func()) {
	q = newDialQueue()
	for range cap(q.slots) {
		leave, err := q.enter(context.WithValue(t.Context(), servedKey{}, make(chan struct{})))
		if err != nil {
			t.Fatal(err)
		}
		leaves = append(leaves, leave)
	}
	return q, leaves
}

func TestADialWaitsOnlyWhileThatHelps(t *testing.T) {
	const moment = stuckAfter / 10
	for name, c := range map[string]struct {
		meanwhile func(q *dialQueue, leave func(), served chan struct{})
		waits     time.Duration
		err       error
	}{
		"another ends":           {func(_ *dialQueue, leave func(), _ chan struct{}) { leave() }, moment, nil},
		"its request is served":  {func(_ *dialQueue, _ func(), served chan struct{}) { close(served) }, moment, errServed},
		"the peer is silent":     {func(*dialQueue, func(), chan struct{}) {}, stuckAfter, nil},
		"the queue moves slowly": {func(q *dialQueue, _ func(), _ chan struct{}) { q.ended.Add(1) }, 2 * stuckAfter, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			q, leaves := fullQueue(t)
			served := make(chan struct{})
			time.AfterFunc(moment, func() { c.meanwhile(q, leaves[0], served) })
			began := time.Now()
			_, err := q.enter(context.WithValue(t.Context(), servedKey{}, served))
			if waited := time.Since(began); waited != c.waits || !errors.Is(err, c.err) {
				t.Errorf("if %s, it waits for %v and gets %v", name, waited, err)
			}
		})
	}
}

func TestDialsToAFarPeerDoNotQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := fullQueue(t)
		q.hasConnected.Store(true)
		began := time.Now()
		_, err := q.enter(context.WithValue(t.Context(), servedKey{}, make(chan struct{})))
		if waited := time.Since(began); waited != 0 || err != nil {
			t.Errorf("it waits for %v and gets %v", waited, err)
		}
	})
}
