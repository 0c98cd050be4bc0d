package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// A Request says what is to be placed.
type Request struct {
	Tenant     string
	Isolate    bool
	Template   string
	BypassPool bool
	// Built, if not nil, describes a template that any node can prepare.
	Built *nodepb.Built
	// From, if not nil, is restored in place of the template.
	From *nodepb.Saved
	// StoreID is the region's, which a node must have joined.
	StoreID     string
	MicroVMOnly bool
	// GPUs is how many it needs, all on one node.
	GPUs uint32
	// Refused holds the nodes that have turned this sandbox down.
	Refused map[string]bool
	// Draining nodes take nothing.
	Draining []string
	// TryHome lets the node that took From be chosen even if it is stopping. It may
	// hold the only copy, and then takes the sandbox.
	TryHome bool
	// Displaced says that From is a suspended sandbox, for which a node makes room.
	Displaced bool
}

// A Reservation counts against a node's capacity until it is released.
type Reservation struct {
	Node    string
	Runtime string

	fleet    *Fleet
	node     *node // nil once released
	template string
	costMB   int64
	gpus     uint32
	warm     bool
	pending  *uint32 // the node's count that it is in
}

// A NoRoomError counts the nodes by why they were passed over.
type NoRoomError struct {
	Unreachable, NoTemplate, Full, Refused int
	NoMicroVMs, Incompatible, Draining     int
	// Needs is what the incompatible nodes are not.
	Needs *nodepb.Needs
	// NoImage counts those that lack the extra image that Image names.
	NoImage int
	Image   string
	// Joining and NoStore count those that are not let in yet, or have been refused.
	Joining, NoStore int
	StoreProblem     string // of one of those
	Restarting       int
	// Pressed counts those that are short of memory or disk, and Pressure is what one says.
	Pressed  int
	Pressure string
	GPUs     GPUShortage
	// TemplateProblem is why one of NoTemplate could not prepare it, if it has tried.
	TemplateProblem string
	// Soon says that a node is restarting or has just started, or that this scheduler has.
	Soon bool
}

func (e *NoRoomError) Error() string {
	var causes []string
	count := func(n int, cause string) {
		if n > 0 {
			causes = append(causes, fmt.Sprintf("%d %s", n, cause))
		}
	}
	e.GPUs.describe(count)
	count(e.Full, "full")
	count(e.Pressed, "under pressure: "+e.Pressure)
	count(e.Draining, "draining")
	count(e.Unreachable, "unreachable")
	count(e.Restarting, "restarting")
	if e.TemplateProblem == "" {
		count(e.NoTemplate, "still preparing the template")
	} else {
		count(e.NoTemplate, "unable to prepare the template: "+e.TemplateProblem)
	}
	count(e.Refused, "refused")
	count(e.NoMicroVMs, "without microVMs, which this tenant needs")
	count(e.Incompatible, "without "+e.Needs.Describe()+", which the snapshot needs")
	count(e.NoImage, "where "+directorypb.ErrNotInstalled(e.Image).Error())
	count(e.Joining, "still joining")
	count(e.NoStore, "not let in: "+e.StoreProblem)
	if len(causes) == 0 {
		return "no node has joined"
	}
	return "no node can take the sandbox (" + strings.Join(causes, ", ") + ")"
}

// Passing reports whether waiting a moment might help.
func (e *NoRoomError) Passing() bool {
	passing := e.Unreachable + e.Restarting + e.NoTemplate + e.Joining
	lasting := e.Full + e.Pressed + e.Refused + e.Draining + e.NoMicroVMs + e.Incompatible + e.NoImage + e.NoStore
	return passing > 0 || lasting+e.GPUs.nodes() == 0
}

// Reserve picks the best node, or returns a *NoRoomError.
func (f *Fleet) Reserve(req Request) (*Reservation, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := search{Request: req, now: f.now()}
	if len(f.sorted) > fewNodes && req.GPUs == 0 { // few nodes have GPUs, and all of those are compared
		f.sample(&req, s.consider)
	}
	if s.best.node == nil {
		s.why = NoRoomError{Needs: req.From.GetNeeds(), Soon: len(f.nodes) == 0 && s.now.Sub(f.began) < nodepb.RestartWait}
		for _, n := range f.sorted {
			s.consider(n)
		}
	}
	best := s.best
	if best.node == nil {
		return nil, new(s.why)
	}
	r := &Reservation{
		Node: best.report.Node, Runtime: best.report.Platform.GetRuntime(),
		fleet: f, node: best.node, template: req.Template,
		costMB: best.costMB, warm: best.warm, gpus: req.GPUs, pending: &best.pending,
	}
	if req.Isolate {
		r.Runtime = api.IsolateRuntime(r.Runtime)
		r.pending = &best.pendingIsolates
	}
	*r.pending++
	best.pendingMB += r.costMB
	best.pendingGPUs += r.gpus
	if r.warm {
		best.pendingWarm[r.template]++
	}
	return r, nil
}

// A search holds the best node so far, and why others would not do.
type search struct {
	Request
	now  time.Time
	best candidate
	why  NoRoomError
}

func (s *search) consider(n *node) {
	req := &s.Request
	stock := n.report.Templates[req.Template]
	unprepared := stock == nil && req.Built != nil
	if req.From != nil {
		stock = &nodepb.Stock{CostMb: nodepb.CostMB(req.From.MemoryMb, req.From.Spec, n.report.ReserveMb)}
	} else if unprepared {
		stock = &nodepb.Stock{CostMb: nodepb.CostMB(0, req.Built.Template.GetSpec(), n.report.ReserveMb)}
	}
	if s.lacksGPUs(n) || s.rulesOut(n) || s.isAway(n) || s.lacksMeans(n, stock) {
		return
	}
	c := candidate{
		node:       n,
		costMB:     stock.CostMb,
		warm:       !req.BypassPool && stock.Warm > n.pendingWarm[req.Template],
		home:       n.report.Node == req.From.GetNode(),
		unprepared: unprepared && req.GPUs == 0, // which is booted anyway
		spareGPUs:  s.spareGPUs(n),
	}
	compare := c.compare
	if req.Isolate {
		c.affinity = affinity(req.Tenant, n.report.Node)
		compare = c.compareForIsolate
	}
	if s.best.node == nil || compare(s.best) < 0 {
		s.best = c
	}
}

