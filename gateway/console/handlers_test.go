package console

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/console/trends"
	"skerry.dev/skerry/gateway/httpx"
)

func TestKeepsHistoryForTheTenantsWhoLookedLast(t *testing.T) {
	var vs views
	now := time.Now()
	for i := range maxViews + 1 {
		now = now.Add(time.Second)
		vs.watch("steady", now, nil)
		vs.watch(fmt.Sprint("t", i), now, nil)
	}
	if kept := vs.current(now); len(kept) != maxViews+1 || kept["steady"] == nil || kept["t0"] != nil {
		t.Errorf("got %v, want the whole and the latest %d", kept, maxViews)
	}
	if kept := vs.current(now.Add(trends.Span + time.Second)); len(kept) != 1 || kept[""] == nil {
		t.Errorf("an hour later, got %v, want only the whole", kept)
	}
}

func TestOneTenantCannotTakeAllTerminals(t *testing.T) {
	var ts terminals
	open := func(user string) error {
		terminal := &openTerminal{user: user}
		terminal.cancel = func(error) { go ts.remove(terminal) }
		return ts.add(terminal)
	}
	for range maxTerminals {
		if err := open("greedy"); err != nil {
			t.Fatal(err)
		}
	}
	if err := open("greedy"); !httpx.HasStatus(err, http.StatusTooManyRequests) {
		t.Errorf("one more: got %v", err)
	}
	if err := open("other"); err != nil {
		t.Errorf("another tenant's: %v", err)
	}
	ts.closeAll()
	if len(ts.open) > 0 || open("other") == nil {
		t.Errorf("after closing, %d are open, or another was let in", len(ts.open))
	}
}
