package homes

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	// maxMoves bounds the volumes that are fetched ahead at once, not counting those that are stuck.
	maxMoves = 16
	// handOverTimeout is how long a volume goes unserved for its last copy. It is served again
	// after that, and the move is tried anew after retryAfter.
	handOverTimeout = 20 * time.Second
	retryAfter      = 30 * time.Second
	maxNameBytes    = 128
)

// A Change is a volume's next record. Old is nil for a volume that is new to the record.
type Change struct {
	Old, New *volumepb.Volume
	// Event is worth a line in the log, unless it is empty.
	Event string
}

// A move is kept only in memory. A new leader starts it again.
type move struct {
	to string // empty while there is no node for it
	// since is when to was chosen.
	since        time.Time
	leavingSince time.Time // zero unless the home has been told to hand the volume over
	notBefore    time.Time // for the next try of that
	problem      string
}

// Decide ends a round. A change that is not committed is returned again by a later round.
func (p *Planner) Decide() (changes []Change) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.moves, func(id string, _ *move) bool { return !p.byID[id].GetLive() })
	changes = p.unrecorded()
	decided := map[string]bool{}
	for _, change := range changes {
		decided[change.New.Id] = true
	}
	for _, v := range p.view.Volumes {
		if !v.Live || decided[v.Id] {
			continue
		}
		next := proto.CloneOf(v)
		event := p.advance(next)
		p.forgetFormer(next)
		if !proto.Equal(next, v) {
			changes = append(changes, Change{v, next, event})
		}
	}
	p.problems = p.findProblems()
	if len(changes) > 0 {
		p.Hurry()
	}
	return changes
}

// advance changes a volume's record, if the reports call for that.
func (p *Planner) advance(v *volumepb.Volume) (event string) {
	home, found := p.view.Nodes[v.Node], p.atHome(v)
	if !p.node(v.Node).current {
		found = nil
	}
	switch {
	case found != nil && v.Arriving:
		return p.finishArrival(v, found.Origin)
	case p.isLost(v), found != nil && home.Draining:
		return p.move(v, found)
	case v.Arriving:
		arrival := p.statusIn(v.Node, v.Id, volumepb.Status_STATE_ARRIVING)
		if v.HandedOver && arrival.GetProblem() == "" {
			p.Hurry()
		}
	}
	if m := p.moves[v.Id]; m != nil && (found != nil || !home.Draining) {
		delete(p.moves, v.Id)
	}
	return ""
}

// isLost reports whether a volume has to come back from the store, since its home cannot hand it over.
func (p *Planner) isLost(v *volumepb.Volume) bool {
	n, home := p.node(v.Node), p.view.Nodes[v.Node]
	switch {
	case v.Node == NoNode, home.Removed, n.silent > p.view.Grace:
		return true
	case !n.current, p.atHome(v) != nil:
		return false
	case v.Arriving: // a drain is how an operator gets it off a node that cannot take it
		return home.Draining && p.statusIn(v.Node, v.Id, volumepb.Status_STATE_ARRIVING).GetProblem() != ""
	}
	return p.statusIn(v.Node, v.Id, volumepb.Status_STATE_UNREADABLE) == nil
}

func (p *Planner) finishArrival(v *volumepb.Volume, origin *volumepb.Origin) (event string) {
	v.Arriving, v.HandedOver = false, false
	for _, former := range v.Former {
		if former.CopyUnixNs == 0 {
			former.CopyUnixNs = origin.GetCopyUnixNs()
		}
	}
	if !origin.GetMayLackWrites() || v.Loss.GetCopyUnixNs() == origin.CopyUnixNs {
		return "a volume has a new home, and has lost nothing"
	}
	v.Loss = &volumepb.Loss{UnixMs: p.view.Now.UnixMilli(), CopyUnixNs: origin.CopyUnixNs}
	return "a volume has come back from its copy of " + formatNs(origin.CopyUnixNs) + ", and may have lost later writes"
}

