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

// A Peer is a member of the Raft group.
type Peer struct {
	Name, Address string
	// Voting is false for a newcomer until it has caught up.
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
	if !l.incarnation.mayFound() {
		return nil
	}
	err := l.raft.BootstrapCluster(raft.Configuration{Servers: []raft.Server{l.self}}).Error()
	if errors.Is(err, raft.ErrCantBootstrap) {
		return nil
	}
	return err
}

// ReconcileVoters takes one step from the present group towards the wanted one. Only the leader
// can. It returns a description of the step, or "" if none can be taken now.
//
// No step costs the group its majority: a newcomer votes only once it has the log, and a voter
// leaves only if most of the others answer.
func (l *Log) ReconcileVoters(want []*directorypb.Member) (step string, _ error) {
	peers := l.Peers()
	for _, m := range want {
		if !slices.ContainsFunc(peers, func(p Peer) bool { return p.Name == m.Name }) {
			server := serverOf(m)
			return "adding " + m.Name, l.raft.AddNonvoter(server.ID, server.Address, 0, enqueueTimeout).Error()
		}
	}
	isWanted := func(p Peer) bool { return directorypb.Find(want, p.Name) != nil }
	if !slices.ContainsFunc(peers, func(p Peer) bool { return !p.Voting || !isWanted(p) }) {
		return l.recordAddresses(peers)
	}
	committed := l.raft.CommitIndex()
	indexes := l.probe(peers)
	for _, p := range peers {
		hasCaughtUp := indexes[p.Name] > 0 && indexes[p.Name]+maxLag >= committed
		if isWanted(p) && !p.Voting && hasCaughtUp {
			err := l.raft.AddVoter(raft.ServerID(p.Name), raft.ServerAddress(p.Address), 0, enqueueTimeout).Error()
			return "giving " + p.Name + " a vote", err
		}
	}
	for _, p := range peers {
		isNeeded := p.Voting && !majorityWithout(p.Name, peers, indexes)
		if !isWanted(p) && !isNeeded {
			return l.remove(p.Name)
		}
	}
	return "", nil
}

// remove takes a peer out of the group. A leader hands over first, and its successor removes it.
func (l *Log) remove(name string) (step string, _ error) {
	if name == string(l.self.ID) {
		return "handing over, in order to leave", l.raft.LeadershipTransfer().Error()
	}
	return "removing " + name, l.raft.RemoveServer(raft.ServerID(name), 0, enqueueTimeout).Error()
}

// recordAddresses keeps the addresses in the log up to date, since a newcomer knows no others.
func (l *Log) recordAddresses(voters []Peer) (step string, _ error) {
	for _, server := range l.raft.GetConfiguration().Configuration().Servers {
		i := slices.IndexFunc(voters, func(p Peer) bool { return p.Name == string(server.ID) })
		if i >= 0 && voters[i].Address != string(server.Address) {
			address := raft.ServerAddress(voters[i].Address)
			err := l.raft.AddVoter(server.ID, address, 0, enqueueTimeout).Error()
			return fmt.Sprintf("moving %s to %s", server.ID, address), err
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
