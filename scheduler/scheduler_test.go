package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

type client = schedulerpb.SchedulerClient

const (
	accepts = nodepb.Outcome_OUTCOME_DONE
	refuses = nodepb.Outcome_OUTCOME_FULL
	isMute  = nodepb.Outcome_OUTCOME_UNSPECIFIED
)

func (r *region) create(id string) *schedulerpb.Sandbox {
	r.Helper()
	var reply *schedulerpb.CreateResponse
	r.eventually(id+" is created", func() bool {
		var err error
		reply, err = call(r, client.Create,
			&schedulerpb.CreateRequest{Id: id, Tenant: "t", TemplateId: "base", TimeoutMs: time.Hour.Milliseconds()})
		if connect.CodeOf(err) != connect.CodeUnavailable { // the bus may connect after gossip
			r.check(err)
		}
		return err == nil
	})
	return reply.Sandbox
}

func (r *region) confirm(ids ...string) {
	r.Helper()
	_, err := call(r, client.Confirm, &schedulerpb.ConfirmRequest{Ids: ids})
	r.check(err)
}

func (r *region) get(id string) error {
	_, err := call(r, client.Get, &schedulerpb.Ref{Tenant: "t", Id: id})
	return err
}

func (r *region) listed() (ids []string) {
	r.Helper()
	reply, err := call(r, client.List, &schedulerpb.ListRequest{Tenant: "t", Limit: 100, Ascending: true})
	r.check(err)
	for _, s := range reply.Sandboxes {
		ids = append(ids, s.Id)
	}
	return ids
}

func TestAnAbandonedCreateUndoesItself(t *testing.T) {
	r := newRegion(t)
	n := r.addNode("n", accepts)
	r.create("a-confirmed")
	r.confirm("a-confirmed")
	n.change(func() { n.used["b-used"] = true }) // its gateway died before confirming
	r.create("b-used")
	r.create("c-abandoned")
	if got := fmt.Sprint(r.listed()); strings.Contains(got, "abandoned") {
		t.Errorf("listed %s", got)
	}

	r.stops[r.leader(1)]() // the next leader has to finish this
	r.eventually("only the abandoned one is gone", func() bool {
		return r.get("c-abandoned") != nil &&
			fmt.Sprint(r.listed(), n.running()) == "[a-confirmed b-used] map[a-confirmed:1 b-used:1]"
	})
}

func TestTheNodeIsTheJudge(t *testing.T) {
	r := newRegion(t)
	// Equal nodes are tried in the order of their names.
	r.addNode("a", refuses)
	mute, good := r.addNode("b", isMute), r.addNode("c", accepts)
	r.leader(3)
	sandbox := r.create("s")
	r.confirm("s")
	if sandbox.Node != "c" || sandbox.Epoch < 3 {
		t.Errorf("got %v", sandbox)
	}
	if again := r.create("s"); again.Node != "c" || again.Epoch != sandbox.Epoch {
		t.Errorf("a repeat gave %v", again)
	}
	r.eventually("one copy is left", func() bool {
		return len(mute.running()) == 0 && good.running()["s"] == sandbox.Epoch
	})
}

func TestReconciliation(t *testing.T) {
	r := newRegion(t)
	n := r.addNode("n", accepts)
	r.create("kept")
	r.create("vanished")
	r.confirm("kept", "vanished")
	n.change(func() {
		delete(n.copies, "vanished")
		n.copies["orphan"] = 1
	})
	r.eventually("the record and the node agree", func() bool {
		return fmt.Sprint(r.listed(), n.running()) == "[kept] map[kept:1]"
	})
	if err := r.get("vanished"); err == nil || !strings.Contains(err.Error(), "no longer on node n") {
		t.Errorf("a lost sandbox gave %v", err)
	}
}
