package tools

import (
	"crypto/rand"
	"sync"

	"skerry.dev/skerry/proto/api"
)

// Pending has a sandbox's calls that their clients have yet to answer. The zero value is ready.
type Pending struct {
	mu    sync.Mutex
	calls map[string]pendingCall // by ID
}

type pendingCall struct {
	caller *Caller
	answer chan api.ToolResult // has room for one
}

// answer hands a result to its call. It reports false if no such call is waiting, as when
// this is a second answer.
func (p *Pending) answer(result api.ToolResult) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	call, found := p.calls[result.ID]
	if !found {
		return false
	}
	delete(p.calls, result.ID)
	<-call.caller.slots
	if call.answer == nil || call.caller.cell.Err() != nil {
		return false
	}
	call.answer <- result
	return true
}

// add takes over the slot that the caller has taken from caller.
func (p *Pending) add(caller *Caller) (id string, answer <-chan api.ToolResult) {
	// A counter would repeat after a rollback, and a late answer would then reach another call.
	id = rand.Text()
	call := pendingCall{caller, make(chan api.ToolResult, 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.calls == nil {
		p.calls = make(map[string]pendingCall)
	}
	if caller.open.Err() == nil { // or else nothing would ever remove it
		p.calls[id] = call
	}
	return id, call.answer
}

// giveUp reports false if the call has been answered after all. The call keeps its slot, since
// the client is still busy with it.
func (p *Pending) giveUp(id string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	call, found := p.calls[id]
	if found {
		p.calls[id] = pendingCall{caller: call.caller}
	}
	return found
}

func (p *Pending) forget(caller *Caller) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, call := range p.calls {
		if call.caller == caller {
			delete(p.calls, id)
		}
	}
}
