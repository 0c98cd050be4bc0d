package interp

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestJavaScriptState(t *testing.T) {
	f := newFixtureFor(t, "js")
	for i, step := range []struct{ code, value string }{
		{"const x = 20; let y, [z, {w = 2}] = [1, {}]", ""},
		{"x + z + w // comment", "23"},
		{"function twice() { return 2 * x }\nclass Box { static of = () => new Box }", ""},
		{"let x = await Promise.resolve(21)\ntwice();", "42"},
		{"const Box = 'é😀'; Box", "é😀"},
		{"early()\nfunction early() { return late() }\nfunction late() { return 1 }\nearly()", "1"},
		{"function late() { return 2 }\nearly()", "2"},
		{"for (var i = 0; i < 3; i++) { var last = i; let inner }\nfor (var key in {k: 1});", ""},
		{"[i, last, key, typeof inner]", "[ 3, 2, 'k', 'undefined' ]"},
		{"let i\ni", ""},
		{"{a: 1, b: [null]}", "{ a: 1, b: [ null ] }"},
		{"(async () => { await new Promise(r => setTimeout(r, 5)); return 'late' })()", "late"},
		{"pending = new Promise(() => {})", "Promise { <pending> }"},
		{"let sum = 0\nfor await (const n of (async function* () { yield 1; yield 2 })()) sum += n\nsum", "3"},
		{"'use strict'\nconst strict = (function () { return this })()\ntypeof strict", "undefined"},
		{"#!/usr/bin/env node\nexport const a = 1\nexport default function b() {}\nexport { a as c }\n`${a} ${b}`",
			"1 function b() {}"},
		{"function down(n) { return n && down(n - 1) }\nlet calls = 0, plain = down\n" +
			"down = n => (calls++, plain(n))\ndown(3); calls", "4"},
		{"import { setTimeout } from 'timers/promises'\nconst process = 1", ""},
		{"[await setTimeout(1, process), globalThis.setTimeout === require('timers').setTimeout]", "[ 1, true ]"},
		{"require.main === module && __dirname", f.home},
		{"", ""},
		{"'" + strings.Repeat("x", 2<<20) + "'.length", fmt.Sprint(2 << 20)},
	} {
		if got := f.expect(step.code, step.value); got.count != i+1 {
			t.Errorf("%.100s: execution count %d, want %d", step.code, got.count, i+1)
		}
	}
}