// move takes a volume one step towards its next home. found is nil if the home is lost.
func (p *Planner) move(v *volumepb.Volume, found *volumepb.Status) (event string) {
	m := p.moves[v.Id]
	if m == nil {
		if p.movesUnderWay() >= maxMoves {
			return ""
		}
		m = &move{}
		p.moves[v.Id] = m
	}
	if !p.fetchAhead(v, m) {
		m.leavingSince = time.Time{}
		return ""
	}
	if found != nil && !p.handOver(m, found) {
		return ""
	}

	delete(p.moves, v.Id)
	if v.Node != NoNode {
		v.Former = append(v.Former, &volumepb.Leftover{VolumeId: v.Id, Epoch: v.Epoch, Node: v.Node})
	}
	// By the clock, so that it is also above the epochs which a restored record has forgotten.
	v.Epoch = max(v.Epoch+1, uint64(p.view.Now.UnixMilli()))
	v.Node, v.Address, v.Arriving, v.HandedOver = m.to, p.view.Nodes[m.to].Address, true, found != nil
	if found == nil {
		return "a volume's home is lost, and it is coming back from the store"
	}
	return ""
}

func (p *Planner) movesUnderWay() (count int) {
	for _, m := range p.moves {
		if m.problem == "" {
			count++
		}
	}
	return count
}

// fetchAhead reports whether the next home has a copy.
func (p *Planner) fetchAhead(v *volumepb.Volume, m *move) bool {
	h := p.statusIn(m.to, v.Id, volumepb.Status_STATE_FETCHING, volumepb.Status_STATE_FETCHED)
	hasFailed := h.GetProblem() != "" && p.view.Now.Sub(m.since) > retryAfter
	if !p.view.Nodes[m.to].isOpen() || hasFailed {
		m.to, m.since, m.problem = p.chooseNode(v, m.to), p.view.Now, h.GetProblem()
		if m.to == "" {
			m.problem = "no other node can take it"
		} else {
			p.Hurry()
		}
		return false
	}
	if h.GetProblem() != "" {
		m.problem = fmt.Sprintf("node %s cannot fetch it: %s", m.to, h.Problem)
		return false
	}
	if p.view.Now.After(m.notBefore) {
		m.problem = ""
	}
	return p.node(m.to).current && h.GetState() == volumepb.Status_STATE_FETCHED
}

// chooseNode prefers the volume's own home, and then the node with the fewest. It takes the
// one that has failed only if there is no other.
func (p *Planner) chooseNode(v *volumepb.Volume, failed string) (best string) {
	counts := map[string]int{}
	for _, other := range p.view.Volumes {
		counts[other.Node]++
	}
	for _, m := range p.moves {
		counts[m.to]++
	}
	counts[v.Node], counts[failed] = -1, MaxPerNode-1
	for _, name := range slices.Sorted(maps.Keys(p.view.Nodes)) {
		if p.view.Nodes[name].isOpen() && counts[name] < MaxPerNode && (best == "" || counts[name] < counts[best]) {
			best = name
		}
	}
	return best
}

// handOver reports whether the home has stopped serving the volume, and the store has all of it.
func (p *Planner) handOver(m *move, found *volumepb.Status) bool {
	now, isLeaving := p.view.Now, !m.leavingSince.IsZero()
	switch {
	case isLeaving && found.State == volumepb.Status_STATE_HANDED_OVER:
		return true
	case found.Problem != "":
		m.leavingSince, m.problem = time.Time{}, "its home cannot copy it: "+found.Problem
	case isLeaving && now.Sub(m.leavingSince) > handOverTimeout:
		m.leavingSince, m.notBefore = time.Time{}, now.Add(retryAfter)
		m.problem = "its last copy took too long; it is tried again"
	case isLeaving:
		p.Hurry()
	case now.After(m.notBefore) && !isBehind(found):
		m.leavingSince = now
		p.Hurry()
	}
	return false
}

// leftover returns what a node has reported of a volume's earlier epoch, or nil.
func (p *Planner) leftover(name, id string, epoch uint64) *volumepb.Leftover {
	for _, left := range p.node(name).report.GetLeftovers() {
		if left.VolumeId == id && left.Epoch == epoch {
			return left
		}
	}
	return nil
}

// isObsolete reports whether a former home has nothing that the next did not begin with.
func (p *Planner) isObsolete(v *volumepb.Volume, former *volumepb.Leftover) bool {
	left := p.leftover(former.Node, v.Id, former.Epoch)
	return former.CopyUnixNs != 0 && left.GetCopyUnixNs() == former.CopyUnixNs
}

