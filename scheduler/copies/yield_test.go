package copies

import (
	"context"
	"errors"
	"testing"
)

func TestYieldEndsOnlyThatSandboxsWork(t *testing.T) {
	var sv Saver
	sv.Yield("a") // which later work does not hear of
	a, doneWithA := sv.UntilYield(t.Context(), "a")
	defer doneWithA()
	b, doneWithB := sv.UntilYield(t.Context(), "b")
	defer doneWithB()
	sv.Yield("b")
	if a.Err() != nil || !errors.Is(context.Cause(b), ErrYielded) {
		t.Errorf("the causes are %v and %v", context.Cause(a), context.Cause(b))
	}
}
