package templates

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// placeBuild gives a build a node, in the first of the regions that has one. A template stays where
// its last build was: that node has its cache, its uploads, and any build that this one could join.
func (h *Handlers) placeBuild(
	ctx context.Context, tenant, name string, regions []*router.Region, b *directorypb.Build,
) error {
	last := h.Directory.Templates().Get(tenant, name).LastBuild()
	if i := slices.Index(regions, h.Router.Region(last.GetRegion())); i > 0 {
		regions = slices.Concat(regions[i:i+1], regions[:i], regions[i+1:])
	}
	ctx, cancel := context.WithTimeout(ctx, router.CallTimeout)
	defer cancel()
	var reasons []string
	for _, region := range regions {
		nodes, err := h.findBuilders(ctx, region, tenant)
		if err != nil {
			reasons = append(reasons, router.Blame(region, err))
			continue
		}
		node := spread(nodes, directorypb.OwnKey(tenant, name))
		isLast := func(r *nodepb.Report) bool { return region.Name() == last.GetRegion() && r.Node == last.Node }
		if i := slices.IndexFunc(nodes, isLast); i >= 0 {
			node = nodes[i]
		}
		b.Region = region.Name()
		b.Node = node.Node
		b.Address = node.Address
		return nil
	}
	return api.Errorf(http.StatusServiceUnavailable, "no region can take the build now; try again. %s",
		strings.Join(reasons, "; "))
}

// findBuilders returns the nodes of a region that can build for a tenant, or an error if there is none.
func (h *Handlers) findBuilders(
	ctx context.Context, region *router.Region, tenant string,
) (nodes []*nodepb.Report, _ error) {
	req := &schedulerpb.StatusRequest{WithNodes: true}
	status, err := router.CallQuickly(ctx, region, req, schedulerpb.SchedulerClient.Status)
	if err != nil {
		return nil, err
	}
	if status.OperatorState.GetDraining() {
		return nil, errors.New("it is draining")
	}
	microVMOnly := h.Directory.Current().Tenants[tenant].GetMicrovmOnly()
	for _, node := range status.Nodes {
		mayUse := !microVMOnly || node.Report.Platform.GetRuntime() == nodepb.Firecracker
		if mayUse && canBuild(node, status.OperatorState) {
			nodes = append(nodes, node.Report)
		}
	}
	if len(nodes) == 0 {
		return nil, errors.New("no node is ready that this tenant may use")
	}
	return nodes, nil
}

// canBuild reports whether a node has a working store, and is not being emptied.
func canBuild(node *schedulerpb.NodeStatus, state *schedulerpb.OperatorState) bool {
	hasStore := node.Report.StoreId != "" && node.Report.StoreProblem == ""
	return node.Reachable && hasStore && !slices.Contains(state.GetDrainingNodes(), node.Report.Node)
}

// spread goes by rendezvous hashing, so that every gateway picks the same node for a new template.
// A node gets templates in proportion to the builds that it runs at once.
func spread(nodes []*nodepb.Report, template string) (best *nodepb.Report) {
	bestScore := math.Inf(1)
	for _, node := range nodes {
		sum := sha256.Sum256([]byte(template + "/" + node.Node))
		uniform := (float64(binary.BigEndian.Uint32(sum[:])) + 0.5) / (1 << 32)
		score := -math.Log(uniform) / float64(nodepb.BuildSlots(int(node.CpuMillis/1000)))
		if score < bestScore {
			best, bestScore = node, score
		}
	}
	return best
}