// forgetFormer drops the former homes that have nothing left.
func (p *Planner) forgetFormer(v *volumepb.Volume) {
	if v.Arriving {
		return
	}
	v.Former = slices.DeleteFunc(v.Former, func(former *volumepb.Leftover) bool {
		files := p.files(former.Node, v.Id)
		hasFiles := files != nil && files.Epoch == former.Epoch || p.leftover(former.Node, v.Id, former.Epoch) != nil
		return p.view.Nodes[former.Node].Removed || p.node(former.Node).current && !hasFiles
	})
}

// unrecorded returns the changes for what nodes have, and the record does not know of.
func (p *Planner) unrecorded() (changes []Change) {
	taken := Names{}
	for _, v := range p.view.Volumes {
		taken.Add(v)
	}
	for name, n := range p.nodes {
		if !n.current {
			continue
		}
		for id := range n.statuses {
			if change, ok := p.adopt(name, p.files(name, id), taken); ok {
				changes = append(changes, change)
			}
		}
		for _, left := range n.report.Leftovers {
			if change, ok := p.recoverWrites(name, left, taken); ok {
				changes = append(changes, change)
			}
		}
	}
	return changes
}

// adopt believes a node over a record that has gone back in time. found may be nil.
func (p *Planner) adopt(name string, found *volumepb.Status, taken Names) (_ Change, ok bool) {
	old := p.byID[found.GetVolumeId()]
	var next *volumepb.Volume
	switch {
	case old == nil && found.GetVolume() != nil:
		next = proto.CloneOf(found.Volume)
		taken.Reserve(next, "found")
	case old.GetLive() && (found.Epoch > old.Epoch || found.Epoch == old.Epoch && old.Node == NoNode):
		next = proto.CloneOf(old)
	default:
		return Change{}, false
	}
	next.Node, next.Address, next.Epoch = name, p.view.Nodes[name].Address, found.Epoch
	next.Live, next.Arriving, next.HandedOver = true, false, false
	return Change{old, next, "a node has a volume that the record did not know to be there; it is on record now"}, true
}

// recoverWrites makes a volume of a leftover that has writes which the next home did not get.
func (p *Planner) recoverWrites(name string, left *volumepb.Leftover, taken Names) (_ Change, ok bool) {
	v := p.byID[left.VolumeId]
	if !v.GetLive() || v.Arriving || left.Epoch >= v.Epoch {
		return Change{}, false
	}
	from := &volumepb.Leftover{VolumeId: v.Id, Epoch: left.Epoch, Node: name}
	isObsolete := func(former *volumepb.Leftover) bool {
		return former.Node == name && former.Epoch == left.Epoch && p.isObsolete(v, former)
	}
	isRecovered := func(other *volumepb.Volume) bool { return proto.Equal(other.RecoveredFrom, from) }
	if slices.ContainsFunc(v.Former, isObsolete) || slices.ContainsFunc(p.view.Volumes, isRecovered) {
		return Change{}, false
	}
	recovered := &volumepb.Volume{
		Id: p.view.NewID(), Tenant: v.Tenant, Name: v.Name, LimitBytes: v.LimitBytes, CreatedUnixMs: p.view.Now.UnixMilli(),
		Node: name, Address: p.view.Nodes[name].Address, Epoch: left.Epoch, Live: true, RecoveredFrom: from,
	}
	taken.Reserve(recovered, "recovered")
	return Change{New: recovered, Event: "a former home has writes that were never copied; they are in a new volume"}, true
}

// Names are those of tenants' live volumes.
type Names map[[2]string]bool

// Add notes a volume's name, if it is live.
func (n Names) Add(v *volumepb.Volume) {
	if v.Live {
		n[[2]string{v.Tenant, v.Name}] = true
	}
}

// Reserve notes a volume's name. If that is taken, it first gives it a suffix, and if need be a number.
func (n Names) Reserve(v *volumepb.Volume, suffix string) {
	base := v.Name
	for i := 1; n[[2]string{v.Tenant, v.Name}]; i++ {
		tail := "-" + suffix
		if i > 1 {
			tail = fmt.Sprintf("-%s-%d", suffix, i)
		}
		v.Name = base[:min(len(base), maxNameBytes-len(tail))] + tail
	}
	n[[2]string{v.Tenant, v.Name}] = true
}
