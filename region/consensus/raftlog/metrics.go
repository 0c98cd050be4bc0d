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
	gauge := func(name, help string, value uint64) { s.Gauge(name, help, float64(value), "group", group) }
	s.Flag("skerry_raft_leader", "Whether this scheduler leads the group.", l.Leads(), "group", group)
	s.Flag("skerry_raft_has_leader", "Whether it knows of a leader.", leader != "", "group", group)
	gauge("skerry_raft_term", "The group's term, which each election raises.", l.raft.CurrentTerm())
	gauge("skerry_raft_applied_index", "The last entry that this scheduler has applied.", l.raft.AppliedIndex())
	gauge("skerry_raft_voters", "The group's voters, dead or alive.", countVoters(l.raft))
}

func countVoters(r *raft.Raft) (voters uint64) {
	for _, server := range r.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	return voters
}
