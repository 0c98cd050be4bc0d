package placement

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

func withIsolates(name string, isolates uint32) *nodepb.Report {
	r := report(name, 9000, 0)
	r.Platform = &nodepb.Platform{Runtime: nodepb.GVisor}
	r.ExtraImages = []string{directorypb.IsolatesImage}
	r.ReserveMb = 32
	r.Sandboxes, r.Isolates = isolates, isolates
	return r
}

func isolateOf(tenant string) Request {
	built := &nodepb.Built{Template: directorypb.IsolateTemplate(api.TemplateIsolateJS)}
	return Request{StoreID: "s", Tenant: tenant, Isolate: true, Template: api.TemplateIsolateJS, Built: built}
}

func reserve(t *testing.T, f *Fleet, req Request) *Reservation {
	t.Helper()
	r, err := f.Reserve(req)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestATenantsIsolatesStayTogetherUntilThereAreMany(t *testing.T) {
	f := NewFleet(time.Now)
	f.Observe(withIsolates("a", 0))
	f.Observe(withIsolates("b", 0))
	homes := map[string]int{}
	for i := range 40 {
		r := reserve(t, f, isolateOf(fmt.Sprint("tenant-", i)))
		homes[r.Node]++
		r.Release()
	}
	if len(homes) != 2 {
		t.Errorf("all tenants have the same node: %v", homes)
	}
	counts := map[string]int{}
	for i := range 2048 {
		r := reserve(t, f, isolateOf("one"))
		counts[r.Node]++
		if r.Runtime != "isolate+gvisor" || i == 100 && len(counts) != 1 {
			t.Fatalf("isolate %d has the runtime %s, and they are at %v", i, r.Runtime, counts)
		}
	}
	if counts["a"] != counts["b"] {
		t.Errorf("they are at %v", counts)
	}
}

func TestIsolatesDoNotKeepMachinesFromANode(t *testing.T) {
	f := NewFleet(time.Now)
	f.Observe(withIsolates("a", 10_000))
	f.Observe(withIsolates("b", 0))
	if got := fmt.Sprint(places(t, f, 4)); got != "[a b a b]" {
		t.Error(got)
	}
}

func TestAnIsolateNeedsANodeWithItsImageAndRoom(t *testing.T) {
	f := NewFleet(time.Now)
	f.Observe(report("old", 9000, 0))
	f.Observe(withIsolates("full", nodepb.MaxIsolates))
	_, err := f.Reserve(isolateOf("one"))
	want := "1 full, 1 where " + directorypb.ErrNotInstalled(directorypb.IsolatesImage).Error()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("the refusal is %v", err)
	}
}
