package console

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
)

// forgetNodeAfter is how long a node stays in the table while a region that answers leaves it out.
const forgetNodeAfter = time.Hour

// knownNodes remembers the nodes that regions have told of. A region that is down tells of none,
// and a scheduler that has restarted only of those that it has heard since.
type knownNodes struct {
	mu       sync.Mutex
	byRegion map[string]map[string]knownNode
}

type knownNode struct {
	runtime string
	listed  time.Time
}

// complete adds to each region the nodes that it has left out this time. It forgets any other region.
func (k *knownNodes) complete(regions []api.RegionOverview, d *directorypb.Directory, now time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	byRegion := map[string]map[string]knownNode{}
	for i := range regions {
		region := &regions[i]
		known := map[string]knownNode{}
		for _, node := range region.Nodes {
			known[node.Name] = knownNode{runtime: node.Runtime, listed: now}
		}
		for name, node := range k.byRegion[region.Name] {
			_, isListed := known[name]
			isLongGone := region.Answered && now.Sub(node.listed) > forgetNodeAfter
			if isListed || isLongGone || d.Removed(string(identity.Node), region.Name, name) {
				continue
			}
			known[name] = node
			region.Nodes = append(region.Nodes, api.NodeOverview{Name: name, Runtime: node.runtime, Status: api.NodeUnknown})
		}
		slices.SortFunc(region.Nodes, func(a, b api.NodeOverview) int { return cmp.Compare(a.Name, b.Name) })
		byRegion[region.Name] = known
	}
	k.byRegion = byRegion
}

func describeNode(node *schedulerpb.NodeStatus, state *schedulerpb.OperatorState) api.NodeOverview {
	r := node.Report
	if !node.Reachable || r.Stopping {
		return api.NodeOverview{Name: r.Node, Runtime: r.Platform.GetRuntime(), Status: api.NodeUnreachable}
	}
	o := api.NodeOverview{
		Status:       api.NodeReachable,
		Name:         r.Node,
		Runtime:      r.Platform.GetRuntime(),
		Sandboxes:    r.Sandboxes,
		MemoryMB:     r.MemoryMb,
		UsedMemoryMB: max(0, r.MemoryMb-r.FreeMemoryMb),
	}
	for _, stock := range r.Templates {
		o.Warm += stock.Warm
	}
	switch {
	case r.StoreProblem != "":
		o.Problem = r.StoreProblem
	case slices.Contains(state.GetDrainingNodes(), r.Node):
		o.Problem = "it is draining"
	case r.Pressure != "":
		o.Problem = r.Pressure
	case len(r.Problems) > 0:
		template := slices.Min(slices.Collect(maps.Keys(r.Problems)))
		o.Problem = "template " + template + ": " + r.Problems[template]
	}
	return o
}
