package interp

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/node/cellapi"
)

// abandon hangs up on a cell once it has printed something, and returns that.
func (f *fixture) abandon(code string) string {
	f.Helper()
	r := f.start(code)
	defer r.hangUp()
	return r.until("stdout").Text
}

func (f *fixture) defaultKernel() *kernel {
	session := f.allSessions()[0]
	session.mu.Lock()
	defer session.mu.Unlock()
	return session.kernel
}

func (f *fixture) awaitQueueLength(n int) {
	f.Helper()
	q := &f.allSessions()[0].queue
	f.eventually(fmt.Sprintf("the queue holds %d", n), func() bool { return q.Len() == n })
}

func TestDisconnectInterruptsAndStateSurvives(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(c *Config) { c.InterruptGrace = 10 * time.Second })
	f.expect(`import asyncio, os, signal, subprocess, time
job = subprocess.Popen(['sleep', '600'])
async def spin():
    print()
    for _ in range(10**11): pass`, "")
	for _, code := range []string{
		"print()\nfor _ in range(10**11): pass",
		"print(); time.sleep(600)",
		"for _ in range(10**9): print('x' * 10000)",
		"print()\nfor _ in range(10**9): display(1)",
		"subprocess.run('echo; exec sleep 600', shell=True)",
		"!echo; sleep 600",
		"%%bash\necho; sleep 600",
		"print(); await asyncio.sleep(600)",
		"await spin()",
		"await asyncio.gather(spin(), asyncio.sleep(600))",
		"signal.signal(signal.SIGINT, signal.default_int_handler); print(); time.sleep(600)",
	} {
		f.abandon(code + "\nreached = True")
		f.expect("await asyncio.sleep(0.01)\n'reached' in globals(), job.poll()", "(False, None)")
	}

	pid := strings.TrimSpace(f.abandon("%%bash\nsleep 600 &\necho $!; wait"))
	f.eventually("the script's child has ended", func() bool {
		command, _ := os.ReadFile("/proc/" + pid + "/cmdline") // empty for a zombie too
		return len(command) == 0
	})

	f.abandon("try:\n    print(); time.sleep(600)\nexcept KeyboardInterrupt:\n    time.sleep(0.2); tidied = True")
	f.expect("tidied", "True")
	f.abandon("os.system('echo; sleep 600')")
	f.expect("tidied", "True")
}

func TestCellThatIgnoresItsInterruptIsKilled(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.InterruptGrace = 200 * time.Millisecond })
	f.expect("x = 1", "")
	f.abandon("import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nprint(); time.sleep(600)")
	f.expectError("open('ran', 'w')", "StateLost", "ignored its interrupt")
	if f.exists("ran") {
		t.Error("the cell that was told of the loss also ran")
	}
	f.expectError("x", "NameError", "")
}

func TestASlowCellKeepsItsStateWhileNoOtherWaits(t *testing.T) {
	const grace = 50 * time.Millisecond
	f := newFixture(t, func(c *Config) { c.InterruptGrace = grace })
	f.expect("x = 1", "")
	f.abandon("import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nprint()\n" + untilFile("go"))
	time.Sleep(20 * grace)
	f.touch("go")
	queue := &f.allSessions()[0].queue
	for giveUp := time.Now().Add(waitTimeout); !queue.EnterIfEmpty(); time.Sleep(time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("the cell has not ended")
		}
	}
	queue.Leave()
	f.expect("x", "1")
}

// A signal alone, as when it arrives after its cell, must do nothing; with the
// word that goes before it, it must stop a cell that has not begun.
func TestInterruptOutsideItsCell(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.InterruptGrace = time.Hour })
	f.expect("import time", "")
	k := f.defaultKernel()
	f.must(syscall.Tgkill(k.pid, k.pid, syscall.SIGINT))
	f.expect("time.sleep(0.01); 1", "1")

	f.must(syscall.Kill(k.pid, syscall.SIGSTOP))
	r := f.start("time.sleep(600)")
	time.Sleep(100 * time.Millisecond)
	r.hangUp()
	time.Sleep(100 * time.Millisecond)
	f.must(syscall.Kill(k.pid, syscall.SIGCONT))
	f.expect("time.sleep(0.01); 2", "2")
}

