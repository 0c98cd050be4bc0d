package raftlog

import (
	"github.com/hashicorp/raft"

	"skerry.dev/skerry/region/telemetry"
)

// Leads reports whether this voter takes itself to be the leader.
func (l *Log) Leads() bool { return l.raft.State() == raft.Leader }

// Measure gives this voter's view of its group.
func (l *Log) Measure(s telemetry.Scrape, group string) {
	_, leader := l.raft.LeaderWithID()
	s.Flag("skerry_raft_leader", "Whether this scheduler leads the group.", l.Leads(), "group", group)
	s.Flag("skerry_raft_has_leader", "Whether it knows of a leader.", leader != "", "group", group)
	s.Gauge("skerry_raft_term", "The group's term, which each election raises.", float64(l.raft.CurrentTerm()), "group", group)
	s.Gauge("skerry_raft_applied_index", "The last entry that this scheduler has applied.", float64(l.raft.AppliedIndex()), "group", group)
	s.Gauge("skerry_raft_voters", "The group's voters, dead or alive.", float64(countVoters(l.raft)), "group", group)
}

func countVoters(r *raft.Raft) (voters int) {
	for _, server := range r.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	return voters
}
