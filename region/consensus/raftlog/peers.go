package raftlog

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"skerry.dev/skerry/proto/directorypb"
)

const (
	probeTimeout = 2 * time.Second
	// maxLag is how many entries a newcomer may lack when it gets a vote.
	maxLag = 256
)

// A Peer is one of the group.
type Peer struct {
	Name, Address string
	// Voting is false of a newcomer until it has caught up.
	Voting bool
}

// Peers returns the group as this voter knows it. There are none before it has been added.
func (l *Log) Peers() (peers []Peer) {
	for _, server := range l.raft.GetConfiguration().Configuration().Servers {
		address, err := l.addresses.ServerAddr(server.ID)
		if err != nil {
			address = server.Address
		}
		peers = append(peers, Peer{string(server.ID), string(address), server.Suffrage == raft.Voter})
	}
	return peers
}

// Found starts a group of this voter alone, unless it has been in one.
func (l *Log) Found() error {
	if !l.era.mayFound() {
		return nil
	}
	err := l.raft.BootstrapCluster(raft.Configuration{Servers: []raft.Server{l.self}}).Error()
	if errors.Is(err, raft.ErrCantBootstrap) {
		return nil
	}
	return err
}

// Steer has the leader take one step from the group that there is to the one that is
// wanted, and says which, or "" if none can be taken now. No step costs the group its
// majority: a newcomer votes only once it has the log, and a voter leaves only if most
// of the others answer.
func (l *Log) Steer(want []*directorypb.Member) (step string, _ error) {
	peers := l.Peers()
	for _, m := range want {
		if !slices.ContainsFunc(peers, func(p Peer) bool { return p.Name == m.Name }) {
			return "adding " + m.Name, l.raft.AddNonvoter(raft.ServerID(m.Name), raft.ServerAddress(m.Address), 0, enqueueTimeout).Error()
		}
	}
	isWanted := func(p Peer) bool { return directorypb.Find(want, p.Name) != nil }
	if !slices.ContainsFunc(peers, func(p Peer) bool { return !p.Voting || !isWanted(p) }) {
		return l.recordAddresses(peers)
	}
	committed, indexes := l.raft.CommitIndex(), l.probe(peers)
	for _, p := range peers {
		if isWanted(p) && !p.Voting && indexes[p.Name] > 0 && indexes[p.Name]+maxLag >= committed {
			return "giving " + p.Name + " a vote", l.raft.AddVoter(raft.ServerID(p.Name), raft.ServerAddress(p.Address), 0, enqueueTimeout).Error()
		}
	}
	for _, p := range peers {
		switch {
		case isWanted(p) || p.Voting && !majorityWithout(p.Name, peers, indexes):
		case p.Name == string(l.self.ID):
			return "handing over, in order to leave", l.raft.LeadershipTransfer().Error()
		default:
			return "removing " + p.Name, l.raft.RemoveServer(raft.ServerID(p.Name), 0, enqueueTimeout).Error()
		}
	}
	return "", nil
}

// recordAddresses keeps those in the log true, since a newcomer knows no others.
func (l *Log) recordAddresses(voters []Peer) (step string, _ error) {
	for _, server := range l.raft.GetConfiguration().Configuration().Servers {
		i := slices.IndexFunc(voters, func(p Peer) bool { return p.Name == string(server.ID) })
		if i >= 0 && voters[i].Address != string(server.Address) {
			address := raft.ServerAddress(voters[i].Address)
			return fmt.Sprintf("moving %s to %s", server.ID, address), l.raft.AddVoter(server.ID, address, 0, enqueueTimeout).Error()
		}
	}
	return "", nil
}

func majorityWithout(name string, peers []Peer, indexes map[string]uint64) bool {
	var voters, answering int
	for _, p := range peers {
		if p.Voting && p.Name != name {
			voters++
			if indexes[p.Name] > 0 {
				answering++
			}
		}
	}
	return answering > voters/2
}

// probe returns the last index of each peer that answers.
func (l *Log) probe(peers []Peer) map[string]uint64 {
	indexes := map[string]uint64{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, p := range peers {
		wg.Go(func() {
			index, err := l.transport.AskLastIndex(p.Address)
			if err != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			indexes[p.Name] = index
		})
	}
	wg.Wait()
	return indexes
}
