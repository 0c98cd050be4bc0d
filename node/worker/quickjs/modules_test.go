package quickjs_test

import "testing"

func TestImports(t *testing.T) {
	r := newRig(t)
	r.write("lib/a.js", "import {b} from './b.js'\nexport default 'd'; export const a = b + 1, url = import.meta.url")
	r.write("lib/b.ts",
		"import {T} from './types'; export const b: T = await 1\n\ntype U = 1\nexport const bad = () => null.x")
	r.write("data.json", "\ufeff{\"n\": [1]}")
	r.write("old.js", "#!/bin/node\nexports.c = require('./data.json').n[0] + 2; exports.dir = __dirname")
	r.write("node_modules/pkg/package.json",
		`{"exports": {".": {"node": "./no.js", "import": "./i.js"}, "./x/*": "./*.js"}}`)
	r.write("node_modules/pkg/i.js", "export const from = 'pkg'")
	r.write("node_modules/@s/old/package.json", `{"main": "lib"}`)
	r.write("node_modules/@s/old/lib/index.js", "module.exports = () => 'scoped'")
	r.write("esm/package.json", `{"type": "module"}`)
	r.write("esm/plain.js", "console.log(this)")
	r.expect(
		"import './esm/plain.js'", "undefined\n",
		"import d, {a, url as u, /* , */} from './lib/a.js'; [d, a, u]", "[ 'd', 2, 'file:///home/user/lib/a.js' ]",
		"import * as all\n  from \"/home/user/lib/a\"\nall.a", "2",
		"console.log(late); import late from './data.json' with {type: 'json'}", "{ n: [ 1 ] }\n",
		"import './old.js'; import {c, dir} from './old.js'; [c, dir]", "[ 3, '/home/user' ]",
		"require('./old.js') === (await import('./old.js')).default", "true",
		"import {from} from 'pkg'; import s from '@s/old'; from + s() + (await import('pkg/x/i')).from", "pkgscopedpkg",
		"(await import('module')).createRequire(import.meta.url)('./old').c", "3",
		"var fs = require('fs'); 0", "0",
		"import fs from 'node:fs'; import {readFile} from 'fs/promises'; fs.promises.readFile === readFile", "true",
		"const text = `\nimport x from 'y'`; text.length // import.meta", "18",
		"import {nope} from './lib/a.js'", "SyntaxError: The module './lib/a.js' has no export named 'nope'",
		"import './nope.js'", "Error: Cannot find module './nope.js': there is no file /home/user/nope.js",
		"require('./lib/a.js')", "Error: /home/user/lib/a.js is an ES module, which require cannot load; use import",
		"try { await import('./nope') } catch (e) { console.log(e instanceof Error, e.code) }", "true ERR_MODULE_NOT_FOUND\n",
		"import {bad} from './lib/b.ts'; try { bad() } catch (e) { console.log(e.stack.split('\\n')[1]) }",
		"    at bad (/home/user/lib/b.ts:4)\n",
	)
}

func TestWhatIsMissingNamesTheTemplate(t *testing.T) {
	const use = "; use the template code-interpreter-v1, which has Node.js"
	newRig(t).expect(
		"import {exec} from 'child_process'",
		"Error: Cannot find module 'child_process': an isolate has no module node:child_process"+use,
		"require('node:http')", "Error: Cannot find module 'node:http': an isolate has no module node:http"+use,
		"await import('lodash')", "Error: Cannot find module 'lodash': it is not in a node_modules folder "+
			"among the sandbox's files, and an isolate has no npm"+use,
		"require('fs').createReadStream('a')", "Error: an isolate has no fs.createReadStream"+use,
		"require('util').types.isDate(1)", "Error: an isolate has no util.types.isDate"+use,
		"require('fs').writeSync(1, 'a')", "Error: an isolate has no fs.write"+use,
		"process.stdin.on('data', Object)", "Error: an isolate has no process.stdin.on"+use,
		"new TextDecoder('latin1')", "RangeError: The encoding label provided ('latin1') is not supported. "+
			"(an isolate has no encoding latin1"+use+")",
		"new Date().toLocaleString('en', {year: 'numeric', day: 'numeric'})",
		"Error: an isolate has no Intl, which these options need"+use,
		"import {glob} from 'node:fs'",
		"SyntaxError: The module 'node:fs' has no export named 'glob': an isolate has no glob in node:fs"+use,
		"(1).toLocaleString('de')", "Error: an isolate has no locale de, only en-US"+use,
	)
}

func TestChangedFilesAreLoadedAgain(t *testing.T) {
	r := newRig(t)
	const read = "(await import('./a.js')).get()"
	r.write("a.js",
		"import {b} from './b.js'; import {c} from './c.js'; console.log('a'); export const get = () => b() + c")
	r.write("b.js", "import {get} from './a.js'; export const b = () => typeof get")
	r.expect(read, "Error: Cannot find module './c.js'…", read, "Error: Cannot find module './c.js'…")
	r.write("c.js", "export const c = (")
	r.expect(read, "SyntaxError: …", read, "SyntaxError: …")
	r.write("c.js", "export const c = 1")
	r.expect(read, "a\nfunction1", read, "function1")
	r.write("c.js", "export const c = 2")
	r.expect(read, "a\nfunction2", "require('fs').writeFileSync('c.js', 'export const c = 3');"+read, "a\nfunction3")

	r.write("one.js", "module.exports = require('./two.json')")
	r.write("two.json", "1")
	r.expect("require('./one')", "1")
	r.write("two.json", "2")
	r.expect("require('./one')", "2")
}
