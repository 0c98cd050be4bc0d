package interp

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"skerry.dev/skerry/node/cellapi"
)

// lingerFor sets the bound. Tests that expect a wait make it long, so that a busy machine cannot
// cut that short. So do tests that expect none, which would then time out.
func (f *fixture) lingerFor(seconds string) {
	f.SetEnv(map[string]string{cellapi.LingerVariable: seconds})
}

type lateCase struct{ code, stdout, stderr string }

func (f *fixture) expectLate(cases ...lateCase) {
	f.Helper()
	f.lingerFor("600")
	for _, c := range cases {
		got := f.run(c.code)
		if got.err.Name != "" || got.stdout != c.stdout || !strings.Contains(got.stderr, c.stderr) ||
			c.stderr == "" && got.stderr != "" {
			f.Errorf("%s\ngot %+v\nwant %q, and %q on stderr", c.code, got, c.stdout, c.stderr)
		}
	}
}

// expectNextCellGets starts work that outlasts its cell, prints "late" once the file go exists, and
// then makes the file done.
func (f *fixture) expectNextCellGets(code, trivial string) {
	f.Helper()
	f.lingerFor("0.05")
	if got := f.run(code); got.err.Name != "" || got.stdout != "" {
		f.Fatalf("%s\ngot %+v", code, got)
	}
	f.lingerFor("600")
	f.expectOutput(trivial, "") // it does not wait for an earlier cell's work
	f.touch("go")
	f.eventually("the work is done", func() bool { return f.exists("done") })
	f.must(f.Reseed(f.Context()))
	var all string
	f.eventually("its output has come", func() bool {
		all += f.run(trivial).stdout
		return all != ""
	})
	if all += f.run(trivial).stdout; all != "late\n" {
		f.Errorf("%s\nlater cells got %q", code, all)
	}
}

const lateScript = "until test -e go; do sleep 0.05; done; echo late; touch done"

func TestLateOutputInJavaScript(t *testing.T) {
	f := newFixtureFor(t, "js")
	f.expect("const sleep = ms => new Promise(r => setTimeout(r, ms)), cp = require('child_process')", "")
	f.expectLate(
		lateCase{"async function m() { await sleep(300); console.log('late') }\n" +
			"m().catch(console.error); console.log('started')", "started\nlate\n", ""},
		lateCase{"void sleep(30).then(() => { throw new RangeError('why') })", "", "RangeError: why"},
		lateCase{"void setTimeout(() => { throw new RangeError('why') }, 30)", "", "RangeError: why"},
		lateCase{"let n = 0; const t = setInterval(() => { console.log(++n); n < 2 || clearInterval(t) }, 20)", "1\n2\n", ""},
		lateCase{"setImmediate(() => setImmediate(() => setImmediate(console.log, 'late')))", "late\n", ""},
		lateCase{"void require('fs/promises').readdir('.').then(() => console.log('late'))", "late\n", ""},
		lateCase{"cp.exec('sleep 0.1; echo late', (_, out) => process.stdout.write(out))", "late\n", ""},
		lateCase{"cp.execSync('(sleep 0.1; echo late) &', {stdio: 'inherit'})", "late\n", ""},
		lateCase{"const {Worker} = require('worker_threads')\n" +
			"void new Worker('setTimeout(console.log, 50, `late`)', {eval: true})", "late\n", ""},

		// None of these is waited for.
		lateCase{"new Worker('setInterval(() => {}, 1e3)', {eval: true}).unref()", "", ""},
		lateCase{"setTimeout(console.log, 1e6); setInterval(() => {}, 50).unref()", "", ""},
		lateCase{"const server = require('http').createServer((_, res) => setTimeout(() => res.end('late'), 50))\n" +
			"await new Promise(r => server.listen(0, '127.0.0.1', r))", "", ""},
		lateCase{"void fetch(`http://127.0.0.1:${server.address().port}`).then(r => r.text()).then(console.log)",
			"late\n", ""},
	)
	f.expectNextCellGets(`const fs = require('fs'); void (async () => {
  while (!fs.existsSync('go')) await sleep(20)
  console.log('late'); fs.writeFileSync('done', '') })()`, "1")
}

