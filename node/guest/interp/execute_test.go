package interp

import (
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestStateAndLastValue(t *testing.T) {
	f := newFixture(t)
	for i, step := range []struct{ code, value string }{
		{"x = 20", ""},
		{"x += 1\nx * 2", "42"},
		{"_ + Out[2]", "84"},
		{"x;", ""},
		{"'quoted'", "quoted"},
		{"'é😀'", "é😀"},
		{"__name__", "__main__"},
		{"    x", "21"},
		{"pwd", f.home},
		{"/abs -3", "3"},
		{"y = !echo {x}\ny[0]", "21"},
	} {
		if got := f.expect(step.code, step.value); got.count != i+1 {
			t.Errorf("%s: execution count %d, want %d", step.code, got.count, i+1)
		}
	}
	f.expect("", "")
	f.expect("len('"+strings.Repeat("x", 2<<20)+"')", fmt.Sprint(2<<20))
}

func TestOutput(t *testing.T) {
	f := newFixture(t)
	f.expect("import ctypes, os, subprocess, sys, time", "")
	for _, c := range []struct{ code, stdout, stderr string }{
		{"print('a'); print('b', file=sys.stderr)", "a\n", "b\n"},
		{`print(1, end=''); os.system('printf 2'); ctypes.CDLL(None).printf(b'3'); os.write(1, b'4'); print(5)`,
			"12345\n", ""},
		{`os.write(1, b'a\xff\x00"\\\xe2\x82');`, "a\ufffd\x00\"\\\ufffd\ufffd", ""},
		{`os.write(1, b'\xf0\x9f'); time.sleep(0.05); os.write(1, b'\x98\x80');`, "😀", ""},
		{`print('\ud800')`, `\ud800` + "\n", ""},
		{"print('€' * 500_000)", strings.Repeat("€", 500_000) + "\n", ""},
		{"os.set_blocking(1, False); print('x' * 500_000); os.set_blocking(1, True)",
			strings.Repeat("x", 500_000) + "\n", ""},
		{"word = 'hi'\n!echo $word; echo no >&2; exit 3\nprint(_exit_code)", "hi\n3\n", "no\n"},
		{"%%bash\necho a\necho b >&2", "a\n", "b\n"},
		{"!echo {'x' * 200_000} | wc -c", "200001\n", ""},
		{"%%bash\nwc -c <<<" + strings.Repeat("x", 200_000), "200001\n", ""},
		{"%%bash --out said\necho c", "", ""},
		{"print(said, end='')", "c\n", ""},
		{"%env COLOUR=red", "env: COLOUR=red\n", ""},
		{"%%capture kept\nprint('hidden')", "", ""},
		{"print(kept.stdout, end='')", "hidden\n", ""},
	} {
		if got := f.expect(c.code, ""); got.stdout != c.stdout || got.stderr != c.stderr {
			t.Errorf("%s\ngot %.100q and %.100q, want %.100q and %.100q", c.code, got.stdout, got.stderr, c.stdout, c.stderr)
		}
	}
	if got := f.expect("len?", ""); !strings.Contains(got.stdout, "number of items") {
		t.Errorf("help: %+v", got)
	}
}

func TestMagicsSeeTheUsersVariables(t *testing.T) {
	f := newFixture(t)
	f.expect("line = 'a.txt'", "")
	f.expect("%%writefile {line}\ntext", "")
	f.expect("%%time\ntext = open(line).read()", "")
	f.expect("text.strip()", "text")
	if got := f.expect("def f(local):\n    !echo $local\nf(3)", ""); got.stdout != "3\n" {
		t.Errorf("got %+v", got)
	}
}

func TestOutputIsStreamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	before := time.Now()
	r := f.start("print('no newline', end='')\n" + untilFile("go"))
	e := r.until("stdout")
	if at := time.Unix(0, e.Timestamp); e.Text != "no newline" || at.Before(before) || at.After(time.Now()) {
		t.Errorf("got %q at %v", e.Text, at)
	}
	r.until("keepalive")
	f.touch("go")
	r.finish()
}

