package scheduler

import (
	"context"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/state"
)

// These two serve the console. They go through a copy of the list of sandboxes, so that
// no commit waits while they do.

// maxFound bounds the answer to Search.
const maxFound = 1000

// sandboxesOf takes "" for all tenants. It leaves out what no client has been given.
func (l *leader) sandboxesOf(tenant string) []*state.Sandbox {
	var all []*state.Sandbox
	if tenant == "" {
		all = l.record.All()
	} else {
		all = l.record.OfTenant(tenant)
	}
	return slices.DeleteFunc(all, func(s *state.Sandbox) bool { return !s.Confirmed && !l.confirms.has(s.Id) })
}

func (s *scheduler) Search(_ context.Context, req *schedulerpb.SearchRequest) (*schedulerpb.ListResponse, error) {
	l, err := s.fresh()
	if err != nil {
		return nil, err
	}
	text := strings.ToLower(req.Text)
	found := slices.DeleteFunc(l.sandboxesOf(req.Tenant), func(s *state.Sandbox) bool { return !isSought(s, req) || !mentions(s, text) })
	slices.SortFunc(found, func(a, b *state.Sandbox) int { return schedulerpb.CompareStart(b, a) })
	reply := &schedulerpb.ListResponse{}
	for _, sandbox := range found {
		if len(reply.Sandboxes) == int(min(req.Limit, maxFound)) {
			break
		}
		if l.isLeased(sandbox) {
			reply.Sandboxes = append(reply.Sandboxes, l.present(sandbox))
		} else {
			reply.Partial = true
		}
	}
	return reply, nil
}

func isSought(s *state.Sandbox, req *schedulerpb.SearchRequest) bool {
	switch {
	case s.Asleep() && req.SkipPaused, !s.Asleep() && req.SkipRunning, req.OnlyDurable && !s.Durable():
		return false
	case req.Founder != "" && req.Founder != s.Founder():
		return false
	}
	return req.After == nil || schedulerpb.CompareStart(s, &state.Sandbox{StartedUnixMs: req.After.StartedUnixMs, Id: req.After.Id}) < 0
}

// mentions takes text in lower case.
func mentions(s *state.Sandbox, text string) bool {
	has := func(field string) bool { return strings.Contains(strings.ToLower(field), text) }
	if has(s.Id) || has(s.Tenant) || has(s.TemplateId) {
		return true
	}
	for key, value := range s.Metadata {
		if has(key + "=" + value) {
			return true
		}
	}
	return false
}

func (s *scheduler) Census(ctx context.Context, req *schedulerpb.CensusRequest) (_ *schedulerpb.CensusResponse, err error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	census := &schedulerpb.CensusResponse{Standbys: map[string]uint32{}}
	for _, sandbox := range l.sandboxesOf(req.Tenant) {
		if sandbox.Asleep() {
			census.Paused++
		} else {
			census.Running++
			census.Cpus += uint64(sandbox.Cpus)
			census.MemoryMb += uint64(sandbox.MemoryMb)
		}
		if sandbox.Durable() {
			census.Durable++
		}
		if standby := sandbox.Ownership.GetStandby(); standby != "" && sandbox.Durability.GetSafe() != nil {
			census.Standbys[standby]++
		}
	}
	census.Status, err = s.Status(ctx, &schedulerpb.StatusRequest{WithNodes: req.Tenant == ""})
	if err == nil && req.Tenant != "" {
		l.addLosses(census.Status, req.Tenant)
	}
	return census, err
}
