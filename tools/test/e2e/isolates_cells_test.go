//go:build e2e

package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A runaway is code that has to end with that error.
type runaway struct{ code, error, cpuSeconds string }

var runaways = map[string][]runaway{
	api.TemplateIsolateJS: {
		{"for (;;) try { for (;;); } catch {}", "TimeoutError", "0.1"},
		{"for (;;) await 0", "TimeoutError", "0.1"},
		{"/^(a+)+$/.test('a'.repeat(60) + 'b')", "TimeoutError", "0.1"},
		{"import fs from 'node:fs'; for (;;) fs.statSync('digits')", "TimeoutError", "0.1"},
		{"const all = []; for (;;) all.push(new Array(1e5).fill(1))", "MemoryError", ""},
		{"(function deeper() { deeper() })()", "RangeError", ""},
	},
	api.TemplateIsolatePython: {
		{"while True: pass", "TimeoutError", "0.1"},
		{"all = []\nwhile True: all.append('x' * 100_000 + str(len(all)))", "MemoryError", ""},
		{"def deeper(): deeper()\ndeeper()", "RecursionError", ""},
	},
}

func (b isolateBox) tryCell(cell skerry.Cell) (skerry.Execution, error) {
	ctx, cancel := context.WithTimeout(b.w.Context(), waitLimit)
	defer cancel()
	return b.RunCell(ctx, cell)
}

// stop returns the error of a runaway.
func (b isolateBox) stop(r runaway) string {
	b.w.Helper()
	result, err := b.tryCell(skerry.Cell{Code: r.code, Env: map[string]string{"SKERRY_CPU_SECONDS": r.cpuSeconds}})
	b.w.check(err)
	b.w.contains(result.Error, r.error)
	return result.Error
}

func testLimitsOfAnIsolate(w world, template string) {
	b := w.createIsolate(template, options{MemoryMB: 16})
	b.add(1)
	for _, r := range runaways[template] {
		b.stop(r)
		b.want("1")
	}
}

// addFromTool runs a cell that adds the digit which a tool gives, or else 9. It counts the tool's calls.
func (b isolateBox) addFromTool(calls *atomic.Int32, give func() int) (string, error) {
	code := "try { x.push(await digit()) } catch { x.push(9) }\n"
	if b.template == api.TemplateIsolatePython {
		code = "try: x.append(digit())\nexcept Exception: x.append(9)\n"
	}
	tool := skerry.NewTool("digit", "", func(context.Context, struct{}) (int, error) {
		calls.Add(1)
		return give(), nil
	})
	result, err := b.tryCell(skerry.Cell{Code: code + isolateTemplates[b.template].show, Tools: []skerry.Tool{tool}})
	return result.Value + result.Error, err
}

// whileAToolWaits returns how the cell of addFromTool has ended, if its tool gives 2 once meanwhile has returned.
func (b isolateBox) whileAToolWaits(meanwhile func()) string {
	b.w.Helper()
	var calls atomic.Int32
	called, ended := make(chan struct{}, 1), make(chan string, 1)
	waiting, answer := context.WithCancel(b.w.Context())
	defer answer()
	go func() {
		value, err := b.addFromTool(&calls, func() int {
			called <- struct{}{}
			<-waiting.Done()
			return 2
		})
		if _, isCut := errors.AsType[*skerry.InterruptedError](err); isCut {
			value = "cut off"
		} else if err != nil {
			value = err.Error()
		}
		ended <- value
	}()
	select {
	case <-called:
	case early := <-ended:
		b.w.Fatalf("the cell has ended without a call: %s", early)
	}
	meanwhile()
	answer()
	outcome := <-ended
	b.w.equal(calls.Load(), int32(1))
	return outcome
}

func testToolsOfAnIsolate(w world, template string) {
	b := w.createIsolate(template, options{})
	b.add(1)
	w.equal(b.whileAToolWaits(b.pause), "cut off")
	b.resume()
	b.want("1")
	w.equal(b.whileAToolWaits(func() { b.as(b.fork(1)[0]).want("1") }), "12")

	// No call is answered until all have come.
	const atOnce = 20
	var arrived atomic.Int32
	everyone := make(chan struct{})
	meet := skerry.NewTool("meet", "", func(ctx context.Context, _ struct{}) (int, error) {
		if arrived.Add(1) == atOnce {
			close(everyone)
		}
		select {
		case <-everyone:
		case <-ctx.Done():
		}
		return 1, nil
	})
	code := "(await Promise.all(Array.from({length: 20}, () => meet()))).length"
	if template == api.TemplateIsolatePython {
		code = "import asyncio\nlen(await asyncio.gather(*[meet() for _ in range(20)]))"
	}
	result, err := b.tryCell(skerry.Cell{Code: code, Tools: []skerry.Tool{meet}})
	w.check(err)
	w.equal(result.Value+result.Error, "20")
}

func testNeighboursOfAStuckCell(w world) {
	stuck := w.createIsolate(api.TemplateIsolateJS, inSeattle())
	stuck.add(1)
	for _, neighbour := range w.eachIsolate(inSeattle) {
		w.equal(neighbour.whileAToolWaits(func() {
			// QuickJS looks for no interrupt during this search, so its worker has to be killed.
			search := "x.push(2); 'a'.repeat(1e7).indexOf('a'.repeat(5e6) + 'b')"
			w.contains(stuck.stop(runaway{search, "TimeoutError", "1"}), "as they were before this cell")
		}), "12")
		w.check(neighbour.Kill(w.Context()))
	}
	stuck.want("1")
}

func testKilledAgentWhileAToolWaits(w world) {
	for _, b := range w.eachIsolate(inSeattle) {
		w.equal(b.whileAToolWaits(func() {
			w.signal(syscall.SIGKILL, node)
			w.awaitEnd(node)
			w.restart(node)
		}), "cut off")
		w.eventually("it answers again", func() bool {
			_, err := b.tryPython("1")
			return err == nil
		})
		b.want("1")
	}
}
