package workerstest

import (
	"context"
	"maps"
	"slices"

	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/isolatepb"
)

// An Isolate has one context, whose saved state is in memory. It implements workers.Host.
type Isolate struct {
	Context *workers.Context
	// OnEffect, if set, is called with each effect.
	OnEffect func(*isolatepb.Effect) error
	// OnAwaitFiles, if set, is called before each file request.
	OnAwaitFiles func()
	// Files answers file requests. If it is nil, each gets an empty answer.
	Files func(*isolatepb.FileRequest) *isolatepb.FileResponse

	// Effects and Changed are those of the last turn.
	Effects []*isolatepb.Effect
	Changed map[uint32][]byte
	// Loads counts the times that the saved pages have been read.
	Loads int

	size  int64
	saved map[uint32][]byte
}

// Run takes a turn, and saves its state.
func (i *Isolate) Run(ctx context.Context, turn *isolatepb.Turn) (*isolatepb.TurnEnd, error) {
	i.Effects = nil
	i.Changed = map[uint32][]byte{}
	end, err := i.Context.Run(ctx, turn, i)
	if err != nil {
		return nil, err
	}
	saved := map[uint32][]byte{}
	maps.Copy(saved, i.saved)
	maps.Copy(saved, i.Changed)
	maps.DeleteFunc(saved, func(n uint32, _ []byte) bool { return int64(n)*isolatepb.PageBytes >= end.StateBytes })
	i.size = end.StateBytes
	i.saved = saved
	return end, nil
}

// Fork returns an isolate with the same saved state.
func (i *Isolate) Fork(c *workers.Context) *Isolate {
	return &Isolate{Context: c, size: i.size, saved: i.saved}
}

// Text returns what the last turn printed, and its results and errors as text.
func (i *Isolate) Text() (text string) {
	for _, effect := range i.Effects {
		text += string(effect.GetStdout()) + effect.GetResult().GetFormats()["text/plain"] + effect.GetError().GetName()
	}
	return text
}

// StateBytes implements workers.Host.
func (i *Isolate) StateBytes() int64 { return i.size }

// ReadPages implements workers.Host.
func (i *Isolate) ReadPages(send func(*isolatepb.Pages) error) error {
	i.Loads++
	for numbers := range slices.Chunk(slices.Sorted(maps.Keys(i.saved)), isolatepb.MaxPages) {
		pages := &isolatepb.Pages{Numbers: numbers}
		for _, number := range numbers {
			pages.Data = append(pages.Data, i.saved[number]...)
		}
		if err := send(pages); err != nil {
			return err
		}
	}
	return nil
}

// WritePages implements workers.Host.
func (i *Isolate) WritePages(pages *isolatepb.Pages) error {
	for j, number := range pages.Numbers {
		i.Changed[number] = pages.Page(j)
	}
	return nil
}

// Effect implements workers.Host.
func (i *Isolate) Effect(effect *isolatepb.Effect) error {
	i.Effects = append(i.Effects, effect)
	if i.OnEffect == nil {
		return nil
	}
	return i.OnEffect(effect)
}

// AwaitFiles implements workers.Host.
func (i *Isolate) AwaitFiles(bool) error {
	if i.OnAwaitFiles != nil {
		i.OnAwaitFiles()
	}
	return nil
}

// File implements workers.Host.
func (i *Isolate) File(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	if i.Files == nil {
		return &isolatepb.FileResponse{}
	}
	return i.Files(request)
}
