// Package homes decides which node is the home of each of a region's volumes. It does no
// input or output. The leader runs it in rounds: it sends each node the planner's assignment,
// gives the planner the nodes' reports, and commits the changes that it gets back.
//
// A volume moves in three steps:
//
//  1. The next home fetches the store's copy ahead. Until it has, nothing changes, so a
//     volume without a copy stays with its home.
//  2. In a drain, the home stops serving the volume and copies it for the last time.
//  3. The record names the next home under a higher epoch. That fetches the rest, and serves it.
package homes

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	// MaxPerNode keeps an assignment within one message.
	MaxPerNode = 4096
	// NoNode is the home of a volume that was found in the store, until it gets one. It is
	// no node's name, and is not empty, since that means a deleted volume to a mount.
	NoNode = "-"
)

// A Node is what the leader knows of one.
type Node struct {
	Address string
	// Incarnation changes when its agent restarts.
	Incarnation uint64
	Reachable   bool
	// HasStore says that it uses the region's store.
	HasStore          bool
	Draining, Removed bool
}

func (n Node) isOpen() bool { return n.Reachable && n.HasStore && !n.Draining && !n.Removed }

// A View is the region at the start of a round.
type View struct {
	Now time.Time
	// Grace is how long a silent home is waited for.
	Grace time.Duration
	// Volumes are all those on record, live or not.
	Volumes []*volumepb.Volume
	// Nodes may lack one that has never been heard.
	Nodes map[string]Node
	// Mounted has the IDs of the volumes that each node's sandboxes mount.
	Mounted map[string][]string
	// NewID returns that of a new volume.
	NewID func() string
}

// A Planner is for one term of a leader. The zero value is ready, and is safe for concurrent use.
type Planner struct {
	hurry atomic.Bool

	mu    sync.Mutex
	view  View
	byID  map[string]*volumepb.Volume
	nodes map[string]*node
	moves map[string]*move // by volume
	// problems are found when a round ends, since its reports are incomplete until then.
	problems []Problem
}

type node struct {
	// report is the last that it has sent, and heard is when.
	report   *volumepb.Report
	statuses map[string][]*volumepb.Status // of that report, by volume
	heard    time.Time
	// current says that the report answers this round's assignment.
	current bool
	// asked is the incarnation that was last sent an assignment, if wasAsked.
	asked    uint64
	wasAsked bool
	// silent adds up rounds, so that a leader that was itself stalled does not blame the node.
	silent time.Duration
}

// maxRound is the most that one round counts for.
const maxRound = 5 * time.Second

func (p *Planner) node(name string) *node {
	if p.nodes[name] == nil {
		p.nodes[name] = &node{heard: p.view.Now}
	}
	return p.nodes[name]
}

// Hurry asks for the next round at once.
func (p *Planner) Hurry() { p.hurry.Store(true) }

// IsHurried reports whether a user may be waiting for the next round.
func (p *Planner) IsHurried() bool { return p.hurry.Load() }