func TestDisplayKeepsItsPlaceInOutput(t *testing.T) {
	got := newFixture(t).expect("for i in range(50):\n    print(i)\n    display(i)", "")
	order := slices.DeleteFunc(got.order, func(kind string) bool { return kind != "stdout" && kind != "result" })
	if want := slices.Repeat([]string{"stdout", "result"}, 50); !slices.Equal(slices.Compact(order), want) {
		t.Errorf("order: %v", order)
	}
}

func TestSlowClientHoldsTheCellBack(t *testing.T) {
	f := newFixture(t)
	const total = 128 << 20 // far more than sockets buffer
	r := f.start("for _ in range(128): print('x' * (2**20 - 1))\nopen('done', 'w').close()")
	defer r.hangUp()
	r.until("stdout")
	time.Sleep(time.Second)
	if f.exists("done") {
		t.Fatal("the cell ended although its output was not read")
	}
	n, err := io.Copy(io.Discard, r.lines)
	if err != nil || n < total-1<<20 || !f.exists("done") {
		t.Fatalf("read %d bytes: %v", n, err)
	}
}

func TestErrors(t *testing.T) {
	f := newFixture(t)
	f.expect("kept = 1\ndef divide(n):\n    return 1 / n", "")
	got := f.expectError("print('before')\ndivide(0)\nprint('after')", "ZeroDivisionError", "division by zero")
	trace := got.err.Traceback
	if got.stdout != "before\n" || strings.Count(trace, "File ") != 2 || !strings.Contains(trace, "return 1 / n") {
		t.Errorf("got %+v", got)
	}
	for _, c := range []struct{ code, name, detail string }{
		{"def f(:", "SyntaxError", ""},
		{"if 1:\n        a\n    b", "IndentationError", ""},
		{"return 1", "SyntaxError", "outside function"},
		{"%nosuch", "UsageError", "%nosuch"},
		{"%%bash\nexit 4", "CalledProcessError", "4"},
		{"input()", "EOFError", ""},
		{"import sys; sys.exit(3)", "SystemExit", "3"},
		{"exit(4)", "SystemExit", "4"},
		{"import signal; signal.raise_signal(signal.SIGINT)", "KeyboardInterrupt", ""},
		{"raise ExceptionGroup('both', [KeyError(), OSError()])", "ExceptionGroup", "both"},
		{"def f(): f()\nf()", "RecursionError", ""},
		{"class Bad(Exception):\n    def __str__(self): raise self\nraise Bad", "Bad", "failed"},
		{"class Shy:\n    def __repr__(self): raise KeyError('repr')\nShy()", "KeyError", "repr"},
		{"raise ValueError('x' * 40_000_000)", "ValueError", "left out"},
		{"display({'text/html': 'x' * 2**25}, raw=True)", "ResultTooLarge", "32 MiB"},
	} {
		if got := f.expectError(c.code, c.name, c.detail); got.stderr != "" || !strings.Contains(got.err.Traceback, c.name) {
			t.Errorf("%s: stderr %q, traceback %.300q", c.code, got.stderr, got.err.Traceback)
		}
	}
	f.expect("kept", "1")
}

func TestTopLevelAwait(t *testing.T) {
	f := newFixture(t)
	f.expect("import asyncio\nqueue = asyncio.Queue()\ntask = asyncio.create_task(queue.get())\n"+
		"await asyncio.sleep(0)", "")
	f.expect("asyncio.run(asyncio.sleep(0, 'own loop'))", "own loop")
	f.expect("await queue.put(7)\nawait task", "7")
	f.expectError("await asyncio.sleep(0)\n1 / 0", "ZeroDivisionError", "")
	f.expect("asyncio.get_running_loop().stop()\nawait asyncio.sleep(0.01, 'went on')", "went on")
}

