package quickjs_test

import (
	"bytes"
	"context"
	"syscall"
	"testing"

	"skerry.dev/skerry/node/worker/engine/enginetest"
	"skerry.dev/skerry/proto/isolatepb"
)

// BenchmarkFirstCell loads a fresh state into a used slot, runs a cell, and finds the pages that have changed.
func BenchmarkFirstCell(b *testing.B) {
	for _, each := range []struct{ name, language, code string }{
		{"trivial", "javascript", "1 + 1"},
		{"shaping", "javascript", "const rows = [{a: 1}, {a: 2}]\nconsole.log(rows.length)\nrows.filter((row) => row.a > 1)"},
		{"typescript", "typescript", "const n: number = 1; n + 1"},
		{"growing", "javascript", "new Uint8Array(1 << 20).length"},
		{"loop", "javascript", "let sum = 0; for (let i = 0; i < 1e5; i++) sum += i % 7; sum"},
	} {
		b.Run(each.name, func(b *testing.B) {
			e := sharedEngine(b)
			slot, _ := e.NewSlot()
			defer slot.Close()
			cell := &isolatepb.Cell{Code: each.code, Language: each.language, Cwd: "/home/user", Count: 1, LingerNanos: 3e9}
			turn := &isolatepb.Turn{
				Events: []*isolatepb.Event{newCopy(), {Kind: &isolatepb.Event_Cell{Cell: cell}}},
				Limits: &isolatepb.Limits{MemoryBytes: 128 << 20},
			}
			var pages int
			began := cpuTime(b)
			for b.Loop() {
				if err := load(slot, e.Fresh()); err != nil {
					b.Fatal(err)
				}
				host := enginetest.NewHost(context.Background())
				if _, err := slot.Run(turn, host); err != nil || host.Effects[len(host.Effects)-2].GetResult() == nil {
					b.Fatal(err, host.Effects)
				}
				state, _ := slot.State()
				pages = changedPages(e.Fresh(), state)
			}
			b.ReportMetric(float64(cpuTime(b)-began)/float64(b.N), "cpu-ns/op")
			b.ReportMetric(float64(pages), "pages")
		})
	}
}

// cpuTime is that of this process, and so leaves out the TypeScript compiler's.
func cpuTime(b *testing.B) int64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func changedPages(fresh, state []byte) (count int) {
	var zeros [isolatepb.PageBytes]byte
	for at := 0; at < len(state); at += len(zeros) {
		before := zeros[:]
		if at < len(fresh) {
			before = fresh[at:][:len(zeros)]
		}
		if !bytes.Equal(before, state[at:][:len(zeros)]) {
			count++
		}
	}
	return count
}
