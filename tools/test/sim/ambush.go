package sim

import (
	"slices"
	"sync"
	"time"
)

// Faults at random times seldom fall between two steps of a protocol. An ambush waits for a
// step, and strikes when that has been carried out and its answer has yet to leave.

// ambushWait is how long an ambush waits for its call.
const ambushWait = 5 * time.Second

// ambushedCalls are RPCs by their names, and any command about a copy.
var ambushedCalls = []string{
	"Retitle", "Retitle", "Retitle", "Hold", "Hold", "Receive", "Review", "command", "command",
	"Create", "Confirm", "Pause", "Resume", "Checkpoint", "SetEgress", "SetTimeout", "Delete", "Migrate",
}

type ambushes struct {
	mu      sync.Mutex
	waiting []*ambush
}

type ambush struct {
	call       string
	loseAnswer bool
	sprung     chan [2]*process // takes the caller and the callee
}

// spring is told of each call that has been carried out, and reports whether its answer is lost.
func (as *ambushes) spring(call string, caller, callee *process) bool {
	as.mu.Lock()
	defer as.mu.Unlock()
	i := slices.IndexFunc(as.waiting, func(a *ambush) bool { return a.call == call })
	if i < 0 {
		return false
	}
	a := as.waiting[i]
	as.waiting = slices.Delete(as.waiting, i, i+1)
	a.sprung <- [2]*process{caller, callee}
	return a.loseAnswer
}

// await returns the two ends of the call, or false if none has come.
func (as *ambushes) await(call string, loseAnswer bool) (ends [2]*process, ok bool) {
	a := &ambush{call: call, loseAnswer: loseAnswer, sprung: make(chan [2]*process, 1)}
	as.mu.Lock()
	as.waiting = append(as.waiting, a)
	as.mu.Unlock()
	select {
	case ends = <-a.sprung:
		return ends, true
	case <-time.After(ambushWait):
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	as.waiting = slices.DeleteFunc(as.waiting, func(other *ambush) bool { return other == a })
	return ends, false
}

func (f *fault) ambush() {
	call, loseAnswer := pick(f.dice, ambushedCalls), f.dice.percent(60)
	ends, ok := f.world.ambushes.await(call, loseAnswer)
	if !ok {
		return
	}
	f.world.history.noteFault("%s of %s at %s is ambushed; answer lost: %t", call, ends[0].Name, ends[1].Name, loseAnswer)
	if !loseAnswer { // it strikes in one of the next steps
		time.Sleep(f.dice.between(0, 150*time.Millisecond))
	}
	victim := pick(f.dice, ends[:])
	switch r, roll := f.world.regionOf(victim), f.dice.below(100); {
	case roll < 25 && r != nil:
		f.lasts = f.dice.between(5*time.Second, 10*time.Second)
		f.isolate(r)
	case roll < 45:
		f.stall(victim)
	case roll < 60:
		f.cutPower(victim)
	case roll < 75 && loseAnswer:
		f.begin("only the answer is lost")
	default:
		f.crash(victim)
	}
}
