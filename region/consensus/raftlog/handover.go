package raftlog

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// HandOver transfers the lead to another voter, if this one leads and another is able to. It takes
// a few election timeouts at most. If it fails, the others hold an election once this one stops.
func (l *Log) HandOver() {
	timeout := l.raft.ReloadableConfig().ElectionTimeout
	group := l.raft.GetConfiguration()
	if l.raft.State() != raft.Leader || group.Error() != nil {
		return
	}
	// Raft's own choice is the one with the longest log, which may have died since.
	giveUp := time.Now().Add(2 * timeout)
	for _, other := range group.Configuration().Servers {
		if !time.Now().Before(giveUp) {
			return
		}
		if other.ID == l.self.ID || other.Suffrage != raft.Voter {
			continue
		}
		if err := l.raft.LeadershipTransferToServer(other.ID, other.Address).Error(); err == nil {
			l.awaitLeader(timeout) // it may need our vote
			return
		}
	}
}

func (l *Log) awaitLeader(timeout time.Duration) {
	for giveUp := time.Now().Add(timeout); time.Now().Before(giveUp); time.Sleep(5 * time.Millisecond) {
		if _, id := l.raft.LeaderWithID(); id != "" {
			return
		}
	}
}

// A Position is how far one voter has got.
type Position struct {
	// Leading and Following are both false while it knows of no leader, or has no vote.
	Leading, Following bool
	// Stored is the index of its last entry, and Committed that of the last one which it knows to be final.
	Stored, Committed uint64
}

// Position returns this voter's position, without waiting for the others.
func (l *Log) Position() Position {
	_, leader := l.raft.LeaderWithID()
	leading := l.raft.State() == raft.Leader
	votes := slices.ContainsFunc(l.Peers(), func(p Peer) bool { return p.Name == string(l.self.ID) && p.Voting })
	return Position{
		Leading:   leading,
		Following: leader != "" && !leading && votes,
		Stored:    l.raft.LastIndex(),
		Committed: l.raft.CommitIndex(),
	}
}
