package sim

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

var (
	errRefused = errors.New("connection refused")
	errReset   = errors.New("connection reset")
)

// A network carries messages between processes, as TCP would: one that meets a partition
// waits for that to heal, and may then arrive late. It is safe for concurrent use.
type network struct {
	dice *dice

	mu       sync.Mutex
	troubles []*trouble
	eased    chan struct{} // closed when a trouble ends
}

// A trouble is a fault of the links from some processes to others, or of those processes.
type trouble struct {
	from, to set
	cut      bool
	// loss is the percentage of messages whose connections break.
	loss int
	// delay is the most that a message is late by.
	delay time.Duration
	// stalled processes neither send, receive nor write. Those in slowDisks only do not write.
	stalled, slowDisks set
	// staleDirectories hear nothing of changes to the directory.
	staleDirectories set
}

// impose returns the function that ends the troubles.
func (n *network) impose(troubles ...*trouble) (heal func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.troubles = append(n.troubles, troubles...)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.troubles = slices.DeleteFunc(n.troubles, func(t *trouble) bool { return slices.Contains(troubles, t) })
		close(n.eased)
		n.eased = make(chan struct{})
	}
}

// between sums up the troubles of one link, and of all processes.
func (n *network) between(from, to *process) (sum trouble, eased <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, t := range n.troubles {
		sum.stalled |= t.stalled
		sum.slowDisks |= t.slowDisks
		sum.staleDirectories |= t.staleDirectories
		if from != to && t.from.has(from) && t.to.has(to) {
			sum.cut = sum.cut || t.cut
			sum.loss = max(sum.loss, t.loss)
			sum.delay = max(sum.delay, t.delay)
		}
	}
	return sum, n.eased
}

// waitWhile returns the link's troubles once they no longer block, and whether it was cut meanwhile.
func (n *network) waitWhile(ctx context.Context, from, to *process, blocks func(trouble) bool) (trouble, bool, error) {
	for wasCut := false; ; {
		now, eased := n.between(from, to)
		if !blocks(now) {
			return now, wasCut, ctx.Err()
		}
		wasCut = wasCut || now.cut
		select {
		case <-eased:
		case <-ctx.Done():
			return now, wasCut, ctx.Err()
		}
	}
}

// transmit returns nil once a message has reached the other host. The end of ctx drops one
// that has not left yet.
func (n *network) transmit(ctx context.Context, from, to *process) error {
	link, wasCut, err := n.waitWhile(ctx, from, to, func(t trouble) bool { return t.cut || t.stalled.has(from) })
	if err != nil {
		return err
	}
	time.Sleep(n.latency(from, to, link))
	if wasCut && n.dice.percent(30) || link.loss > 0 && n.dice.percent(link.loss) {
		return errReset
	}
	return nil
}

// carry is transmit, and also waits until the receiver can read the message.
func (n *network) carry(ctx context.Context, from, to *process) error {
	if err := n.transmit(ctx, from, to); err != nil {
		return err
	}
	return n.awaitAwake(context.WithoutCancel(ctx), to)
}

func (n *network) latency(from, to *process, link trouble) time.Duration {
	latency := n.dice.between(100*time.Microsecond, time.Millisecond)
	if from.site != to.site {
		latency *= 10
		latency += 60 * time.Millisecond
	}
	if link.delay > 0 && n.dice.percent(50) {
		latency += n.dice.between(0, link.delay)
	}
	return latency
}

// passes reports whether a datagram gets through now.
func (n *network) passes(from, to *process) bool {
	link, _ := n.between(from, to)
	return !link.cut && link.stalled&setOf(from, to) == 0 && !n.dice.percent(link.loss)
}

func (n *network) awaitAwake(ctx context.Context, p *process) error {
	_, _, err := n.waitWhile(ctx, p, p, func(t trouble) bool { return t.stalled.has(p) })
	return err
}

func (n *network) awaitDisk(l *life) {
	// Once the life is over, it writes to a disk that no later one has.
	_, _, _ = n.waitWhile(l.ctx, l.process, l.process, func(t trouble) bool {
		return (t.stalled | t.slowDisks).has(l.process)
	})
}
