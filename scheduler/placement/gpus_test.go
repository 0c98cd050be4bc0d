package placement

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

func withGPUs(name string, gpus *nodepb.GPUs) *nodepb.Report {
	r := report(name, 9000, 0)
	r.Gpus = gpus
	return r
}

func TestGPUsAreBookedAndWholeHostsKeptFree(t *testing.T) {
	f := NewFleet(time.Now)
	for i := range 2 * fewNodes { // so that a sample seldom has one with GPUs
		f.Observe(report(fmt.Sprint("plain", i), 9000, 1))
	}
	f.Observe(withGPUs("large", &nodepb.GPUs{Total: 4, Usable: 4, Free: 4}))
	f.Observe(withGPUs("small", &nodepb.GPUs{Total: 2, Usable: 2, Free: 1}))
	reserve := func(gpus uint32, want string) *Reservation {
		t.Helper()
		r, err := f.Reserve(Request{StoreID: "s", Template: "t", GPUs: gpus})
		if err == nil && r.Node != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Fatalf("%d GPUs: got %+v and %v, want %s", gpus, r, err, want)
		}
		return r
	}
	one := reserve(1, "small")
	reserve(4, "large")
	reserve(1, "2 whose GPUs are taken")
	one.Release()
	reserve(1, "small")
}

func TestALackOfGPUsIsExplainedAtOnce(t *testing.T) {
	for want, gpus := range map[string]*nodepb.GPUs{
		"without GPUs":              nil, // as a node of an earlier release has it
		"with fewer than 2 GPUs":    {Total: 1, Usable: 1, Free: 1},
		"out of service: no driver": {Problem: "no driver"},
		"out of service: in use":    {Total: 2, Usable: 1, Free: 1, Problem: "in use"},
		"whose GPUs are taken":      {Total: 2, Usable: 2, Free: 1},
	} {
		f := NewFleet(time.Now)
		f.Observe(withGPUs("a", gpus))
		_, err := f.Reserve(Request{StoreID: "s", Template: "t", GPUs: 2})
		if noRoom, ok := errors.AsType[*NoRoomError](err); !ok || noRoom.Passing() || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q and no wait", err, want)
		}
	}
}