func TestJavaScriptOutput(t *testing.T) {
	f := newFixtureFor(t, "javascript")
	f.expectOutput(`process.stdout.write('1'); require('child_process').execSync('printf 2; cat', {stdio: 'inherit'})
console.log(3)`, "123\n")
	f.expectOutput("console.log('€'.repeat(500000))", strings.Repeat("€", 500_000)+"\n")
	f.expectOutput("await require('stream/promises').pipeline(require('stream').Readable.from(['a']), process.stdout); "+
		"process.stdout.end('b')", "ab")
	f.expectOutput("for await (const chunk of process.stdin) console.log(chunk)\nconsole.log('empty')", "empty\n")
	f.write("child.js", "console.log(process.execArgv)")
	f.expectOutput("await require('events').once(require('child_process').fork('child.js'), 'exit')", "[]\n")
	got := f.expect("console.error('a'); Promise.reject(new Error('b')); setTimeout(() => { throw 'c' }); "+
		"await new Promise(r => setTimeout(r, 20))", "")
	if !strings.HasPrefix(got.stderr, "a\n") || strings.Count(got.stderr, "Uncaught") != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestJavaScriptErrors(t *testing.T) {
	f := newFixtureFor(t, "js")
	f.expect("const kept = 1\n\nfunction fail() {\n  return null.x\n}", "")
	got := f.expectError("import {\n  join\n} from 'path'\nconst kept = fail(), never = 1", "TypeError", "null")
	want := "cell-1.js:4\n    return null.x\nTypeError: Cannot read properties of null (reading 'x')\n" +
		"    at fail (cell-1.js:4)\n    at cell-2.js:4\n"
	if got.err.Traceback != want {
		t.Errorf("traceback:\n%s", got.err.Traceback)
	}
	got = f.expectError("1\nlet = = 2", "SyntaxError", "Unexpected token")
	if !strings.HasPrefix(got.err.Traceback, "cell-3.js:2\n    let = = 2\n") {
		t.Errorf("traceback:\n%s", got.err.Traceback)
	}
	got = f.expectError("1\nconst r = /(/", "SyntaxError", "regular expression")
	if !strings.HasPrefix(got.err.Traceback, "cell-4.js:2\n    const r = /(/\n") {
		t.Errorf("traceback:\n%s", got.err.Traceback)
	}
	for _, c := range []struct{ code, name, detail string }{
		{"never", "ReferenceError", "never"},
		{"const fixed = 1; fixed = 2", "TypeError", "constant"},
		{"const other = 1; nope", "ReferenceError", "nope"},
		{"[other] = [2]", "TypeError", "constant"},
		{"function bump() { later++ }\nconst later = 1; bump()", "TypeError", "constant"},
		{"throw 'text'", "Error", "text"},
		{"throw undefined", "Error", "undefined"},
		{"throw {get name() { throw this }}", "Error", "formatted"},
		{"class Mine extends Error {}\nPromise.reject(new Mine('why'))", "Mine", "why"},
		{"function f() { f() }\nf()", "RangeError", "stack"},
		{"import { nope } from 'fs'", "SyntaxError", "nope"},
		{"throw new Error('x'.repeat(4e7))", "Error", "left out"},
		{"'x'.repeat(2 ** 25)", "ResultTooLarge", "32 MiB"},
	} {
		f.expectError(c.code, c.name, c.detail)
	}
	f.expect("kept", "1")

	for code, cause := range map[string]string{"process.exit(3)": "status 3", "process.kill(process.pid, 9)": "SIGKILL"} {
		got := f.expectError("var x = 1; console.log('last words'); "+code, "StateLost", cause)
		if got.stdout != "last words\n" || got.stderr != "" {
			t.Errorf("%s: %+v", code, got)
		}
		f.expect("typeof x", "undefined")
	}
}

func TestJavaScriptModules(t *testing.T) {
	f := newFixtureFor(t, "js")
	f.write("node_modules/other/index.js", "")
	f.write(".npmrc", "prefix=~/global\n")
	for folder, name := range map[string]string{"node_modules": "near", "global/lib/node_modules": "@far/away"} {
		f.expectError("require('"+name+"')", "Error", "npm install "+name)
		f.expectError("import '"+name+"'", "Error", "npm install "+name)
		dir := folder + "/" + name
		f.write(dir+"/package.json", `{"exports": {"import": "./a.mjs", "require": "./b.cjs"}}`)
		f.write(dir+"/a.mjs", "export default await 'esm'; export const n = 1")
		f.write(dir+"/b.cjs", "module.exports = 'cjs'")
		f.expect(fmt.Sprintf("import d, {n as m} from '%s'; import * as all from '%[1]s'\n"+
			"[d, m, all.n, require('%[1]s'), (await import('%[1]s')).n].join()", name), "esm,1,1,cjs,1")
	}
	f.write("dynamic.cjs", "Object.assign(exports, {hidden: 2})")
	f.write("data.json", "[3]")
	f.expect("import {hidden} from './dynamic.cjs'\nimport data from './data.json' with {type: 'json'}\n"+
		"hidden * data[0]", "6")
	f.expect("import {createRequire} from 'node:module'\nconst require = createRequire(import.meta.url)\n"+
		"require('near')", "cjs")
}

func TestJavaScriptEnvironment(t *testing.T) {
	f := newFixtureFor(t, "js")
	const show = "[process.env.A, process.env.B, process.env.C].join()"
	f.SetEnv(map[string]string{"A": "early"})
	f.expect(show, "early,,")
	f.SetEnv(map[string]string{"B": "late"})
	if got := f.runWithEnv("throw "+show, object{"A": "call", "C": "call"}); got.err.Value != "call,late,call" {
		t.Errorf("got %+v", got)
	}
	f.must(f.Reseed(t.Context()))
	if got := f.expect(show, "early,late,"); got.stderr != "" {
		t.Errorf("after a reseed: %+v", got)
	}
	f.expect("const draws = Array.from({length: 1e4}, Math.random)\n"+
		"new Set(draws).size > 9990 && new Set(draws.map(x => Math.floor(x * 10))).size", "10")
}

func TestJavaScriptInterrupts(t *testing.T) {
	f := newFixtureFor(t, "js")
	f.write("slow.js",
		"if (!globalThis.hurry) { console.log(); for (let i = 0; i < 1e13; i++); }\nmodule.exports = 'whole'")
	f.expect(`const {execSync, spawn} = require('child_process'), job = spawn('sleep', ['600'])
const sleep = ms => new Promise(r => setTimeout(r, ms))
function spin() { console.log(); for (let i = 0; i < 1e13; i++); }`, "")
	for _, code := range []string{
		"spin()",
		"await sleep(1); spin()",
		"await new Promise(() => setTimeout(spin))",
		"for (let i = 0; i < 1e9; i++) console.log('x'.repeat(10000))",
		"console.log(); for (let i = 0; i < 1e13; i++) await i",
		"console.log(); await new Promise(r => globalThis.wake = r)",
		"execSync('echo; sleep 600', {stdio: 'inherit'})",
		"require('./slow.js')",
	} {
		f.abandon(code + "\nvar reached = true")
		f.expect("globalThis.wake?.(); await sleep(5); [globalThis.reached, job.signalCode].join()", ",")
	}
	f.expect("globalThis.hurry = true; require('./slow.js')", "whole")

	// The interrupt lands before, within or just after its cell.
	f.expect("let n = 0", "")
	for i := range 150 {
		f.interruptAfter(time.Duration(i)*10*time.Microsecond, []string{"1", "await sleep(6e5)", "console.log(1)"}[i%3])
		f.expectOutput("console.log(++n)", fmt.Sprintln(i+1))
	}
}

func TestTypeScript(t *testing.T) {
	prefix := toolchain(t, "typescript")
	f := newFixtureFor(t, "TS", func(c *Config) { c.Env = append(c.Env, "npm_config_prefix="+prefix) })
	for _, step := range []struct{ code, value string }{
		{"enum Colour { Red, Green }\nconst enum Size { Big = 9 }\ninterface Named { name: string }", ""},
		{"import { join, ParsedPath } from 'path'\nimport type { Nothing } from 'nowhere'\nimport os = require('os')", ""},
		{"class Pet implements Named { constructor(public name: string) {} }\n" +
			"namespace Zoo { export const pet = new Pet('Rex') }", ""},
		{"const n: number = await (Size.Big as number);\njoin(Colour[1], Zoo.pet.name, `${n}`) + os.EOL", "Green/Rex/9\n"},
		{"enum Colour { Blue }\nObject.keys(Colour).join()", "0,Blue"},
		{"const loud = (f: Function) => () => f() + '!'\nclass A { @loud say() { return 'hi' } }\nnew A().say()", "hi!"},
		{"const n: string = 1; n", "1"},
	} {
		f.expect(step.code, step.value)
	}
	got := f.expectError("type A = {\n  a: 1\n}\n\nenum E { X }\nthrow new RangeError(<string>'far')", "RangeError", "far")
	if !strings.HasPrefix(got.err.Traceback, "cell-8.ts:6\n    throw new") {
		t.Errorf("traceback:\n%s", got.err.Traceback)
	}
	f.expectError("let a: = 1", "SyntaxError", "Type expected")
}
