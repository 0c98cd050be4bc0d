package quickjs

// A context's saved state is the pages that differ from the fresh ones. This file makes those few.

import (
	"errors"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
)

// firstCollectionBytes is how much a context allocates before its first search for cycles. That changes nearly
// every page, while most garbage is freed at once, by its count of references.
const firstCollectionBytes = 4 << 20

// rehearsal uses what most cells do, and declares nothing. QuickJS makes each built-in function when it is first used.
const rehearsal = `{
  const rows = JSON.parse(JSON.stringify([{ a: 1, b: "x y" }, { a: 2.5, b: 'z' }])); // a comment
  for (const row of rows.map((r) => ({ ...r })).filter((r) => r.a > Math.min(0, 1)).slice().sort()) {
    console.log(Object.keys(row).join(), Object.entries(row), Object.values(row), row.b.trim().split(" "));
  }
  rows.push(await Promise.all([Promise.resolve(1).then(String)]), new Map().set(1, rows.reduce((n) => n / 2, 1)));
  rows.forEach((row) => console.log(rows.includes(row), rows.find(Boolean), row));
}
[1, { a: "b" }]`

// rehearse runs a cell, as number zero.
func (e *Engine) rehearse(in *instance) {
	cell := &isolatepb.Cell{Code: rehearsal, Language: "javascript", Cwd: "/", LingerNanos: 1e9}
	t := &turn{engine: e, in: in, host: rehearsalHost{}, memoryBytes: 64 << 20}
	in.turn = t
	_, err := t.run([]*isolatepb.Event{{Kind: &isolatepb.Event_Cell{Cell: cell}}})
	check(err)
	in.turn = nil
}

// A rehearsalHost has the two methods that the rehearsal needs.
type rehearsalHost struct{ engine.Host }

func (rehearsalHost) Check() isolatepb.Stop { return isolatepb.Stop_STOP_NONE }

func (rehearsalHost) Emit(effect *isolatepb.Effect) error {
	if thrown := effect.GetError(); thrown != nil {
		return errors.New(thrown.GetTraceback())
	}
	return nil
}

// packHeap fills the heap's holes, so that a context's first objects lie together at its end.
func (e *Engine) packHeap(in *instance) {
	in.call("qjs_run_gc")
	// This also leaves room, so that a few small cells do not grow the memory.
	const largerThanAnyHole = 256 << 10
	end := in.call("malloc", largerThanAnyHole)
	in.call("free", end)
	for in.call("malloc", 1) < end {
	}
	// QuickJS keeps blocks of up to 512 bytes in arenas, each for one size. This leaves each size a new one.
	for size := uint32(8); size <= 504; size += 8 {
		for in.call("js_malloc_rt", e.layout.RuntimePtr, size) < end {
		}
	}
	in.call("qjs_set_gc_threshold", in.call("qjs_get_allocated_size")+firstCollectionBytes)
}
