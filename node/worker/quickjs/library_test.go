package quickjs_test

import (
	"fmt"
	"testing"
	"time"
)

// What is wanted here is what Node.js prints.
func TestConsole(t *testing.T) {
	newRig(t).expect(
		"console.log('%s:%d:%i:%j %% %c!', 'a', '1.5', 2.7, {b: 1}, 'css', -0, 1n, ['s'])",
		"a:1.5:2:{\"b\":1} % ! -0 1n [ 's' ]\n",
		"console.log({a: {b: {c: {d: 1}}}, 'k-1': \"it's\", [Symbol('s')]: undefined, get g() { return 1 }})",
		"{\n  a: { b: { c: [Object] } },\n  'k-1': \"it's\",\n  g: [Getter],\n  [Symbol(s)]: undefined\n}\n",
		"[new Map([['a', {}]]), new Set([1]), new Date(0), /a/g, [1, , , 2]]",
		"[\n  Map(1) { 'a' => {} },\n  Set(1) { 1 },\n  1970-01-01T00:00:00.000Z,\n  /a/g,\n  [ 1, <2 empty items>, 2 ]\n]",
		"[class A extends Map {}, async function f() {}, () => {}, Object.create(null)]",
		"[\n  [class A extends Map],\n  [AsyncFunction: f],\n  [Function (anonymous)],\n  [Object: null prototype] {}\n]",
		"const self = {n: new Number(1)}; self.self = self", "<ref *1> { n: [Number: 1], self: [Circular *1] }",
		"Array.from({length: 12}, (_, i) => i * 9)", "[\n   0,  9, 18, 27, 36,\n  45, 54, 63, 72, 81,\n  90, 99\n]",
		"console.log(new Uint8Array(2), Buffer.from('hi'), new ArrayBuffer(2), new Promise(() => {}))",

		"Uint8Array(2) [ 0, 0 ] <Buffer 68 69> "+
			"ArrayBuffer { [Uint8Contents]: <00 00>, byteLength: 2 } Promise { <pending> }\n",
		"({[Symbol.for('nodejs.util.inspect.custom')]: () => 'custom'})", "custom",
		"console.error(Object.assign(new Error('e', {cause: 1}), {code: 'C'}))",
		"Error: e\n    at cell-9.js:1 {\n  code: 'C',\n  [cause]: 1\n}\n",
		"console.group('g'); console.log('a\\nb'); console.groupEnd(); console.count(); console.assert(false, 'no')",
		"g\n  a\n  b\ndefault: 1\nAssertion failed: no\n",
		"console.table([{a: 1}, {a: 'x', b: 2}])", "┌─────────┬─────┬───┐\n│ (index) │ a   │ b │\n├─────────┼─────┼───┤\n"+
			"│ 0       │ 1   │   │\n│ 1       │ 'x' │ 2 │\n└─────────┴─────┴───┘\n",
		"void process.stdout.write('no newline')", "no newline",
	)
}

func TestLongOutputArrivesWhole(t *testing.T) {
	o := newRig(t).run("console.log('a' + '😀'.repeat(300_000))")
	if runes := []rune(o.stdout); len(runes) != 300_002 || len(o.stdout) != 1_200_002 {
		t.Errorf("%d characters in %d bytes", len(runes), len(o.stdout))
	}
}

