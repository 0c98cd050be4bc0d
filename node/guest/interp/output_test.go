package interp

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// expectMessages runs a cell, whose output and results must be just these, in this order.
func (f *fixture) expectMessages(code string, want ...string) {
	f.Helper()
	got := f.run(code)
	if got.err.Name != "" {
		f.Fatalf("%s: %+v", code, got.err)
	}
	for i := range max(len(got.messages), len(want)) {
		g, w := got.messages[min(i, len(got.messages)):], want[min(i, len(want)):]
		if len(g) == 0 || len(w) == 0 || g[0] != w[0] {
			f.Fatalf("%s\nfrom message %d: got %.60q, want %.60q", code, i, g[:min(len(g), 3)], w[:min(len(w), 3)])
		}
	}
}

// alternation is what printing each number to stdout and then to stderr gives. It fills the pipes.
func alternation() (messages []string) {
	for i := range 5000 {
		messages = append(messages, fmt.Sprintf("stdout %d\n", i), fmt.Sprintf("stderr %d\n", i))
	}
	return messages
}

func TestOnePrintIsOneMessageInPython(t *testing.T) {
	f := newFixtureFor(t, "python")
	f.expect(`import contextlib, io, logging, os, pickle, sys, threading, time
class Slow:
    def __str__(self): time.sleep(0.2); return 'slow'`, "")
	f.expectMessages("print('a', 1, Slow()); print(); print('b\\n'); print(1, 2, sep='\\n', flush=True)",
		"stdout a 1 slow\n", "stdout \n", "stdout b\n\n", "stdout 1\n2\n")
	f.expectMessages("print('a', end=''); logging.error('b\\nc'); display(1); print('d'); 2",
		"stdout a", "stderr ERROR:root:b\nc\n", "result 1", "stdout d\n", "result 2")
	f.expectMessages("print('é\\n' * 500_000); print('x')", "stdout "+strings.Repeat("é\n", 500_000)+"\n", "stdout x\n")
	f.expectMessages("for i in range(5000): print(i); print(i, file=sys.stderr)", alternation()...)
	f.expectMessages(`threads = [threading.Thread(target=print, args=[Slow(), Slow()]) for _ in range(4)]
for t in threads: t.start()
for t in threads: t.join()`, slices.Repeat([]string{"stdout slow slow\n"}, 4)...)
	f.expectMessages(`os.write(1, b'\xf8\xfe\xfd\xfc is not the header of a print\n');`,
		"stdout \ufffd\ufffd\ufffd\ufffd is not the header of a print\n")

	if got := f.run("print('x' * 10_000_000)"); len(got.stdout) != 10_000_001 || len(got.messages) != 3 {
		t.Errorf("a huge print gave %d bytes in %d messages", len(got.stdout), len(got.messages))
	}
	f.expectMessages("with contextlib.redirect_stdout(io.StringIO()) as kept: print(1, 2)\nkept.getvalue().split()",
		"result ['1', '2']")
	f.expect("pickle.loads(pickle.dumps(print)) is print", "True")
	f.expectError("print(1, sep=2)", "TypeError", "sep")

	f.expectMessages("os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 1); print('plain')")
	f.expectFile("log", "plain\n")
}

func TestOnePrintIsOneMessageInJavaScript(t *testing.T) {
	f := newFixtureFor(t, "js")
	f.expectMessages("console.log('a', 1); console.error('b\\nc'); process.stdout.write('d'); 2",
		"stdout a 1\n", "stderr b\nc\n", "stdout d", "result 2")
	f.expectMessages("console.log('é\\n'.repeat(500_000))", "stdout "+strings.Repeat("é\n", 500_000)+"\n")
	f.expectMessages("for (let i = 0; i < 5000; i++) { console.log(i); console.error(i) }", alternation()...)

	f.expectMessages("const fs = require('fs'); fs.closeSync(1); fs.openSync('log', 'w'); console.log('plain')")
	f.expectFile("log", "plain\n")
}

func TestOneLineIsOneMessageInBash(t *testing.T) {
	f := newFixtureFor(t, "bash")
	f.expectMessages("echo a b; echo c; printf d", "stdout a b\n", "stdout c\n", "stdout d")
	got := f.run("yes | head -n 1000000")
	if got.stdout != strings.Repeat("y\n", 1_000_000) || len(got.messages) > 2*maxSeparateLines {
		t.Errorf("a flood gave %d bytes in %d messages", len(got.stdout), len(got.messages))
	}
}

func TestAFloodOnOneStreamLetsTheOtherThrough(t *testing.T) {
	f := newFixtureFor(t, "python")
	r := f.start("import subprocess, sys\nflood = subprocess.Popen(['yes'])\n" +
		untilFile("flooded") + "print('here', file=sys.stderr)\n" + untilFile("seen") + "flood.kill()")
	r.until("stdout")
	f.touch("flooded")
	if got := r.until("stderr").Text; got != "here\n" {
		t.Errorf("got %q", got)
	}
	f.touch("seen")
	r.hangUp()
}

func (f *fixture) expectFile(name, want string) {
	f.Helper()
	if got, err := os.ReadFile(f.home + "/" + name); string(got) != want {
		f.Errorf("%s has %q (%v), want %q", name, got, err, want)
	}
}
