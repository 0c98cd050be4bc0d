package command

import (
	"fmt"
	"slices"
	"sync"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/e2b/processpb"
)

const (
	maxRunning = 1024

	// Finished commands whose end no client has been sent are kept apart from
	// the rest, so that a run of ordinary commands cannot push them out.
	maxFinished        = 256 // of each kind
	maxUncollectedSize = 16 << 20
	maxCollectedSize   = 2 << 20
)

// A registry finds commands by process ID or tag. Its lists are oldest first.
type registry struct {
	mu       sync.Mutex
	running  []*command
	finished []record
}

// add calls launch, unless the sandbox has no room or the tag is taken.
func (r *registry) add(tag *string, launch func() (*command, error)) (*command, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.running) >= maxRunning {
		return nil, connect.NewError(connect.CodeResourceExhausted,
			fmt.Errorf("%d commands are running already; kill some first", maxRunning))
	}
	for _, c := range r.running {
		if tag != nil && c.hasTag(*tag) {
			return nil, connect.NewError(connect.CodeAlreadyExists,
				fmt.Errorf("process %d already has the tag %q", c.pid, *tag))
		}
	}
	c, err := launch()
	if err == nil {
		r.running = append(r.running, c)
	}
	return c, err
}

// retire moves c among the finished.
func (r *registry) retire(c *command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = slices.DeleteFunc(r.running, func(other *command) bool { return other == c })
	r.finished = append(r.finished, c.record)
}

// trim forgets the oldest finished commands that exceed the limits.
func (r *registry) trim() {
	r.mu.Lock()
	defer r.mu.Unlock()
	type allowance struct{ count, size int }
	uncollected := allowance{maxFinished, maxUncollectedSize}
	collected := allowance{maxFinished, maxCollectedSize}
	for i, rec := range slices.Backward(r.finished) {
		left := &uncollected
		size, isCollected := rec.log.usage()
		if isCollected {
			left = &collected
		}
		if left.count == 0 || left.size < size {
			r.finished[i].log = nil
			continue
		}
		left.count--
		left.size -= size
	}
	r.finished = slices.DeleteFunc(r.finished, func(rec record) bool { return rec.log == nil })
}

func (r *registry) list() []*command {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.running)
}

// records returns those of all commands, running or not.
func (r *registry) records() []record {
	r.mu.Lock()
	defer r.mu.Unlock()
	records := slices.Clone(r.finished)
	for _, c := range r.running {
		records = append(records, c.record)
	}
	return records
}

func (r *registry) findRunning(sel *processpb.Selector) (*command, error) {
	for _, c := range r.list() {
		if c.matches(sel) {
			return c, nil
		}
	}
	return nil, noMatch(sel)
}

// find prefers a running command, and then the latest to finish.
func (r *registry) find(sel *processpb.Selector) (record, error) {
	if c, err := r.findRunning(sel); err == nil {
		return c.record, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rec := range slices.Backward(r.finished) {
		if rec.matches(sel) {
			return rec, nil
		}
	}
	return record{}, noMatch(sel)
}

func (r record) hasTag(tag string) bool { return tag != "" && r.tag != nil && *r.tag == tag }

func (r record) matches(sel *processpb.Selector) bool {
	return r.pid == sel.GetPid() || r.hasTag(sel.GetTag())
}

func noMatch(sel *processpb.Selector) error {
	switch by := sel.GetBy().(type) {
	case *processpb.Selector_Pid:
		return notFound("process with pid %d not found", by.Pid)
	case *processpb.Selector_Tag:
		return notFound("process with tag %q not found", by.Tag)
	default:
		return invalid("the request selects no process; give a pid or a tag")
	}
}
