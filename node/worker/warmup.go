package worker

import (
	"fmt"
	"io"
	"time"

	"skerry.dev/skerry/node/worker/slots"
	"skerry.dev/skerry/proto/isolatepb"
)

// rehearsed is the name of the state that a rehearsal leaves. A node's names are random.
const rehearsed = 1

var languages = map[isolatepb.Engine][]string{
	isolatepb.Engine_ENGINE_QUICKJS: {"javascript", "typescript"},
	isolatepb.Engine_ENGINE_MONTY:   {"python"},
}

// WarmUp runs a cell in each language. That shows that the engines work, builds what is built on
// first use, and leaves each engine a slot whose memory has been touched.
func (w *Worker) WarmUp() error {
	for kind, cache := range w.caches {
		for _, language := range languages[kind] {
			if err := rehearse(cache, language); err != nil {
				return fmt.Errorf("running a cell in %s: %w", language, err)
			}
		}
	}
	return nil
}

func rehearse(cache *slots.Cache, language string) error {
	cell := &isolatepb.Cell{Code: "6 * 7", Language: language, Cwd: "/", Count: 1}
	start := &isolatepb.Start{ToState: rehearsed, Turn: &isolatepb.Turn{
		Events: []*isolatepb.Event{{Kind: &isolatepb.Event_Cell{Cell: cell}}},
		Limits: &isolatepb.Limits{RunNanos: int64(time.Minute), MemoryBytes: 64 << 20},
	}}
	defer cache.Forget(rehearsed)
	_, err := newTurn(isolatepb.NewConn(nobody{}), start).run(cache)
	return err
}

// nobody is the other end of a rehearsal's connection.
type nobody struct{}

func (nobody) Read([]byte) (int, error)    { return 0, io.EOF }
func (nobody) Write(p []byte) (int, error) { return len(p), nil }
func (nobody) Close() error                { return nil }
