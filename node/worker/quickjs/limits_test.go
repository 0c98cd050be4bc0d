package quickjs_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/engine/enginetest"
	"skerry.dev/skerry/node/worker/quickjs"
)

// limited runs a cell whose turns are stopped after so many checks.
func (r *rig) limited(checks int, code string) *outcome {
	r.t.Helper()
	r.checks = checks
	defer func() { r.checks = 0 }()
	return r.run(code)
}

// The runtime's own code can be interrupted too.
func TestCellCanBeStoppedAnywhere(t *testing.T) {
	r := newRig(t)
	r.write("a.js", "import {b} from './b.js'; export const a = b + 1")
	r.run("const kept = 1, again = 0")
	for checks := 1; ; checks++ {
		r.write("b.js", "export const b = 1")
		o := r.limited(checks, `import {a} from './a.js'
			const again = Array.from({length: 300}, (_, i) => ({i, kept, a}))
			for (const {i} of again) clearTimeout(setTimeout(() => {}, 1e6 - i))
			console.log(again); again`)
		r.expect("[kept, typeof again != 'undefined', (await import('./a.js')).a]", "[ 1, true, 2 ]")
		if r.wait != nil {
			t.Fatalf("a timer is left after %d checks", checks)
		}
		if o.error == nil {
			break
		}
		expectText(t, "the error", o.error.Name, "TimeoutError")
	}
}

func TestEndlessCodeIsStopped(t *testing.T) {
	r := newRig(t)
	r.write("spin.js", "export const a = 1; while (!globalThis.done);")
	r.run("let kept = 1")
	for _, code := range []string{
		"while (true);",
		"try { while (true); } catch { kept = 0 } finally { kept = 0 }",
		"while (true) await 0",
		"for (const i of [1, 2]) (async () => { while (true) await 0 })()",
		"const again = () => { Promise.resolve().then(again) }; again()",
		"while (true) new Promise(() => { while (true); })",
		"(async function* () { while (true); })().next()",
		"while (true) try { require('fs').existsSync('a') } catch {}",
		"/(a+)+$/.test('a'.repeat(60) + 'b')",
		"setInterval(() => { while (true); }); await new Promise(() => {})",
		"({get then() { while (true); }, [Symbol.for('nodejs.util.inspect.custom')]() { while (true); }})",
		"throw {get name() { while (true); }}",
		"import './spin.js'",
	} {
		if o := r.limited(50, code); o.error.GetName() != "TimeoutError" || o.crashed || r.wait != nil {
			t.Errorf("%s gives %+v, and the timer %v", code, o, r.wait)
		}
		r.expect("kept", "1")
	}
	r.expect("globalThis.done = true; (await import('./spin.js')).a", "1")

	r.linger = 0
	r.run("void setInterval(() => { while (true); })")
	r.checks = 50
	expectText(t, "an interval", r.nextTimer(&outcome{}).stderr, "Background work was stopped: TimeoutError…")
	if r.wait != nil {
		t.Error("the interval goes on")
	}
}

func TestMemoryBombsEndTheirCell(t *testing.T) {
	r := newRig(t)
	r.memoryBytes = 8 << 20
	r.run("let kept = 1")
	before := len(r.saved)
	const full = "MemoryError: the context has run out of memory; its limit is 8 MiB"
	r.expect(
		"const all = []; while (true) all.push({})", full,
		"globalThis.s = 'x'; try { while (true) s = (s + s).toUpperCase() } catch { kept = 0 }", full,
		"new ArrayBuffer(1e9)", full,
		"const urls = []; while (true) urls.push(new URL('http://a.test/' + 'a'.repeat(1e5)))", full,
	)
	if len(r.saved) != before {
		t.Errorf("the state has grown from %d to %d bytes", before, len(r.saved))
	}
	const wait = "await new Promise((resolve) => setTimeout(resolve));"
	r.expect(
		wait+"const all = []; while (true) all.push({})", full,
		"[typeof all, new Uint8Array(4 << 20).length]", "[ 'undefined', 4194304 ]",
		wait+"globalThis.list = null; while (true) list = {list}", full,
		"list = null; kept", "1",
		"(async function* () { new ArrayBuffer(1e9) })().next()", "MemoryError: out of memory",
		"const live = new Uint8Array(5 << 20); for (let i = 0; i < 1e5; i++) { const cycle = {}; cycle.cycle = cycle }", "",
	)
}