// Begin starts a round, and returns the assignment of each node that has to get one.
func (p *Planner) Begin(view View) map[string]*volumepb.Assignment {
	p.hurry.Store(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.nodes == nil {
		p.view, p.nodes, p.moves = view, map[string]*node{}, map[string]*move{}
	}
	elapsed := min(view.Now.Sub(p.view.Now), maxRound)
	p.view, p.byID = view, map[string]*volumepb.Volume{}
	for _, v := range view.Volumes {
		p.byID[v.Id] = v
		p.node(v.Node)
	}
	for name := range view.Nodes {
		p.node(name)
	}
	for name, n := range p.nodes {
		n.current, n.silent = false, n.silent+elapsed
		if view.Nodes[name].Reachable {
			n.silent = 0
		}
	}

	assignments := p.assign()
	for name, assignment := range assignments {
		n, known := p.node(name), view.Nodes[name]
		if !known.Reachable {
			delete(assignments, name)
			continue
		}
		assignment.Ticket, n.asked, n.wasAsked = n.report.GetTicket(), known.Incarnation, true
	}
	return assignments
}

func (p *Planner) assign() map[string]*volumepb.Assignment {
	all := map[string]*volumepb.Assignment{}
	of := func(name string) *volumepb.Assignment {
		if all[name] == nil {
			all[name] = &volumepb.Assignment{}
		}
		return all[name]
	}
	for _, v := range p.view.Volumes {
		if !v.Live {
			continue
		}
		home := of(v.Node)
		home.Homes = append(home.Homes, v)
		for _, former := range v.Former {
			assignment := of(former.Node)
			if p.isObsolete(v, former) {
				assignment.Discard = append(assignment.Discard, former)
			}
		}
		m := p.moves[v.Id]
		if m == nil || m.to == "" {
			continue
		}
		of(m.to).Incoming = append(of(m.to).Incoming, &volumepb.Volume{Id: v.Id, Tenant: v.Tenant})
		if !m.leavingSince.IsZero() {
			home.Leaving = append(home.Leaving, v.Id)
		}
	}

	for name, n := range p.nodes {
		for _, id := range p.needRoutes(name) {
			of(name).Routes = append(of(name).Routes, p.route(id))
		}
		// Each agent is asked at least once, since it may have volumes that are not on record.
		isNew := !n.wasAsked || n.asked != p.view.Nodes[name].Incarnation
		if isNew || len(n.statuses)+len(n.report.GetLeftovers()) > 0 {
			of(name)
		}
	}
	return all
}

// needRoutes returns the volumes whose homes a node has to know: those that its sandboxes have
// mounted, and those that it has something of without being their home.
func (p *Planner) needRoutes(name string) []string {
	ids := slices.Clone(p.view.Mounted[name])
	for id := range p.nodes[name].statuses {
		if v := p.byID[id]; v != nil && v.Node != name {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (p *Planner) route(id string) *volumepb.Mount {
	v := p.byID[id]
	if !v.GetLive() {
		return &volumepb.Mount{VolumeId: id}
	}
	route := &volumepb.Mount{VolumeId: id, Node: v.Node, Address: v.Address, Epoch: v.Epoch}
	if address := p.view.Nodes[v.Node].Address; address != "" {
		route.Address = address
	}
	return route
}

// Observe takes in a node's answer to this round's assignment.
func (p *Planner) Observe(name string, report *volumepb.Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.node(name)
	n.report, n.heard, n.current = report, p.view.Now, report.Followed
	n.statuses = map[string][]*volumepb.Status{}
	for _, h := range report.Statuses {
		n.statuses[h.VolumeId] = append(n.statuses[h.VolumeId], h)
	}
	if !report.Followed {
		p.Hurry() // the node has no leases from the leader until it has
	}
}

// statusIn returns what a node last reported of a volume in one of those states, or nil.
func (p *Planner) statusIn(name, id string, states ...volumepb.Status_State) *volumepb.Status {
	for _, h := range p.node(name).statuses[id] {
		if slices.Contains(states, h.State) {
			return h
		}
	}
	return nil
}

// files returns a node's status of a volume that it has the files of, or nil.
func (p *Planner) files(name, id string) *volumepb.Status {
	return p.statusIn(name, id, volumepb.Status_STATE_SERVING, volumepb.Status_STATE_HANDED_OVER)
}

// atHome is files, for the home and the epoch on record.
func (p *Planner) atHome(v *volumepb.Volume) *volumepb.Status {
	if h := p.files(v.Node, v.Id); h != nil && h.Epoch == v.Epoch {
		return h
	}
	return nil
}

// Has reports whether a node has said that it has a volume's files.
func (p *Planner) Has(name string, v *volumepb.Volume) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.nodes != nil && v.Node == name && p.atHome(v) != nil
}
