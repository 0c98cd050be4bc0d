package lease

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestLease(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var none *Lease
	l := new(Lease)
	if !none.Valid() || none.Await(ended) != nil || l.Valid() || !errors.Is(l.Await(ended), ErrLapsed) {
		t.Fatal("nil has to be valid, and the zero value lapsed")
	}

	l.Extend(Now().Add(20 * time.Millisecond))
	if err := l.AwaitLapse(t.Context()); err != nil || l.Valid() {
		t.Fatalf("it has not lapsed: %v", err)
	}

	go l.Extend(Now().Add(time.Hour))
	if err := l.Await(t.Context()); err != nil {
		t.Fatal(err)
	}
	l.Extend(Now())
	if !l.Valid() || l.AwaitLapse(ended) == nil {
		t.Error("a grant that was overtaken has shortened it")
	}
}
