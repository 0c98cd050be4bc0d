package state

import (
	"math"

	"skerry.dev/skerry/proto/schedulerpb"
)

// List returns one page of a tenant's sandboxes. It leaves out those that show refuses,
// which must not call the Store.
func (s *Store) List(req *schedulerpb.ListRequest, show func(*Sandbox) bool) []*Sandbox {
	from := &Sandbox{Tenant: req.Tenant, StartedUnixMs: math.MaxInt64}
	if req.After != nil {
		from.StartedUnixMs, from.Id = req.After.StartedUnixMs, req.After.Id
	} else if req.Ascending {
		from.StartedUnixMs = math.MinInt64
	}

	var page []*Sandbox
	for from != nil {
		s.mu.RLock()
		page, from = s.scan(req, show, page, from)
		s.mu.RUnlock()
	}
	return page
}

// maxScanned is how many sandboxes a filter looks at while changes wait.
const maxScanned = 1024

// scan adds to a page from after a sandbox on. It returns where to go on, or nil at the end.
func (t *tables) scan(
	req *schedulerpb.ListRequest, show func(*Sandbox) bool, page []*Sandbox, from *Sandbox,
) (_ []*Sandbox, next *Sandbox) {
	scanned := 0
	visit := func(sandbox *Sandbox) bool {
		isPastStart := !req.Ascending && sandbox.StartedUnixMs < req.StartedAfterUnixMs
		if sandbox.Tenant != req.Tenant || len(page) >= int(req.Limit) || isPastStart {
			return false
		}
		if schedulerpb.CompareStart(sandbox, from) != 0 && matches(sandbox, req) && show(sandbox) {
			page = append(page, sandbox)
		}
		scanned++
		if scanned == maxScanned {
			next = sandbox
		}
		return next == nil
	}

	if req.Ascending {
		t.byStart.AscendGreaterOrEqual(from, visit)
	} else {
		t.byStart.DescendLessOrEqual(from, visit)
	}
	return page, next
}

func matches(sandbox *Sandbox, req *schedulerpb.ListRequest) bool {
	if sandbox.Asleep() && req.SkipPaused || !sandbox.Asleep() && req.SkipRunning {
		return false
	}
	for key, want := range req.Metadata {
		if got, ok := sandbox.Metadata[key]; !ok || got != want {
			return false
		}
	}
	isOfTemplate := req.TemplateId == "" || req.TemplateId == sandbox.TemplateId
	return isOfTemplate && sandbox.StartedUnixMs >= req.StartedAfterUnixMs
}
