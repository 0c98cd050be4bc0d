package admincmd

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// A node is short of memory or disk with less than one part in shortShare free.
const shortShare = 10

// problemList is what an operator should look into, the widest first.
type problemList []string

func (p *problemList) add(when bool, format string, args ...any) {
	if when {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

func problemsOf(regions []api.RegionStatus) problemList {
	var p problemList
	p.add(len(regions) == 0, "no region has joined this deployment yet")
	p.addFederation(regions)
	for _, r := range regions {
		p.addRegion(r)
	}
	releases := map[string]bool{}
	for _, r := range regions {
		for _, s := range r.Schedulers {
			p.add(s.State == api.StateUnreachable, "scheduler %s does not answer at %s", s.Name, s.Address)
			releases[s.Release] = true
		}
		for _, n := range r.Nodes {
			p.addNode(n)
			releases[n.Release] = true
		}
	}
	delete(releases, "")
	p.add(len(releases) > 1, "an upgrade is not finished: releases %s are running",
		strings.Join(slices.Sorted(maps.Keys(releases)), ", "))
	return p
}

func (p *problemList) addFederation(regions []api.RegionStatus) {
	var voters, answering, leaders int
	for _, r := range regions {
		for _, s := range r.Schedulers {
			switch s.Federation {
			case api.StateLeader:
				leaders++
				fallthrough
			case api.StateFollower:
				answering++
				fallthrough
			case api.StateUnreachable:
				voters++
			}
		}
	}
	if voters > 0 && leaders == 0 {
		p.add(true,
			"the federation has no leader, and %d of its %d voters answer: "+
				"keys and templates cannot change, and durable sandboxes freeze", answering, voters)
	} else {
		p.add(answering < voters && answering-1 <= voters/2, "the federation cannot lose another voter: %d of %d answer",
			answering, voters)
	}
}

func (p *problemList) addRegion(r api.RegionStatus) {
	p.add(r.Problem != "", "region %s: %s", r.Name, r.Problem)
	p.add(r.Problem == "" && !r.Healthy, "region %s has only just come back, and is tried last", r.Name)
	p.add(r.Leader != "" && !r.Leased, "region %s has no lease from the federation, so its durable sandboxes are frozen",
		r.Name)
	p.add(len(r.Forced) > 0, "region %s has taken over by force from %s", r.Name, strings.Join(r.Forced, ", "))
	p.add(len(r.Stuck) > 0, "region %s has sandboxes that it cannot move or restore; see STUCK", r.Name)
	p.add(r.Unprotected > 0, "region %s has %d durable sandboxes with no standby; see UNPROTECTED", r.Name, r.Unprotected)
	lost, rewound := countRecent(r.Incidents, api.IncidentLost), countRecent(r.Incidents, api.IncidentRewound)
	p.add(lost > 0, "region %s has lost %d sandboxes in the last day; see INCIDENTS", r.Name, lost)
	p.add(rewound > 0, "%d sandboxes of region %s have gone back in time in the last day; see INCIDENTS", rewound, r.Name)
	for _, problem := range r.Problems {
		p.add(true, "region %s: %s", r.Name, problem)
	}
}

func (p *problemList) addNode(n api.NodeStatus) {
	if !n.Reachable { // all else that it has said is old
		p.add(true, "node %s is unreachable, with %d sandboxes", n.Name, n.Sandboxes)
		return
	}
	p.add(n.Refused != "", "node %s is refused (%s)", n.Name, n.Refused)
	p.add(n.Draining, "node %s is draining, and has %d sandboxes and volumes left", n.Name, n.Assigned)
	p.add(n.Pressure != "", "node %s takes no sandboxes: %s", n.Name, n.Pressure)
	p.add(n.FreeMemoryMB < n.MemoryMB/shortShare, "node %s is short of memory: %d MB are free", n.Name, n.FreeMemoryMB)
	p.add(n.FreeDiskMB < n.DiskMB/shortShare, "node %s is short of disk: %d MB are free", n.Name, n.FreeDiskMB)
	if gpus := n.GPUs; gpus != nil {
		p.add(gpus.Problem != "", "node %s has GPUs out of service: %s", n.Name, gpus.Problem)
	}
	for _, template := range slices.Sorted(maps.Keys(n.Problems)) {
		p.add(true, "node %s cannot prepare template %s: %s", n.Name, template, n.Problems[template])
	}
}