func TestDeepRecursionIsAnError(t *testing.T) {
	const overflow = "RangeError: Maximum call stack size exceeded"
	newRig(t).expect(
		"const depth = (n) => n && 1 + depth(n - 1); depth(3000)", "3000",
		"depth(-1)", overflow,
		"const talk = () => { console.log(); talk() }; try { talk() } catch {}", "\n\n…",
		"const later = async () => { await later() }; await later()", overflow,
		"JSON.parse('['.repeat(1e5))", overflow,
		"let nest = []; for (let i = 0; i < 1e5; i++) nest = [nest]; structuredClone(nest)", overflow,
		"JSON.stringify(nest)", overflow,
		"nest", "[\n  [\n    [ [ [ [Array] ] ] ]\n  ]\n]",
		"nest = null; eval('('.repeat(1e5))", overflow,
		"depth(10)", "10",
	)
}

func TestCorruptMemoryIsAnError(t *testing.T) {
	r := newRig(t)
	good := r.saved
	for _, size := range []int{0, 64 << 10, len(good) + 1} {
		var crash *engine.Crash
		slot, _ := sharedEngine(t).NewSlot()
		if err := load(slot, make([]byte, size)); !errors.As(err, &crash) {
			t.Errorf("a state of %d bytes gives %v", size, err)
		}
		slot.Close()
	}
	for _, fill := range []byte{0xff, 0x7f} {
		r.saved = bytes.Repeat([]byte{fill}, len(good))
		r.reload()
		expectText(t, "a memory of one byte", r.start("1").String(), "EngineError: the JavaScript engine has failed: …")
	}

	// Pointers beyond the memory end in a trap, where others might end in a loop that only killing the worker stops.
	random := rand.New(rand.NewPCG(1, 2))
	crashes := 0
	for range 50 {
		r.saved = slices.Clone(good)
		page := r.saved[random.IntN(len(good)/4096)*4096:][:4096]
		copy(page, bytes.Repeat([]byte{0xf0}, len(page)))
		r.reload()
		if r.start("console.log(new URL('http://a.test').host, [1]); await import('node:fs')").crashed {
			crashes++
		}
	}
	if crashes == 0 {
		t.Error("no damage has reached the engine")
	}
}

func TestSlotKeepsNothingOfItsLastContext(t *testing.T) {
	r := newRig(t)
	const secret = "s3cr3t-s3cr3t"
	for _, size := range []string{"10", "1e5"} {
		r.run("globalThis.kept = Buffer.from('" + secret + "'.repeat(" + size + "))")
		if err := load(r.slot, sharedEngine(t).Fresh()); err != nil {
			t.Fatal(err)
		}
		r.expect("[typeof kept, new URL('http://a.test').host]", "[ 'undefined', 'a.test' ]")
		if len(r.saved) != len(sharedEngine(t).Fresh()) {
			t.Errorf("a fresh context has %d bytes after a larger one", len(r.saved))
		}
		r.expect("new ArrayBuffer(3e6).byteLength", "3000000")
		if bytes.Contains(r.saved, []byte(secret)) {
			t.Error("the last context's bytes are in the state")
		}
	}
}

func TestFreshStateIsTheSameEachTime(t *testing.T) {
	other, err := quickjs.Open(enginetest.Dir(t))
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	if !bytes.Equal(other.Fresh(), sharedEngine(t).Fresh()) {
		t.Error("two engines have different fresh states")
	}
}

// Memories that users have exported depend on all of this. The tables' bases are those of quickjs-wasi's own loader.
func TestLayoutChangesOnlyWithTheName(t *testing.T) {
	want := quickjs.Layout{
		Engine:         "quickjs-wasi-3.11.1/abi-1",
		StackPointer:   1048576,
		RuntimePtr:     1168720,
		ContextPtr:     1206672,
		RandomStatePtr: 1206952,
		Extensions: []quickjs.Extension{
			{Name: "url", MemoryBase: 1326960, TableBase: 533, InitFn: "qjs_ext_url_init"},
			{Name: "encoding", MemoryBase: 1200944, TableBase: 603, InitFn: "qjs_ext_encoding_init"},
			{Name: "headers", MemoryBase: 1410704, TableBase: 615, InitFn: "qjs_ext_headers_init"},
			{Name: "crypto", MemoryBase: 1415696, TableBase: 631, InitFn: "qjs_ext_crypto_init"},
			{Name: "structured-clone", MemoryBase: 1177712, TableBase: 663, InitFn: "qjs_ext_structured_clone_init"},
		},
	}
	if got := sharedEngine(t).Layout(); !reflect.DeepEqual(got, want) {
		t.Errorf("the layout is %+v", got)
	}
}