// These three report whether a node cannot take the sandbox, and count the reason.

func (s *search) rulesOut(n *node) bool {
	req := &s.Request
	image := req.Built.GetTemplate().GetSpec().NeededExtraImage()
	switch {
	case req.From != nil && !req.From.Needs.MetBy(n.report):
		s.why.Incompatible++
	case image != "" && !slices.Contains(n.report.ExtraImages, image):
		s.why.NoImage++
		s.why.Image = image
	case req.MicroVMOnly && n.report.Platform.GetRuntime() != nodepb.Firecracker:
		s.why.NoMicroVMs++
	case slices.Contains(req.Draining, n.report.Node):
		s.why.Draining++
	case req.Refused[n.report.Node]:
		s.why.Refused++
	default:
		return false
	}
	return true
}

func (s *search) isAway(n *node) bool {
	isSilent := n.suspect || !n.reachable(s.now)
	isTriedAnyway := s.TryHome && n.report.Node == s.From.GetNode()
	switch {
	case s.now.Before(n.excused) && (isSilent || n.report.Stopping && !isTriedAnyway):
		s.why.Restarting++
		s.why.Soon = true
	case isSilent:
		s.why.Unreachable++
	default:
		return false
	}
	return true
}

// lacksMeans takes a nil stock if the node does not have the template.
func (s *search) lacksMeans(n *node, stock *nodepb.Stock) bool {
	req, why := &s.Request, &s.why
	roomMB := n.freeMB()
	if req.Displaced {
		roomMB += n.report.IdleMemoryMb
	}
	switch {
	case n.report.Pressure != "" && (req.From == nil || roomMB < stock.CostMb): // it may take a resume
		why.Pressed++
		why.Pressure = n.report.Pressure
	case n.report.StoreProblem != "":
		why.NoStore++
		why.StoreProblem = n.report.StoreProblem
	case req.StoreID == "" || n.report.StoreId != req.StoreID:
		why.Joining++
		why.Soon = why.Soon || n.isSettling(s.now, req.Template)
	case stock == nil:
		why.NoTemplate++
		why.Soon = why.Soon || n.isSettling(s.now, req.Template)
		why.TemplateProblem = cmp.Or(n.report.Problems[req.Template], why.TemplateProblem)
	case roomMB < stock.CostMb, req.Isolate && n.isolates() >= nodepb.MaxIsolates:
		why.Full++
	default:
		return false
	}
	return true
}

// Release ends a reservation, once the node's report covers the placement or
// the node has failed to answer. It may be called again, and on nil.
func (r *Reservation) Release() {
	if r == nil || r.node == nil {
		return
	}
	r.fleet.mu.Lock()
	defer r.fleet.mu.Unlock()
	*r.pending--
	r.node.pendingMB -= r.costMB
	r.node.pendingGPUs -= r.gpus
	if r.warm {
		r.node.pendingWarm[r.template]--
	}
	r.node = nil
}

func (n *node) freeMB() int64 { return n.report.FreeMemoryMb - n.pendingMB }

func (n *node) machines() uint32 { return n.report.Sandboxes - n.report.Isolates + n.pending }

func (n *node) isolates() uint32 { return n.report.Isolates + n.pendingIsolates }

type candidate struct {
	*node
	costMB int64
	warm   bool
	// home says that it took the snapshot, and likely need not fetch it.
	home bool
	// unprepared says that it would have to fetch and boot the template first.
	unprepared bool
	spareGPUs  uint32
	// affinity is set only for an isolate.
	affinity uint64
}

// preparing is about what that takes, in restores.
const preparing = 20

// compare is negative if c is the better place.
func (c candidate) compare(other candidate) int {
	return cmp.Or(
		cmp.Compare(c.shortages(), other.shortages()),
		cmp.Compare(c.spareGPUs, other.spareGPUs),
		cmp.Compare(c.wait(), other.wait()),
		cmp.Compare(c.pressure(), other.pressure()),
		cmp.Compare(c.perCPU(c.machines()), other.perCPU(other.machines())),
		cmp.Compare(c.report.Node, other.report.Node),
	)
}

// shortages counts what makes a node a last resort, however quickly it would start the sandbox.
func (c candidate) shortages() (count int) {
	if c.report.Pressure != "" {
		count++
	}
	if c.freeMB() < c.costMB { // it would suspend others
		count++
	}
	return count
}

// wait is how long the user would wait, in restores.
func (c candidate) wait() float64 {
	if c.warm || c.home {
		return 0
	}
	wait := 1 + c.perCPU(c.report.Starting+c.pending)
	if c.unprepared {
		wait += preparing
	}
	return wait
}

// pressure counts the resources that are nine tenths used. Finer measures are
// too noisy to spread load by.
func (c candidate) pressure() (count int) {
	if c.freeMB()*10 < c.report.MemoryMb {
		count++
	}
	if c.report.FreeCpuMillis*10 < c.report.CpuMillis {
		count++
	}
	if c.report.FreeDiskMb*10 < c.report.DiskMb {
		count++
	}
	return count
}

func (c candidate) perCPU(n uint32) float64 {
	return float64(n) * 1000 / float64(max(c.report.CpuMillis, 1))
}
