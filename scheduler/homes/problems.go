package homes

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	// CopyWithin is how soon a change is to be in the store.
	CopyWithin = 10 * time.Second
	// lossShownFor is how long lost writes count as a problem.
	lossShownFor = 24 * time.Hour
)

// A Kind of problem can be a metric's label.
type Kind string

// These are all the kinds.
const (
	// NoCopy is a volume that would be lost with its home.
	NoCopy Kind = "no_copy"
	// Behind is one that would lose more than CopyWithin of writes.
	Behind Kind = "behind"
	// Unavailable is one that no node serves.
	Unavailable Kind = "unavailable"
	// LostWrites is one that has lately come back from a copy which may lack some.
	LostWrites Kind = "lost_writes"
)

// A Problem is something that an operator should know of a volume.
type Problem struct {
	Volume *volumepb.Volume
	Kind   Kind
	// Text is a whole clause, which names the volume.
	Text string
}

func isBehind(h *volumepb.Status) bool { return h.BehindMs > CopyWithin.Milliseconds() }

func formatNs(unixNs int64) string { return time.Unix(0, unixNs).UTC().Format(time.RFC3339) }

// Problems are as of the last round, in the order of the volumes' IDs.
func (p *Planner) Problems() []Problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.problems)
}

func (p *Planner) findProblems() (all []Problem) {
	recovered := map[string]*volumepb.Volume{}
	for _, v := range p.view.Volumes {
		if from := v.RecoveredFrom.GetVolumeId(); v.Live && v.CreatedUnixMs > recovered[from].GetCreatedUnixMs() {
			recovered[from] = v
		}
	}
	for _, v := range p.view.Volumes {
		if !v.Live {
			continue
		}
		add := func(kind Kind, text string) {
			all = append(all, Problem{v, kind, fmt.Sprintf("volume %s/%s %s", v.Tenant, v.Name, text)})
		}
		if kind, text := p.stateOf(v); kind != "" {
			add(kind, text)
		}
		if p.view.Now.Sub(time.UnixMilli(v.Loss.GetUnixMs())) < lossShownFor {
			text := "came back from its copy of " + formatNs(v.Loss.CopyUnixNs) + ", and may have lost later writes"
			if other := recovered[v.Id]; other.GetCreatedUnixMs() >= v.Loss.UnixMs {
				text += "; volume " + other.Name + " has them"
			}
			add(LostWrites, text)
		}
	}
	slices.SortStableFunc(all, func(a, b Problem) int { return cmp.Compare(a.Volume.Id, b.Volume.Id) })
	return all
}

// stateOf returns no kind if the volume is served, and its copy is up to date.
func (p *Planner) stateOf(v *volumepb.Volume) (Kind, string) {
	n, found := p.node(v.Node), p.atHome(v)
	var why string
	if m := p.moves[v.Id]; m != nil {
		why = m.problem
	}
	because := func(text, problem string) string {
		if problem == "" {
			return text
		}
		return text + ": " + problem
	}
	unreadable := p.statusIn(v.Node, v.Id, volumepb.Status_STATE_UNREADABLE)
	switch {
	case p.isLost(v):
		return Unavailable, because("has lost its home, and waits to come back from the store", why)
	case n.silent > CopyWithin:
		return Unavailable, fmt.Sprintf("is on node %s, which is silent; it comes back from the store after %s of that",
			v.Node, p.view.Grace)
	case p.view.Now.Sub(n.heard) > CopyWithin && n.silent == 0:
		return NoCopy, fmt.Sprintf("is not known to have a copy, since node %s does not report on its volumes; "+
			"upgrade or restart it", v.Node)
	case unreadable != nil:
		return Unavailable, because("cannot be read on node "+v.Node, unreadable.Problem)
	case v.Arriving:
		why = p.statusIn(v.Node, v.Id, volumepb.Status_STATE_ARRIVING).GetProblem()
		if why != "" || !v.HandedOver {
			return Unavailable, because("is being fetched from the store by node "+v.Node, why)
		}
	case found == nil:
	case found.CopyUnixNs == 0 && isBehind(found):
		return NoCopy, because("has no copy in the store yet, and would be lost with node "+v.Node, found.Problem)
	case isBehind(found):
		behind := (time.Duration(found.BehindMs) * time.Millisecond).Round(time.Second)
		return Behind, because(fmt.Sprintf("has %s of changes that the store lacks", behind), found.Problem)
	case found.Problem != "":
		return Behind, because("cannot be compared with its copy", found.Problem)
	}
	return "", ""
}

// Stuck says why volumes have not left the nodes that are draining, by ID.
func (p *Planner) Stuck() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	stuck := map[string]string{}
	for id, m := range p.moves {
		if v := p.byID[id]; m.problem != "" && p.view.Nodes[v.GetNode()].Draining {
			stuck[id] = fmt.Sprintf("volume %s/%s cannot move: %s", v.Tenant, v.Name, m.problem)
		}
	}
	return stuck
}
