package placement

import "fmt"

// A GPUShortage counts the nodes that were passed over for lack of GPUs.
type GPUShortage struct {
	// Wanted is how many the sandbox needs.
	Wanted uint32
	// None counts those that have not been given any, and TooFew those that could never have enough.
	None, TooFew, Taken int
	// OutOfService counts those that lack them because of a problem, and Problem is what one says.
	OutOfService int
	Problem      string
}

func (g *GPUShortage) nodes() int { return g.None + g.TooFew + g.Taken + g.OutOfService }

func (g *GPUShortage) describe(count func(n int, cause string)) {
	count(g.Taken, "whose GPUs are taken")
	count(g.OutOfService, "whose GPUs are out of service: "+g.Problem)
	count(g.TooFew, fmt.Sprintf("with fewer than %d GPUs", g.Wanted))
	count(g.None, "without GPUs, which an operator turns on with --gpus")
}

// lacksGPUs reports whether a node cannot take the sandbox for that reason, and counts it. A node
// that is too old to know of GPUs reports none.
func (s *search) lacksGPUs(n *node) bool {
	gpus, why := n.report.Gpus, &s.why.GPUs
	switch {
	case s.GPUs == 0 || gpus.GetFree() >= n.pendingGPUs+s.GPUs:
		return false
	case gpus == nil:
		why.None++
	case gpus.Total > 0 && gpus.Total < s.GPUs:
		why.TooFew++
	case gpus.Usable < s.GPUs:
		why.OutOfService++
		why.Problem = gpus.Problem
	default:
		why.Taken++
	}
	why.Wanted = s.GPUs
	return true
}

// spareGPUs is how many a node would have left. A sandbox with GPUs goes where that is least, so that
// whole hosts stay free for those that need many. It is zero for other sandboxes.
func (s *search) spareGPUs(n *node) uint32 {
	if s.GPUs == 0 {
		return 0
	}
	return n.report.Gpus.GetFree() - n.pendingGPUs - s.GPUs
}
