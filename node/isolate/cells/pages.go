package cells

import (
	"errors"
	"io"
	"io/fs"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/isolatepb"
)

// maxHeldBytes of a turn's pages wait in memory for its end. More go to the disk first.
const maxHeldBytes = 4 << 20

// pages is the part of a turn's workers.Host that reads the saved state, and gathers the new one.
type pages struct {
	kernel *kernel

	held      []state.Run
	heldBytes int64
	total     int64 // with those that are staged
}

// StateBytes implements workers.Host.
func (p *pages) StateBytes() int64 {
	size, _ := p.kernel.service.cfg.State.Size(p.kernel.keys.pages)
	return size
}

// ReadPages implements workers.Host.
func (p *pages) ReadPages(send func(*isolatepb.Pages) error) error {
	r, err := p.kernel.openPages()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer r.Close()
	var numbers []uint32
	for offset, length := range r.Stored() {
		for at := offset; at < offset+length; at += isolatepb.PageBytes {
			numbers = append(numbers, uint32(at/isolatepb.PageBytes))
		}
	}
	buffer := make([]byte, min(len(numbers), isolatepb.MaxPages)*isolatepb.PageBytes)
	for len(numbers) > 0 {
		count := min(len(numbers), isolatepb.MaxPages)
		message := &isolatepb.Pages{Numbers: numbers[:count], Data: buffer[:count*isolatepb.PageBytes]}
		numbers = numbers[count:]
		for _, run := range runsOf(message) {
			n, err := r.ReadAt(run.Data, run.Offset)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			clear(run.Data[n:]) // the state may end within its last page
		}
		if err := send(message); err != nil {
			return err
		}
	}
	return nil
}

// runsOf joins pages that follow each other. The runs share the message's data.
func runsOf(message *isolatepb.Pages) (runs []state.Run) {
	first := 0
	for i, number := range message.Numbers {
		if i+1 < len(message.Numbers) && message.Numbers[i+1] == number+1 {
			continue
		}
		runs = append(runs, state.Run{
			Offset: int64(message.Numbers[first]) * isolatepb.PageBytes,
			Data:   message.Data[first*isolatepb.PageBytes : (i+1)*isolatepb.PageBytes],
		})
		first = i + 1
	}
	return runs
}

// WritePages implements workers.Host.
func (p *pages) WritePages(message *isolatepb.Pages) error {
	p.held = append(p.held, runsOf(message)...)
	p.heldBytes += int64(len(message.Data))
	p.total += int64(len(message.Data))
	if p.heldBytes < maxHeldBytes {
		return nil
	}
	var changes []state.Change
	if !p.hasStaged() {
		changes = append(changes, state.Delete(p.kernel.keys.staged)) // a failed turn's
	}
	changes = append(changes, state.Patch(p.kernel.keys.staged, state.MaxValueBytes, p.held...))
	p.held = nil
	p.heldBytes = 0
	return p.kernel.commit(changes...)
}

func (p *pages) hasStaged() bool { return p.total > p.heldBytes }

// changes returns those that make the new state, of that size, the saved one.
func (p *pages) changes(size int64) (changes []state.Change) {
	keys := p.kernel.keys
	if p.hasStaged() {
		changes = append(changes, state.PatchFrom(keys.pages, size, keys.staged), state.Delete(keys.staged))
	}
	var runs []state.Run
	for _, run := range p.held {
		if run.Offset < size {
			runs = append(runs, state.Run{Offset: run.Offset, Data: run.Data[:min(int64(len(run.Data)), size-run.Offset)]})
		}
	}
	return append(changes, state.Patch(keys.pages, size, runs...))
}

// checkRoom refuses a new state that would take the isolate's contexts over their common limit.
func (p *pages) checkRoom(size int64) error {
	s := p.kernel.service
	limit := maxSavedBytes(s.cfg.MemoryBytes)
	if s.MemoryBytes()+p.total <= limit {
		return nil
	}
	own := s.cfg.State.StoredBytes(p.kernel.keys.pages)
	staged := s.cfg.State.StoredBytes(p.kernel.keys.staged)
	others := s.cfg.State.StoredBytes(KeyPrefix) - own - staged
	if others+min(own+p.total, size) > limit {
		return overSavedLimit(limit)
	}
	return nil
}
