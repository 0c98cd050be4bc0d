package storage

import (
	"testing"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/state/statetest"
	"skerry.dev/skerry/scheduler/term"
)

func TestALogHasAnUnusedTailOnlyUntilThatIsDeleted(t *testing.T) {
	record := state.New()
	statetest.Apply(t, record, `create {sandbox {id: "child" tenant: "acme" epoch: 1 node: "n1"
		timeline {logs {key: "inherited" last: 7} logs {key: "own"}}}}`)
	c := &Collector{term: &term.Term{Config: term.Config{Record: record}}}
	tailOf := func(id string, lastStep uint64) string {
		return c.unusedTailOf(&nodepb.StoredRef{Tenant: "acme", Id: id, LastStep: lastStep}).GetId()
	}
	storedtest.Equal(t, tailOf("steps-inherited-0", 8), "steps-inherited-8")
	storedtest.Equal(t, tailOf("steps-inherited-0", 7), "")
	storedtest.Equal(t, tailOf("steps-own-0", 9), "")
}
