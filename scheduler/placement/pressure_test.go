package placement

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

func fleetOf(reports ...*nodepb.Report) *Fleet {
	f := NewFleet(time.Now)
	for _, r := range reports {
		f.Observe(r)
	}
	return f
}

func refusal(t *testing.T, f *Fleet, req Request) *NoRoomError {
	t.Helper()
	req.StoreID = "s"
	_, err := f.Reserve(req)
	noRoom, ok := errors.AsType[*NoRoomError](err)
	if !ok {
		t.Fatalf("got %v, want a refusal", err)
	}
	return noRoom
}

func TestARefusalNamesThePressureAndNotItsEffects(t *testing.T) {
	pressed := report("a", 9000, 0)
	pressed.Pressure, pressed.Templates = "the node's disk is full", nil
	err := refusal(t, fleetOf(pressed), Request{Template: "t"})
	if want := "no node can take the sandbox (1 under pressure: the node's disk is full)"; err.Error() != want ||
		err.Passing() {
		t.Errorf("got %q, passing: %v", err, err.Passing())
	}
}

func TestARefusalSaysWhyATemplateIsNotReady(t *testing.T) {
	failing := report("a", 9000, 0)
	failing.Templates, failing.Problems = nil, map[string]string{"t": "no space left"}
	if err := refusal(t, fleetOf(failing), Request{Template: "t"}); !strings.Contains(err.Error(),
		"unable to prepare the template: no space left") {
		t.Error(err)
	}
}

func TestANodeWithFreeDiskComesFirst(t *testing.T) {
	a, b := report("a", 9000, 0), report("b", 9000, 0)
	a.DiskMb, a.FreeDiskMb = 100_000, 5000
	b.DiskMb, b.FreeDiskMb = 100_000, 50_000
	if got := fmt.Sprint(places(t, fleetOf(a, b), 1)); got != "[b]" {
		t.Error(got)
	}
}

func TestASuspendedSandboxDisplacesIdleOnesOnlyAsALastResort(t *testing.T) {
	home := report("home", 0, 0)
	home.Pressure, home.IdleMemoryMb = "the node is short of memory", 600
	resume := Request{StoreID: "s", From: &nodepb.Saved{Node: "home", MemoryMb: 500}, Displaced: true}
	for want, f := range map[string]*Fleet{"home": fleetOf(home), "other": fleetOf(home, report("other", 9000, 0))} {
		if r, err := f.Reserve(resume); err != nil || r.Node != want {
			t.Errorf("got %+v, %v; want %s", r, err, want)
		}
	}
	resume.Displaced = false
	if err := refusal(t, fleetOf(home), resume); err.Pressed != 1 {
		t.Error(err)
	}
}
