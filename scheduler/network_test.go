package scheduler

import (
	"maps"
	"slices"
	"testing"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func TestOnlyTheNamedCopyGetsANetwork(t *testing.T) {
	r := newRegion(t)
	first := r.addNode("n1", accepts)
	first.withStore(accepts)
	r.leader(1)
	_, err := call(r, schedulerpb.SchedulerClient.Create,
		&schedulerpb.CreateRequest{Id: "s", Tenant: "t", TemplateId: "base", TimeoutMs: 600_000, LastResort: true})
	r.check(err)
	_, err = call(r, schedulerpb.SchedulerClient.Pause, &schedulerpb.PauseRequest{Ref: theSandbox})
	r.check(err)
	_, err = call(r, schedulerpb.SchedulerClient.SetEgress,
		&schedulerpb.SetEgressRequest{Ref: theSandbox, Egress: &networkpb.Egress{Offline: true}})
	r.check(err)

	// The first node starts a copy and says nothing, so the second gets another.
	second := r.addNode("n2", accepts)
	r.leader(2)
	first.change(func() { first.onPlace = 0; clear(first.configs) })
	resumed, err := call(r, schedulerpb.SchedulerClient.Resume,
		&schedulerpb.ResumeRequest{Ref: theSandbox, TimeoutMs: 600_000})
	r.check(err)
	r.await(second, "the named copy has its egress config", func() bool {
		return second.configs[resumed.Sandbox.Epoch].GetNetwork().GetEgress().GetOffline()
	})
	r.await(first, "the other copy is stopped", func() bool { return len(first.copies) == 0 })
	first.change(func() {
		if len(first.configs) > 0 || len(first.placed) < 2 {
			t.Errorf("of the copies %v, %v got configs", first.placed, slices.Collect(maps.Keys(first.configs)))
		}
	})
}
