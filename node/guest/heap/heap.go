// Package heap spares an idle daemon the collection that Go makes every two minutes.
// Under gVisor that is a third of all that an idle sandbox costs.
package heap

import (
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// percent is low, since every sandbox pays for the daemon's heap.
	percent = 50
	// A collection with less than this allocated before it was made by the clock.
	idleBytes = 256 << 10
	// idleCollections empty every sync.Pool.
	idleCollections = 2
	// wakeBytes of growth end a rest.
	wakeBytes = 4 << 20
)

// Govern sets the collector's pace for the rest of the program's life. It rests once
// the program is idle or has itself asked for a collection, until the heap grows.
func Govern() {
	debug.SetGCPercent(percent)
	new(governor).await()
}

type governor struct {
	allocated, askedFor uint64 // so far
	idle                int    // collections in a row
}

func (g *governor) await() {
	// An object without a pointer might share its memory with one that lives on.
	runtime.AddCleanup(new(*byte), (*governor).collected, g)
}

func (g *governor) collected() {
	defer g.await()
	now := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/cycles/forced:gc-cycles"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(now)
	allocated := now[0].Value.Uint64()
	askedFor := now[1].Value.Uint64()
	inUse := now[2].Value.Uint64() - now[3].Value.Uint64()
	g.idle++
	if allocated-g.allocated > idleBytes {
		g.idle = 0
	}
	if g.idle >= idleCollections || askedFor != g.askedFor {
		debug.SetMemoryLimit(int64(inUse + wakeBytes))
		debug.SetGCPercent(-1) // which also stops the clock's
	} else {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(math.MaxInt64)
	}
	g.allocated, g.askedFor = allocated, askedFor
}
