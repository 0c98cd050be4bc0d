package sim

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
)

var errNotConnected = errors.New("the node is not connected")

// A bus is the nodes.Bus of one life. Like NATS, it delivers a node's commands in the
// order that they were sent, at most once, and also after their sender has given up.
type bus struct {
	region *region
	from   *life

	mu sync.Mutex
	// last is closed once the latest command to each node has arrived or been lost.
	last map[string]chan struct{}
}

func (b *bus) Send(ctx context.Context, name string, command *nodepb.Command) (*nodepb.Reply, error) {
	node := b.region.node(name)
	if node == nil || b.from.isOver() {
		return nil, errNotConnected
	}
	agent := node.currentAgent()
	if link, _ := b.region.world.net.between(b.from.process, node.process); agent == nil && !link.cut {
		return nil, errNotConnected
	}
	replies := make(chan *nodepb.Reply, 1)
	if agent != nil {
		before, arrived := b.enqueue(name)
		go b.deliver(agent, proto.CloneOf(command), before, arrived, replies)
	}
	select {
	case reply := <-replies:
		return reply, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *bus) enqueue(node string) (before, arrived chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, arrived = b.last[node], make(chan struct{})
	b.last[node] = arrived
	return before, arrived
}

func (b *bus) deliver(to *agent, command *nodepb.Command, before, arrived chan struct{}, replies chan *nodepb.Reply) {
	w := b.region.world
	err := w.net.carry(b.from.ctx, b.from.process, to.life.process)
	if before != nil {
		<-before
	}
	if err != nil || to.life.isOver() {
		close(arrived)
		return
	}
	finish := to.admit(command)
	close(arrived)
	reply := finish()
	if to.life.isOver() {
		return
	}
	reply.Report = to.report()
	if kind, sandbox := subjectOf(command); sandbox != "" {
		w.history.note(sandbox, "  %s -> %s %s: %s %s", b.from.Name, to.life.Name, kind, reply.Outcome, reply.Detail)
		if w.ambushes.spring("command", b.from.process, to.life.process) {
			return
		}
	}
	if w.net.carry(to.life.ctx, to.life.process, b.from.process) == nil {
		replies <- reply
	}
}

// subjectOf describes a command that is about one copy.
func subjectOf(command *nodepb.Command) (kind, sandbox string) {
	if place := command.GetPlace(); place != nil {
		return fmt.Sprintf("place epoch %x from %q", place.Epoch, place.From.GetId()), place.SandboxId
	}
	if stop := command.GetStop(); stop != nil {
		return fmt.Sprintf("stop epoch %x, only if unused: %t", stop.Epoch, stop.OnlyIfUnused), stop.SandboxId
	}
	if apply := command.GetApplyEgress(); apply != nil {
		return fmt.Sprintf("apply %s to epoch %x", policyIn(apply.EgressConfig), apply.Epoch), apply.SandboxId
	}
	if capture := command.GetJob().GetCapture(); capture != nil {
		return fmt.Sprintf("%s of epoch %x as %s", capture.Purpose, capture.Epoch, command.GetJob().Id), capture.SandboxId
	}
	return "", ""
}