func TestRichResults(t *testing.T) {
	f := newFixture(t)
	f.expect("from IPython.display import *", "")
	for _, c := range []struct {
		code, field string
		want        any
	}{
		{"HTML('<b>é</b>')", "html", "<b>é</b>"},
		{"Markdown('# a')", "markdown", "# a"},
		{"Latex('$x$')", "latex", "$x$"},
		{"SVG('<svg/>')", "svg", "<svg/>"},
		{"Javascript('f()')", "javascript", "f()"},
		{"JSON({'a': [1, float('nan')]})", "json", object{"a": []any{1.0, nil}}},
		{"display({'application/pdf': b'%PDF'}, raw=True)", "pdf", "JVBERg=="},
		{"display({'text/csv': 'a,b'}, raw=True)", "extra", object{"text/csv": "a,b"}},
		{"get_ipython().display_formatter.formatters['text/latex'].for_type(int, hex)\n255", "latex", "0xff"},
	} {
		got := f.run(c.code)
		if len(got.results) != 1 || !reflect.DeepEqual(got.results[0][c.field], c.want) {
			t.Errorf("%s: got %+v, want %s %v", c.code, got, c.field, c.want)
		}
	}
}

func countPNGs(x execution) (n int) {
	for _, result := range x.results {
		encoded, _ := result["png"].(string)
		if data, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.HasPrefix(string(data), "\x89PNG") {
			n++
		}
	}
	return n
}

func TestDataLibraries(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, c := range []struct {
		code string
		pngs int
	}{
		{"import matplotlib.pyplot as plt\nplt.plot([1, 2])", 1},
		{"plt.plot([1]); plt.show(); plt.plot([2]); plt.show()", 2},
		{"%matplotlib inline\nplt.bar([1], [1]);", 1},
		{"1", 0},
		{"from PIL import Image\nImage.new('RGB', (4, 4))", 1},
		{"image = Image.new('RGB', (4, 4)); image.save('a.jpg', quality=50)", 1},
		{"image.show()", 1},
		{"with open('b.png', 'wb') as file: image.save(fp=file)", 1},
		{"import pathlib; Image.new('CMYK', (3000, 3000)).save(pathlib.Path('c.jpg'))", 1},
		{"import io; image.save(io.BytesIO(), 'PNG')", 0},
		{"plt.plot([1]); plt.savefig('d.png'); plt.close(); plt.imsave('e.png', [[1]])", 0},
		{"plt.imshow(image); plt.savefig('f.jpg')", 1},
		{"for i in range(30): image.save(f'{i}.png')", 20},
		{"image.save('a.png')", 1},
	} {
		if got := f.run(c.code); countPNGs(got) != c.pngs || got.err.Name != "" {
			t.Errorf("%s: %d images, want %d; error %+v", c.code, countPNGs(got), c.pngs, got.err)
		}
	}
	got := f.run("import pandas\npandas.DataFrame({f'column{i}': [i] for i in range(15)})")
	if len(got.results) != 1 || !strings.Contains(fmt.Sprint(got.results[0]["html"]), "<table") ||
		!strings.Contains(got.value, "column7") {
		t.Errorf("frame: %+v", got)
	}
}

func TestEnvironment(t *testing.T) {
	f := newFixture(t)
	const show = "import os\n' '.join(os.getenv(name, '-') for name in 'ABC')"
	f.SetEnv(map[string]string{"A": "early", "BAD=NAME": "x"})
	f.expect(show, "early - -")
	f.SetEnv(map[string]string{"B": "late"})
	body := object{"code": "!echo $A $B $C\n1 / 0", "env_vars": object{"A": "call", "C": "call"}}
	got := f.send("POST", "/execute", body).finish()
	if got.stdout != "call late call\n" {
		t.Errorf("got %+v", got)
	}
	f.expect(show, "early late -")
	f.expect("os.environ['A'] = 'mine'", "")
	f.SetEnv(map[string]string{"A": "early", "B": "late"})
	f.expect(show, "mine late -")
}