func TestWebAPIs(t *testing.T) {
	const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	newRig(t).expect(
		"new URL('../b?q=é#h', 'https://BÜCHER.test/x/y/').href", "https://xn--bcher-kva.test/x/b?q=%C3%A9#h",
		"new URLSearchParams({a: '1 2'}).toString()", "a=1+2",
		"new TextDecoder().decode(new TextEncoder().encode('é😀')) + atob(btoa('ÿ'))", "é😀ÿ",
		"structuredClone(new Map([[1, new Date(0)]]))", "Map(1) { 1 => 1970-01-01T00:00:00.000Z }",
		"Buffer.from(await crypto.subtle.digest('SHA-256', Buffer.from('abc'))).toString('hex')", abc,
		"require('crypto').createHash('sha256').update('a').update('bc').digest('hex')", abc,
		"require('crypto').createHmac('sha1', '').digest('hex')", "fbdb1d1b18aa6c08324b7d64b71fb76370690e1d",
		`const curve = {name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256'}, data = new Uint8Array(3)
		const pair = await crypto.subtle.generateKey(curve, false, ['sign', 'verify'])
		crypto.subtle.verify(curve, pair.publicKey, await crypto.subtle.sign(curve, pair.privateKey, data), data)`, "true",
		"const b = Buffer.from('/w-_ AQ', 'base64'); [b.toString('base64url'), b.readUInt16LE(), b.indexOf('\\x01')]",
		"[ '_w-_AQ', 4095, 3 ]",
		`const form = new FormData(); form.append('a', 'é'); form.append('f', new Blob(['x'], {type: 'a/b'}), 'n".txt')
		const back = await new Response(form).formData(), file = back.get('f')
		;[back.get('a'), file.name, file.type, await file.text()]`, `[ 'é', 'n".txt', 'a/b', 'x' ]`,
		"await new Response(new ReadableStream({start(c) { c.enqueue(Buffer.from('s')); c.close() }})).text()", "s",
		"Response.json([1], {status: 201})", "Response {\n  status: 201,\n  statusText: '',\n  headers: Headers {…",
		"const c = new AbortController(); AbortSignal.any([c.signal]).onabort = (e) => console.log(e.type); c.abort()",
		"abort\n",
		"[1234567.8915, -1.005, 1e21].map((n) => n.toLocaleString()).join(' ')",
		"1,234,567.892 -1.005 1,000,000,000,000,000,000,000",
		"(1.005).toLocaleString('en-US', {style: 'currency', currency: 'USD'}) + new Date(0).toLocaleString()",
		"$1.011/1/1970, 12:00:00 AM",
		"['b', 'A', 'é', 'a', 'f', '_', '1', 'E'].sort((x, y) => x.localeCompare(y)).join('')", "_1aAbEéf",
		"'a9'.localeCompare('a10', undefined, {numeric: true})", "-1",
	)
}

// What is wanted here is what Node.js gives.
func TestDatesWithOptions(t *testing.T) {
	newRig(t).expect(
		"const date = new Date('2024-03-05T14:07:09Z'), year = 'numeric', day = 'numeric'", "",
		"date.toLocaleDateString('en-US', {weekday: 'long', year, month: 'long', day})", "Tuesday, March 5, 2024",
		"date.toLocaleDateString(undefined, {year: '2-digit', month: '2-digit', day: '2-digit'})", "03/05/24",
		"date.toLocaleString('default', {month: 'short', year})", "Mar 2024",
		"date.toLocaleString('en', {month: 'long', day, hour: 'numeric', minute: 'numeric'})", "March 5 at 2:07 PM",
		"date.toLocaleTimeString('en', {hour: '2-digit', minute: '2-digit'})", "02:07 PM",
		"date.toLocaleString('en', {hour12: false, timeZone: 'UTC'})", "3/5/2024, 14:07:09",
		"date.toLocaleDateString('en', {hour: 'numeric'})", "3/5/2024, 2 PM",
	)
}

func TestClocks(t *testing.T) {
	r := newRig(t)
	code := "[Date.now(), performance.timeOrigin + performance.now()].map((t) => t >= %d && t < %[1]d + 6e5)"
	r.expect(fmt.Sprintf(code, time.Now().UnixMilli()), "[ true, true ]", "new Date(0).getTimezoneOffset()", "0")
}

func TestFiles(t *testing.T) {
	r := newRig(t)
	r.expect(
		"import fs from 'fs'; import path from 'path'; fs.mkdirSync('d/e', {recursive: true})", "",
		"fs.writeFileSync('d/a', 'é'); await fs.promises.appendFile('d/a', Uint8Array.of(33))", "",
		"fs.readFileSync('d/a', 'utf8')",
		"é!",
		"fs.readFile(new URL('file:///home/user/d/a'), (error, data) => console.log(error, data))",
		"null <Buffer c3 a9 21>\n",
		"fs.renameSync('d/a', 'd/e/b'); fs.readdirSync('d', {recursive: true})", "[ 'e', 'e/b' ]",
		"[fs.statSync('d/e/b').size, fs.statSync('d').isDirectory(), fs.existsSync('d/a')]", "[ 3, true, false ]",
		"fs.readFileSync('d/a')", "Error: ENOENT: no such file or directory, open 'd/a'",
		"fs.writeFileSync('d/e/b', '', {flag: 'wx'})", "Error: EEXIST: …",
		"fs.unlinkSync('d')", "Error: EISDIR: …",
		"fs.rmSync('d/e/b'); fs.rmSync('d/e/b', {force: true})", "",
		"fs.writeFileSync('big', new Uint8Array(9 << 20).fill(7, -1)); fs.readFileSync('big').indexOf(7) + 1 >> 20", "9",
		"[path.join('a', '../..', 'b/'), path.resolve('x'), path.relative('/a/b', '/a/c'), path.extname('.a.b')]",
		"[ '../b/', '/home/user/x', '../c', '.b' ]",
	)
}
