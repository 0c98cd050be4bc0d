package monty

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// minPatience is the least of pool.patience.
	minPatience = 25 * time.Millisecond
	// largeBytes is the size of a dump from which loading it again costs about as much as a process.
	largeBytes = 1 << 20
)

// A pool lends processes to slots, for a turn at a time. Under gVisor a process takes as long to start as
// dozens of small turns take to run, and holds up the whole worker meanwhile. So a burst shares a few.
// A process ends with the slot that had it last, so there are never more of them than slots.
type pool struct {
	program string
	// head is full while one slot looks for a process. Go serves the others in order.
	head     chan struct{}
	returned chan struct{}
	// patience is how long all processes have to stay busy before there may be more of them than CPUs.
	// It follows the time of the last start, so that a slow host is not made slower. The head guards it.
	patience time.Duration

	mu   sync.Mutex
	idle []idleProcess // the latest is last
	lent int
}

type idleProcess struct {
	*process
	// last is the slot whose session it has.
	last    *slot
	isLarge bool
}

func newPool(program string) *pool {
	return &pool{program: program, head: make(chan struct{}, 1), returned: make(chan struct{}, 1)}
}

// borrow reports whether the process is the one that s gave back last, with its session.
func (p *pool) borrow(s *slot) (_ *process, isSame bool, err error) {
	if own := p.take(func(i idleProcess) bool { return i.last == s }); own != nil {
		return own, true, nil
	}
	p.head <- struct{}{}
	defer func() { <-p.head }()
	for {
		if other := p.take(func(i idleProcess) bool { return !i.isLarge }); other != nil {
			return other, false, nil
		}
		if p.countLent(0) < runtime.NumCPU() || !p.awaitReturn() {
			break
		}
	}
	began := time.Now()
	started, err := startProcess(p.program)
	if err == nil {
		p.patience = time.Since(began)
		p.countLent(1)
	}
	return started, false, err
}

func (p *pool) awaitReturn() bool {
	select {
	case <-p.returned:
		return true
	case <-time.After(max(p.patience, minPatience)):
		return false
	}
}

func (p *pool) countLent(more int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent += more
	return p.lent
}

// take lends the process that has been idle longest of those that suit, or returns nil.
func (p *pool) take(suits func(idleProcess) bool) *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	// One that was killed while it was idle has lost nothing that its slot lacks.
	p.idle = slices.DeleteFunc(p.idle, func(i idleProcess) bool {
		hasExited := i.hasExited()
		if hasExited {
			i.close()
		}
		return hasExited
	})
	at := slices.IndexFunc(p.idle, suits)
	if at < 0 {
		return nil
	}
	taken := p.idle[at].process
	p.idle = slices.Delete(p.idle, at, at+1)
	p.lent++
	return taken
}

// giveBack takes a process whose session is that of s, as it has just been saved.
func (p *pool) giveBack(lent *process, s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent--
	p.idle = append(p.idle, idleProcess{process: lent, last: s, isLarge: len(s.dump) >= largeBytes})
	select {
	case p.returned <- struct{}{}:
	default:
	}
}

// discard ends a process that has been lent.
func (p *pool) discard(lent *process) {
	lent.close()
	p.countLent(-1)
}