func TestUnrulyCellsLeaveTheKernelWorking(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"json", "random", "signal", "asyncio", "traceback", "select"} {
		f.must(os.WriteFile(filepath.Join(f.home, name+".py"), []byte("raise SystemExit('shadowed')"), 0o644))
	}
	f.must(os.WriteFile(filepath.Join(f.home, "mine.py"), []byte("answer = 42"), 0o644))
	f.expect("import asyncio, io, mine, multiprocessing, os, signal, sys, time\nawait asyncio.sleep(0)", "")
	for _, c := range []struct{ code, value string }{
		{"sys.stdout.close(); sys.stderr.close()", ""},
		{"sys.stdout = None", ""},
		{"sys.stdout.detach();", ""},
		{"sys.stdout = io.TextIOWrapper(io.BufferedWriter(sys.stdout.buffer))", ""},
		{"os.close(1); os.close(2)", ""},
		{"os.closerange(3, 5)", ""},
		{"pid = os.fork()\nif pid: os.waitpid(pid, 0)\nbool(pid)", "True"},
		{"pid = os.fork()\nif not pid: sys.exit(7)\nos.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])", "7"},
		{"def square(n): display(n); return n * n\nwith multiprocessing.Pool(2) as pool: r = pool.map(square, [2, 3])\nr",
			"[4, 9]"},
		{"with multiprocessing.get_context('spawn').Pool(1) as pool: r = pool.map(abs, [-1])\nr", "[1]"},
	} {
		if strings.Contains(c.code, "spawn") {
			f.expect("os.chdir('/')", "") // a new Python would import the shadowing files
		}
		f.expect(c.code, c.value)
		got := f.expect("print('out'); print('err', file=sys.stderr); mine.answer", "42")
		if got.stdout != "out\n" || got.stderr != "err\n" {
			t.Errorf("after %s: %+v", c.code, got)
		}
	}
}

func TestSignalHandlerThatRaisesBetweenCells(t *testing.T) {
	f := newFixture(t)
	f.expect(`import os, signal, subprocess
def ring(*_):
    open('rang', 'w').close()
    raise TimeoutError
signal.signal(signal.SIGALRM, ring)
job = subprocess.Popen(f'for i in $(seq 9000); do [ -e go ] && break; sleep 0.01; done; '
    f'kill -ALRM {os.getpid()}', shell=True)`, "")
	f.eventually("the kernel is waiting for a request", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", f.defaultKernel().pid))
		return strings.Contains(string(stat), ") S ")
	})
	f.touch("go")
	f.eventually("the handler has run", func() bool { return f.exists("rang") })
	f.expect("job.wait()", "0")
}

func TestBackgroundOutput(t *testing.T) {
	f := newFixture(t)
	f.expect(`import os, subprocess, threading, time
def chatter():
    for _ in range(9000):
        if os.path.exists('go'): break
        time.sleep(0.01)
    for _ in range(1000):
        print('x' * 1000)
        display('y')
    open('done', 'w').close()
threading.Thread(target=chatter).start()`, "")
	f.touch("go")
	f.eventually("the thread has written everything", func() bool { return f.exists("done") })
	if got := f.expect("1", "1"); len(got.results) != 1 || strings.Count(got.stdout, "x") != 1000*1000 {
		t.Errorf("%d results and %d bytes from between cells", len(got.results), len(got.stdout))
	}

	// Cells end even though the pipe is never empty.
	f.expect("flood = subprocess.Popen(['yes'])", "")
	for i := range 5 {
		f.expect(fmt.Sprint(i), fmt.Sprint(i))
	}
}

func BenchmarkCell(b *testing.B) {
	// What the HTTP client and server cost by themselves.
	b.Run("http", func(b *testing.B) {
		f := newFixture(b)
		measure(b, func() { f.call("GET", "/contexts", "", 200) })
	})
	for _, c := range []struct{ name, code string }{
		{"value", "1 + 1"},
		{"print", "print('hello')"},
		{"error", "1 / 0"},
		{"print10000", "for i in range(10000): print(i)"},
	} {
		b.Run(c.name, func(b *testing.B) {
			f := newFixture(b)
			f.run(c.code)
			measure(b, func() { f.call("POST", "/execute", object{"code": c.code}, 200) })
		})
	}
}

func measure(b *testing.B, request func()) {
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		request()
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2].Microseconds()), "p50-µs")
}
