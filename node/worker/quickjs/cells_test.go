package quickjs_test

import (
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

func TestLastExpressionIsTheResult(t *testing.T) {
	newRig(t).expect(
		"6 * 7", "42",
		"", "",
		"// nothing", "",
		"'a\\nb'", "a\nb",
		"undefined", "",
		"null", "null",
		"1; 2 // two", "2",
		"1\r\n2\r\n", "2",
		"\ufeff4", "4",
		"#!/usr/bin/env node\n3", "3",
		"{a: 1, b: [2]}", "{ a: 1, b: [ 2 ] }",
		"{ let a = 1; a }", "",
		"5; let five = 5", "",
		"5\nfunction f() {}", "",
		"if (true) { 5 } else { 6 }", "",
		"if (true) 5\nelse 6", "",
		"for (const i of [1]) i", "",
		"for (const i of [1]) { i }\n[7].length", "1",
		"do { 1 } while (false)\n8", "8",
		"try { 1 } catch { 2 } finally { 3 }", "",
		"outer: for (;;) { break outer }", "",
		"let s = 'a'\n  + 'b'\ns\n  .toUpperCase()", "AB",
		"let t = 1 +\n 2", "",
		"let i = 1\ni++\n++i", "3",
		"class A {}\nnew A", "A {}",
		"const r = /[/'\"(]/; if (r) /[)}]/.test('');\n`${ {a: '}'}.a }${`(`}`", "}(",
		"const half = 8 /* ' */ / 2 / 1; // \"\nhalf", "4",
		"await Promise.resolve(1) + 1", "2",
		"Promise.resolve(3)", "3",
		"globalThis.p = Promise.resolve(3)", "Promise { 3 }",
		"new Promise((resolve) => setTimeout(resolve, 1, 'late'))", "late",
		"for await (const n of [1, 2]) console.log(n)", "1\n2\n",
		"'use strict'; undeclared = 1", "ReferenceError: undeclared is not defined",
		"sloppy = 1", "1",
		"'\\ud800é😀\\0.'", "\ufffdé😀\x00.",
	)
}

func TestResultHasJSONIfNothingIsLost(t *testing.T) {
	r := newRig(t)
	for code, want := range map[string]string{
		"({a: [1, 'x'], d: new Date(0)})": `{"a":[1,"x"],"d":"1970-01-01T00:00:00.000Z"}`,
		"[]":                              "[]",
		"42":                              "",
		"({m: new Map()})":                "",
		"[NaN]":                           "",
		"var c = {}; c.c = c":             "",
		"new (class A { a = 1 })":         "",
		"['x'.repeat(3 << 20)]":           "",
	} {
		o := r.run(code)
		if o.json != want || o.text == "" {
			t.Errorf("%s gives the JSON %.100q and %.100s", code, o.json, o)
		}
	}
}

func TestDeclaringAgain(t *testing.T) {
	newRig(t).expect(
		"const a = 1; let b = 2; class C {}; function sum() { return a + b }", "",
		"const a = 10; sum()", "12",
		"const a = a + 1; let {b} = {b: 4}; class C { x = 1 }; [sum(), new C]", "[ 15, C { x: 1 } ]",
		"a = 2", "TypeError: 'a' is read-only",
		"var a = 3; a++; sum()", "8",
		"const a = 5, [z] = [6]; sum() + z", "15",
		"let a, y = 1; [a, y]", "[ undefined, 1 ]",
		"function b() {}; typeof b", "function",
		"const sum = () => 'arrow'; sum()", "arrow",
		"class sum {}\n[sum]", "[ [class sum] ]",
		"const C = fail(); const unreached = 1", "ReferenceError: fail is not defined",
		"[typeof C, typeof unreached]", "[ 'function', 'undefined' ]",
		"const C = (", "SyntaxError: …",
		"new C", "C { x: 1 }",
		"const twice = 1; const twice = 2", "SyntaxError: …",
		"const fetch = 1, setTimeout = 2, console = 3; [fetch, typeof globalThis.fetch]", "[ 1, 'function' ]",
		"const URL = 'http://a.test', Headers = 1; new Request(URL).url", "http://a.test/",
		"export const e = 1; export function g() { return 2 }; export default class H {}; export { e as f }", "",
		"export default { x: 1 }\nArray.of(e, g(), H)", "[ 1, 2, [class H] ]",
	)
}

func TestErrorsNameTheCellsLines(t *testing.T) {
	r := newRig(t)
	r.run("import {\n join\n} from 'node:path'\nfunction thrower() {\n  null.x\n}")
	o := r.run("\n[1].map(thrower)")
	expectText(t, "the traceback", o.error.Traceback, `cell-1.js:5
    null.x
TypeError: cannot read property 'x' of null
    at thrower (cell-1.js:5)
    at map (native)
    at cell-2.js:2
`)
	expectText(t, "a syntax error", r.run("1\nlet = = 2").error.Traceback, "cell-3.js:2\n    let = = 2\nSyntaxError: …")
	expectText(t, "an import", r.run("\nimport {no} from 'path'").error.Traceback, "cell-4.js:2\n…")
	r.expect(
		"new Error('boom').stack", "Error: boom\n    at cell-5.js:1",
		"class Mine extends Error {}; throw new Mine('m')", "Mine: m",
		"throw 'text'", "Error: text",
		"throw {code: 1}", "Error: { code: 1 }",
		"throw {get name() { throw 1 }}", "Error: <the error could not be formatted>",
		"await Promise.reject(new RangeError('r'))", "RangeError: r",
		"Promise.reject(new RangeError('r'))", "RangeError: r",
		"structuredClone(() => {})", "DataCloneError: …",
		"process.exit(2)", "ProcessExit: process.exit(2) was called…",
		"new Intl.NumberFormat()", "ReferenceError: Intl is not defined: an isolate has no Intl; use the template code-int…",
	)
}

func TestBackgroundWork(t *testing.T) {
	r := newRig(t)
	r.expect(
		"setImmediate(() => queueMicrotask(() => console.log('a'))); setTimeout(console.log, 2, 'b'); 'c'", "a\nb\nc",
		"clearTimeout(setTimeout(console.log, 1, 'no')); clearTimeout(+setTimeout(console.log, 1, 'no'))", "",
		"let n = 0; const t = setInterval(() => { console.log(++n); if (n == 2) clearInterval(t) })", "1\n2\n",
		"void Promise.reject(new Error('stray'))", "Uncaught cell-4.js:1…",
		"void setTimeout(() => { throw 'late' })", "Uncaught Error: late\n",
		"queueMicrotask(() => { throw 'soon' })", "Uncaught Error: soon\n",
		`const ran = [], all = Array.from({length: 200}, (_, i) => setTimeout(() => ran.push(i), i % 2 ? 1 : 30))
		all.forEach((timer, i) => i % 3 || clearTimeout(timer))
		await new Promise((resolve) => setTimeout(resolve, 30))
		;[ran.length, ran.every((i, at) => i % 3 && ran.slice(at).every((j) => (i + j) % 2 || j >= i))]`, "[ 133, true ]",
		"const p = Promise.reject(1); await 0; await p.catch(() => 'handled')", "handled",
	)
	for _, code := range []string{"const long = setTimeout(() => {}, 60000)", "setTimeout(() => {}, 2000).unref()"} {
		if !r.start(code).ended {
			t.Errorf("%s lingers", code)
		}
	}

	r = newRig(t)
	r.linger = 20 * time.Millisecond
	r.run("setInterval(() => console.log('tick'), 10)")
	if !r.start("1").ended {
		t.Error("a cell lingers for an earlier one's interval")
	}
	expectText(t, "late output", r.nextTimer(&outcome{}).stdout, "tick\n")
}

func TestCancelledCellNeverResumes(t *testing.T) {
	r := newRig(t)
	o := r.start("const kept = 1; setInterval(() => {}, 5); try { await fetch('http://a.test') } finally { kept2 = 1 }")
	r.turnInto(o, cancelCell())
	if !o.ended || o.error.GetName() != "Interrupted" || len(o.aborted) != 1 || r.wait != nil {
		t.Fatalf("%+v, with the timer %v", o, r.wait)
	}
	r.turn(fetched(&isolatepb.FetchResult{Id: o.fetches[0].Id, Status: 200}), cancelCell())
	r.expect("[kept, typeof kept2]", "[ 1, 'undefined' ]")

	r.start("await new Promise(() => {})")
	r.expect("'after a turn that was lost'", "after a turn that was lost")
}

func TestEnvironment(t *testing.T) {
	r := newRig(t)
	sandbox := func(cell *isolatepb.Cell) { cell.SandboxEnv = map[string]string{"A": "a", "B": "b"} }
	own := func(cell *isolatepb.Cell) { cell.Env = map[string]string{"A": "own", "C": "c"} }
	o := r.run("process.env.B += '!'; process.env", sandbox, own)
	expectText(t, "with a cell's own", o.String(), "{ A: 'own', B: 'b!', C: 'c' }")
	expectText(t, "after it", r.run("process.env", sandbox).String(), "{ A: 'a', B: 'b!' }")
	r.expect("process.chdir('..')", "", "[process.cwd(), import.meta.url]", "[ '/home', 'file:///home/cell-4.js' ]")
}

func TestChangedGlobalsDoNotBreakCells(t *testing.T) {
	r := newRig(t)
	r.expect(`
		const realm = globalThis, names = Object.getOwnPropertyNames, define = Reflect.defineProperty
		const targets = [Object, Array, String, Map, Set, RegExp, Promise, Function, Error].flatMap((k) => [k, k.prototype])
		targets.push(JSON, Reflect, Math, Date)
		const keys = targets.map((target) => Reflect.ownKeys(target)), globals = names(realm)
		for (let i = 0; i < targets.length; i++) {
			for (let j = 0; j < keys[i].length; j++) define(targets[i], keys[i][j], {__proto__: null, value: null})
		}
		for (let i = 0; i < globals.length; i++) {
			if (globals[i] != 'console' && globals[i] != 'setTimeout') delete realm[globals[i]]
		}
		({}).__proto__`, "null",
		"const realm = 1; console.log('%s', 'a', {realm}); setTimeout(console.log, 1, 'b'); await 0, {c: 2}",
		"a { realm: 1 }\nb\n{ c: 2 }",
	)
	o := r.start("await tool([1])", withTools("tool"))
	r.turnInto(o, answer(o.calls[0], `{"d":4}`))
	expectText(t, "a tool's result", o.String(), "{ d: 4 }")
	if !r.run("null.x").ended {
		t.Error("a cell that throws does not end")
	}

	newRig(t).expect("Object.freeze(globalThis); Object.freeze(process.env); 1", "1", "const x = 2; x", "2")
}

func TestTypeScript(t *testing.T) {
	r := newRig(t)
	r.language = "typescript"
	r.expect(
		"interface P { x: number }\nconst p: P = {x: 1}\np.x as number", "1",
		"type T = string", "",
		"'text'", "text",
		"1; 'text'", "text",
		"const p = await Promise.resolve<number>(2); p", "2",
		"{a: 1 as number}", "{ a: 1 }",
		"enum E { A, B }", "",
		"enum E { C }; E", "{ '0': 'C', C: 0 }",
		"namespace N { export const v = 3 }; N.v", "3",
		"const tag = (m: any) => () => 4; class K { constructor(public k = 5) {}; @tag m() {} }; [new K, new K().m()]",
		"[ K { k: 5 }, 4 ]",
		"import { join, type X } from 'node:path'; import type { Y } from 'nowhere'; import { Z } from 'path'", "",
		"join('a', 'b')", "a/b",
		strings.Repeat(" ", 3<<20), "SyntaxError: a cell or a file may have 2 MiB of TypeScript…",
		strings.Repeat("(", 1<<20), "SyntaxError: the TypeScript compiler has failed…",
	)
	o := r.run("type A = 1\n\ninterface B {\n}\n;[1]\n  .map((x: number) => x)\n  .map(() => { throw new Error('e') })")
	expectText(t, "the traceback", o.error.Traceback,
		"cell-15.ts:7\n    .map(() => { throw new Error('e') })\nError: e\n…")
	expectText(t, "a syntax error", r.run("\n\nlet x: = 1").error.Traceback,
		"cell-16.ts:3\n    let x: = 1\nSyntaxError: …")
}
