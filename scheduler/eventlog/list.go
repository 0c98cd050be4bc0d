package eventlog

import (
	"slices"

	"skerry.dev/skerry/proto/eventpb"
)

// List returns a page of a tenant's events.
func (l *Log) List(req *eventpb.ListRequest) *eventpb.ListResponse {
	items, known := l.candidates(req)
	slices.SortFunc(items, eventpb.Compare)
	if !req.Ascending {
		slices.Reverse(items)
	}
	groups := eventpb.Group(items[:min(len(items), int(req.Limit))])
	if req.Brief {
		for _, group := range groups {
			group.Subject = &eventpb.Subject{SandboxId: group.Subject.SandboxId}
		}
	}
	return &eventpb.ListResponse{Sandboxes: groups, Known: known}
}

// candidates returns the page's events and some later ones, in no order.
func (l *Log) candidates(req *eventpb.ListRequest) (items []eventpb.Item, known bool) {
	isWanted := filterOf(req)
	l.mu.RLock()
	defer l.mu.RUnlock()
	t := l.tenants[req.Tenant]
	if t == nil {
		return nil, false
	}
	if req.SandboxId != "" {
		all := t.sandboxes[req.SandboxId].items()
		return slices.DeleteFunc(all, func(item eventpb.Item) bool { return !isWanted(item) }), len(all) > 0
	}
	for _, tree := range t.trees() {
		walk := tree.Descend
		if req.Ascending {
			walk = tree.Ascend
		}
		full := len(items) + int(req.Limit)
		walk(func(item eventpb.Item) bool {
			if isWanted(item) {
				items = append(items, item)
			}
			return len(items) < full
		})
	}
	return items, false
}

func filterOf(req *eventpb.ListRequest) func(eventpb.Item) bool {
	hasType := func(item eventpb.Item) bool {
		return len(req.Types) == 0 || slices.Contains(req.Types, item.Event.Type)
	}
	if req.After == nil {
		return hasType
	}
	after, later := req.After.Item(), -1
	if req.Ascending {
		later = 1
	}
	return func(item eventpb.Item) bool { return hasType(item) && eventpb.Compare(item, after) == later }
}