func TestDeathIsAnnounced(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, c := range []struct{ code, cause string }{
		{"os._exit(9)", "exited with status 9"},
		{"import ctypes; ctypes.string_at(0)", "SIGSEGV"},
		{"os.kill(os.getpid(), 9)", "SIGKILL"},
		{"os.closerange(3, 1000)", "exited with status 1"},
		{"os.execvp('sleep', ['sleep', '600'])", "closed its connection"},
		{"os.write(get_ipython().channel._fd, b'line [\\n')", "malformed"},
		{"os.write(get_ipython().channel._fd, bytes(2**26))", "over 32 MiB"},
		{"import time\nif os.fork(): os._exit(2)\ntime.sleep(600)", "exited with status 2"},
	} {
		if got := f.expect("import os\n'x' in globals()", "False"); got.count != 1 {
			t.Errorf("a fresh kernel counts %d", got.count)
		}
		got := f.expectError("x = 1; print('last words', end='')\n"+c.code, "StateLost", c.cause)
		if got.stdout != "last words" {
			t.Errorf("%s: stdout %q", c.code, got.stdout)
		}
	}
}

func TestDeathBetweenCellsIsAnnouncedOnce(t *testing.T) {
	f := newFixture(t)
	pid, err := strconv.Atoi(f.run("import os; os.getpid()").value)
	f.must(err)
	f.must(syscall.Kill(pid, syscall.SIGTERM))
	f.eventually("the kernel has ended", func() bool { return !f.defaultKernel().alive() })
	// Neither of these has a client, so neither may swallow the news.
	f.must(f.Reseed(t.Context()))
	f.must(f.WarmUp(t.Context()))
	f.expectError("1", "StateLost", "SIGTERM")
	f.expect("1", "1")
}

func TestCellsQueueInOrder(t *testing.T) {
	f := newFixture(t)
	f.expect("seen = []", "")
	replies := []*reply{f.start(untilFile("go"))}
	var want []string
	for i := range cellapi.MaxWaitingCells {
		replies = append(replies, f.start(fmt.Sprintf("seen.append(%d)", i)))
	}
	if body := f.call("POST", "/execute", object{"code": "1"}, 429); !strings.Contains(string(body), "already waiting") {
		t.Errorf("refusal: %s", body)
	}
	staying := replies[:1]
	for i, r := range replies[1:] {
		if i%3 == 0 {
			r.hangUp()
		} else {
			staying, want = append(staying, r), append(want, fmt.Sprint(i))
		}
	}
	f.awaitQueueLength(len(staying))
	f.touch("go")
	for _, r := range staying {
		r.finish()
	}
	f.expect("' '.join(map(str, seen))", strings.Join(want, " "))
}

// TestStuckInterpreter mixes 1,000 short cells with everything that ends one
// badly. A counter in the kernel shows any cell that is skipped, repeated or
// hit by another's interrupt, and any loss of state that is not announced.
func TestStuckInterpreter(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	random := rand.New(rand.NewPCG(1, 2))
	const setup = "import ctypes, os, sys, threading, time\nn = 0\nthreading.Thread(target=time.sleep, args=[600]).start()"
	f.expect(setup, "")
	count := 0
	for i := range 1000 {
		switch roll := random.IntN(200); {
		case roll == 0:
			f.expectError("os._exit(1)", "StateLost", "status 1")
			f.expect(setup, "")
			count = 0
		case roll == 1:
			f.expectError("ctypes.string_at(0)", "StateLost", "SIGSEGV")
			f.expect(setup, "")
			count = 0
		case roll < 12:
			f.expectError("input('name? ')", "EOFError", "")
		case roll < 22:
			f.expectError("sys.exit(1)", "SystemExit", "1")
		case roll < 32:
			f.abandon("print(); time.sleep(600)")
		case roll < 150:
			// The interrupt lands before, within or just after the cell.
			code := []string{"1 + 1", "display(1); print(2)", "1 / 0", "time.sleep(0.001)", "time.sleep(600)"}[random.IntN(5)]
			f.interruptAfter(time.Duration(random.IntN(1500))*time.Microsecond, code)
		}
		count++
		got := f.expect(fmt.Sprintf("n += 1; print(%d); n", i), fmt.Sprint(count))
		if got.stdout != fmt.Sprintln(i) || got.stderr != "" || len(got.results) != 1 {
			t.Fatalf("cell %d: %+v", i, got)
		}
	}
}

// interruptAfter goes around HTTP, whose delays would blur the moment.
func (f *fixture) interruptAfter(delay time.Duration, code string) {
	f.Helper()
	name, _ := f.language.(string)
	lang, err := f.findLanguage(name)
	f.must(err)
	session := f.defaultSession(lang)
	f.must(session.queue.Enter(f.Context()))
	defer session.queue.Leave()
	ctx, cancel := context.WithTimeout(f.Context(), delay)
	defer cancel()
	if lost := session.run(ctx, request{Cell: &cell{Code: code}}, new(startLog)); lost != nil && lost.name == "StateLost" {
		f.Fatalf("%s, interrupted after %v: %v", code, delay, lost)
	}
}