func TestLateOutputInPython(t *testing.T) {
	f := newFixtureFor(t, "python")
	f.expect(`import asyncio, os, subprocess, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def late(): time.sleep(0.1); print('late')
def fail(): time.sleep(0.1); raise KeyError('why')
async def later(delay=0.1, error=None):
    await asyncio.sleep(delay)
    if error: raise error
    print('late')`, "")
	f.expectLate(
		lateCase{"threading.Thread(target=late).start(); print('started')", "started\nlate\n", ""},
		lateCase{"threading.Thread(target=late, daemon=True).start()", "late\n", ""},
		lateCase{"threading.Thread(target=fail).start()", "", "KeyError: 'why'"},
		lateCase{"threading.Timer(0.1, print, ['late']).start()", "late\n", ""},
		lateCase{"processes = ProcessPoolExecutor(1); processes.submit(late); processes.shutdown(False)", "late\n", ""},
		lateCase{"pool = ThreadPoolExecutor(1); pool.submit(late)", "late\n", ""},
		lateCase{"pool.submit(late)", "late\n", ""},
		lateCase{"subprocess.Popen('sleep 0.1; echo late', shell=True)", "late\n", ""},
		lateCase{"os.system('(sleep 0.1; echo late) &')", "late\n", ""},
		lateCase{"if not os.fork(): late(); os._exit(0)", "late\n", ""},
		lateCase{"import pickle; assert pickle.loads(pickle.dumps(os.system)) is os.system", "", ""},
		lateCase{"!(sleep 0.1; echo late >&2) &", "", "late"},
		lateCase{"await asyncio.sleep(0); task = asyncio.create_task(later())", "late\n", ""},
		lateCase{"await asyncio.sleep(0); task = asyncio.create_task(later(0.1, KeyError('why')))", "", "KeyError: 'why'"},
		lateCase{"await asyncio.sleep(0); task = asyncio.create_task(later(0, KeyError('why')))", "", "KeyError: 'why'"},
		lateCase{"await asyncio.sleep(0); asyncio.get_running_loop().call_later(0.1, print, 'late')", "late\n", ""},
		// None of these is waited for.
		lateCase{"await asyncio.to_thread(int)", "", ""},
		lateCase{"threading.Thread(target=threading.Event().wait, daemon=True).start()", "", ""},
		lateCase{"subprocess.Popen(['sleep', '600'], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)", "", ""},
		lateCase{"from multiprocessing import resource_tracker; resource_tracker.ensure_running()", "", ""},
	)
	f.expectNextCellGets(`async def wait():
    while not os.path.exists('go'): await asyncio.sleep(0.02)
    print('late'); open('done', 'w').close()
await asyncio.sleep(0); task = asyncio.create_task(wait())`, "1")

	// A task that never yields is interrupted for the sake of the next cell.
	f.lingerFor("0")
	f.expect(`async def spin():
    while not os.path.exists('spin'): await asyncio.sleep(0.02)
    open('spinning', 'w').close()
    while True: time.sleep(0.01)
await asyncio.sleep(0); task = asyncio.create_task(spin())`, "")
	f.touch("spin")
	f.eventually("the task spins", func() bool { return f.exists("spinning") })
	r := f.start("1")
	f.awaitQueueLength(1)
	r.hangUp()
	f.expect("task.done()", "True")
}

func TestLateOutputInBash(t *testing.T) {
	f := newFixtureFor(t, "bash")
	f.expectLate(
		lateCase{"(sleep 0.1; echo late) & echo started", "started\nlate\n", ""},
		lateCase{"( (sleep 0.1; nosuch) & )", "", "not found"},
		lateCase{"sh -c '(sleep 0.05; (sleep 0.05; echo late) &) &'", "late\n", ""},
		lateCase{"sleep 600 >log 2>&1 &", "", ""},
	)
	f.expectNextCellGets("("+lateScript+") &", "sleep 0.2")

	// A client that leaves while its cell lingers ends no job.
	f.abandon("env --default-signal sleep 600 & job=$!; (sleep 0.3; echo) &")
	f.expectOutput("kill -0 $job", "")
	for _, seconds := range []string{"-1", "soon", "NaN", "1e9"} {
		body := object{"code": ":", "language": "bash", "env_vars": object{cellapi.LingerVariable: seconds}}
		f.call("POST", "/execute", body, http.StatusBadRequest)
	}
}

func TestLingeringForTools(t *testing.T) {
	inBoth(t, func(f *fixture, pick func(python, js string) string) {
		f.lingerFor("0.5")
		r := f.startWithTools(pick("import threading\nthreading.Thread(target=lambda: print(bare())).start()",
			"void bare().then(console.log)"), declared("bare"), 0)
		id, _ := r.nextCall()
		f.language = "bash" // another context, whose cell takes longer than the bound
		f.expectOutput("sleep 0.7", "")
		f.answer(id, "late", http.StatusNoContent)
		if got := r.finish(); got.stdout != "late\n" {
			f.Errorf("got %+v", got)
		}
	})
}

func TestTheBacklogKeepsTheNewest(t *testing.T) {
	for _, size := range []int{10, 1000} {
		var b backlog
		const prints = 20_000
		for i := range prints {
			printTo(&b, cellapi.Stdout, fmt.Sprintf("%0*d\n", size-1, i))
		}
		kept := min(maxBacklogPieces, maxBacklogBytes/size)
		var first, last startLog
		(&backlog{dropped: b.dropped, pieces: b.pieces[:1]}).moveTo(&first)
		b.moveTo(&last)
		want := fmt.Sprintf("[%d bytes of earlier background output were left out]\n%0*d",
			(prints-kept)*size, size-1, prints-kept)
		if !strings.HasSuffix(first.String(), want) || !strings.HasSuffix(last.String(), fmt.Sprint(prints-1)) {
			t.Errorf("it kept from %q to %q", first.String(), last.String())
		}
		if len(b.pieces) > 0 {
			t.Error("it has been delivered, and is not empty")
		}
	}
}
