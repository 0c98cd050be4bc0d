package sim

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"
)

// raftTimeout is how long the real transport waits for a silent voter.
const raftTimeout = 5 * time.Second

// A raftGroup is one region's, or the federation.
type raftGroup struct {
	world *world
	name  string
	// entry is the type of its log's entries.
	entry proto.Message
	// leader is the last voter to have sent entries.
	leader atomic.Pointer[process]

	mu     sync.Mutex
	voters map[*process]*voter
	disks  map[*process]*disk
	noted  [2]uint64 // the term and the index of the last entry in the history
}

func newRaftGroup(w *world, name string, entry proto.Message) *raftGroup {
	return &raftGroup{world: w, name: name, entry: entry, voters: map[*process]*voter{}, disks: map[*process]*disk{}}
}

// join gives a scheduler that starts its transport, and its disk as the last life left it.
func (g *raftGroup) join(l *life) (*voter, *disk) {
	g.mu.Lock()
	last := g.disks[l.process]
	g.mu.Unlock()
	if last == nil {
		last = &disk{stored: g.noteEntry}
	}
	d := last.remount(func() { g.world.net.awaitDisk(l) })
	v := &voter{group: g, life: l, calls: make(chan raft.RPC)}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.disks[l.process] = d
	g.voters[l.process] = v
	return v, d
}

func (g *raftGroup) voterAt(p *process) *voter {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.voters[p]
}

// noteEntry adds an entry to the history when its leader stores it. It may never be committed.
func (g *raftGroup) noteEntry(entry *raft.Log) {
	g.mu.Lock()
	defer g.mu.Unlock()
	isNew := entry.Term > g.noted[0] || entry.Term == g.noted[0] && entry.Index > g.noted[1]
	if !isNew || entry.Type != raft.LogCommand {
		return
	}
	g.noted = [2]uint64{entry.Term, entry.Index}
	data, term, index := entry.Data, entry.Term, entry.Index
	g.world.history.add(data, func() string {
		decoded := g.entry.ProtoReflect().New().Interface()
		_ = proto.Unmarshal(data, decoded) // the leader has encoded it
		return fmt.Sprintf("    log of %s, %d/%d: %v", g.name, term, index, decoded)
	})
}

// A voter is the raftlog.Transport of one life in one group.
type voter struct {
	group     *raftGroup
	life      *life
	calls     chan raft.RPC
	heartbeat atomic.Pointer[func(raft.RPC)]
	lastIndex atomic.Pointer[func() uint64]
}

func (v *voter) Consumer() <-chan raft.RPC                               { return v.calls }
func (v *voter) LocalAddr() raft.ServerAddress                           { return raft.ServerAddress(v.life.address) }
func (v *voter) EncodePeer(_ raft.ServerID, a raft.ServerAddress) []byte { return []byte(a) }
func (v *voter) DecodePeer(a []byte) raft.ServerAddress                  { return raft.ServerAddress(a) }
func (v *voter) SetHeartbeatHandler(handle func(raft.RPC))               { v.heartbeat.Store(&handle) }
func (v *voter) Serve(lastIndex func() uint64)                           { v.lastIndex.Store(&lastIndex) }
func (v *voter) Close() error                                            { return nil }

func (v *voter) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (v *voter) AppendEntries(
	_ raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, reply *raft.AppendEntriesResponse,
) error {
	isHeartbeat := req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
	err := callVoter(v, to, raft.RPC{Command: new(*req)}, isHeartbeat, reply)
	if err == nil && reply.Success {
		v.group.leader.Store(v.life.process)
	}
	return err
}

func (v *voter) RequestVote(
	_ raft.ServerID, to raft.ServerAddress, req *raft.RequestVoteRequest, reply *raft.RequestVoteResponse,
) error {
	return callVoter(v, to, raft.RPC{Command: req}, false, reply)
}

func (v *voter) RequestPreVote(
	_ raft.ServerID, to raft.ServerAddress, req *raft.RequestPreVoteRequest, reply *raft.RequestPreVoteResponse,
) error {
	return callVoter(v, to, raft.RPC{Command: req}, false, reply)
}

func (v *voter) TimeoutNow(
	_ raft.ServerID, to raft.ServerAddress, req *raft.TimeoutNowRequest, reply *raft.TimeoutNowResponse,
) error {
	return callVoter(v, to, raft.RPC{Command: req}, false, reply)
}

func (v *voter) InstallSnapshot(
	_ raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, reply *raft.InstallSnapshotResponse,
	snapshot io.Reader,
) error {
	data, err := io.ReadAll(snapshot)
	if err != nil {
		return err
	}
	return callVoter(v, to, raft.RPC{Command: req, Reader: bytes.NewReader(data)}, false, reply)
}

func (v *voter) AskLastIndex(address string) (uint64, error) {
	to := v.group.world.byAddress[address]
	if peer := v.group.voterAt(to); peer != nil && !peer.life.isOver() && v.group.world.net.passes(v.life.process, to) {
		if lastIndex := peer.lastIndex.Load(); lastIndex != nil {
			return (*lastIndex)(), nil
		}
	}
	return 0, errRefused
}

func callVoter[Reply any](v *voter, address raft.ServerAddress, call raft.RPC, isHeartbeat bool, reply *Reply) error {
	network, from, to := v.group.world.net, v.life.process, v.group.world.byAddress[string(address)]
	ctx, cancel := context.WithTimeout(v.life.ctx, raftTimeout)
	defer cancel()
	if err := network.carry(ctx, from, to); err != nil {
		return err
	}
	peer := v.group.voterAt(to)
	if peer == nil || peer.life.isOver() {
		return errRefused
	}
	answer, err := peer.answer(ctx, call, isHeartbeat)
	if err != nil {
		return err
	}
	if err := network.carry(ctx, to, from); err != nil {
		return err
	}
	*reply = *answer.Response.(*Reply)
	return answer.Error
}

// answer lets a heartbeat pass a voter that is busy with its disk, as the real transport does.
func (v *voter) answer(ctx context.Context, call raft.RPC, isHeartbeat bool) (none raft.RPCResponse, _ error) {
	answers := make(chan raft.RPCResponse, 1)
	call.RespChan = answers
	calls := v.calls
	if handle := v.heartbeat.Load(); isHeartbeat && handle != nil {
		(*handle)(call)
		calls = nil
	}
	for {
		select {
		case calls <- call:
			calls = nil
		case answer := <-answers:
			if v.life.isOver() || answer.Response == nil {
				return none, errReset
			}
			return answer, nil
		case <-v.life.ctx.Done():
			return none, errReset
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
}
