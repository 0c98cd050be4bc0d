//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
)

// An invocation is how the skerry command has ended.
type invocation struct {
	code           int
	stdout, stderr string
}

func (w world) prepare(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(w.Context(), waitLimit)
	w.Cleanup(cancel)
	return w.command(ctx, program, args...)
}

// invoke runs the skerry command, which may fail.
func (w world) invoke(stdin string, args ...string) invocation {
	w.Helper()
	var stdout, stderr bytes.Buffer
	cmd := w.prepare(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	w.check(cmd.Start())
	return invocation{w.exitCode(cmd), stdout.String(), stderr.String()}
}

func (w world) exitCode(cmd *exec.Cmd) int {
	w.Helper()
	if err := cmd.Wait(); !errors.As(err, new(*exec.ExitError)) {
		w.check(err)
	}
	return cmd.ProcessState.ExitCode()
}

// begin returns the skerry command once it has written a line.
func (w world) begin(args ...string) (*exec.Cmd, io.Closer) {
	w.Helper()
	cmd := w.prepare(args...)
	stdout, err := cmd.StdoutPipe()
	w.check(errors.Join(err, cmd.Start()))
	_, err = bufio.NewReader(stdout).ReadString('\n')
	w.check(err)
	return cmd, stdout
}

func (w world) putFile(dir, name, content string) string {
	w.Helper()
	path := filepath.Join(dir, name)
	w.check(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
	return path
}

func (w world) fileText(parts ...string) string {
	w.Helper()
	text, err := os.ReadFile(filepath.Join(parts...))
	w.check(err)
	return string(text)
}

func testRun(w world) {
	dir := w.TempDir()
	w.putFile(dir, "own.png", "mine")
	report := w.putFile(dir, "my report.py", `
import sys, matplotlib.pyplot as plt
print(sys.argv[1:], input(), open("data.csv").read(), __name__)
plt.plot([1, 2]); plt.show()
plt.plot([2, 1]); plt.savefig("own.png")
plt.figure()
sys.exit(3)`)
	got := w.invoke("typed\n", "run", "-o", dir, "-u", w.putFile(dir, "data.csv", "a,b"), report, "--json", "$a b")
	w.equal(got, invocation{3, "['--json', '$a b'] typed a,b __main__\n",
		fmt.Sprintf("Saved %s/my report-1.png\nSaved %[1]s/my report-2.png\nSaved %[1]s/own.2.png\n", dir)})
	w.equal(w.fileText(dir, "own.png")+w.fileText(dir, "my report-1.png")[:4], "mine\x89PNG")

	for name, text := range map[string]string{
		"a.js": "console.log(process.argv[2]); process.exit(4)",
		"a.ts": "const a: string = process.argv[2]; console.log(a); process.exit(4)",
		"a.sh": `echo "$1"; exit 4`,
	} {
		w.equal(w.invoke("", "run", w.putFile(dir, name, text), "x y"), invocation{4, "x y\n", ""})
	}
	got = w.invoke("", "run", "a.exe")
	w.equal(got.code, 125)
	w.contains(got.stderr, ".py")

	cmd, stdout := w.begin("run", w.putFile(dir, "endless.sh", "yes"))
	w.eventually("it is stuck on its output", func() bool {
		unread, err := unix.IoctlGetInt(int(stdout.(*os.File).Fd()), unix.TIOCINQ)
		return err == nil && unread > 24<<10
	})
	w.check(cmd.Process.Signal(syscall.SIGINT))
	w.equal(w.exitCode(cmd), 130)
	w.equal(w.listed(), []string{})
}

func testExec(w world) {
	b := w.create(options{})
	id := b.SandboxID
	w.equal(w.invoke("", "sandbox", "exec", id, "--", "printf", "[%s]", "$HOME", "a b", "", "'; `x` *\n", "-n"),
		invocation{0, "[$HOME][a b][]['; `x` *\n][-n]", ""})
	binary := strings.Repeat("\x00\xff\r\n", 1<<19)
	w.equal(w.invoke(binary, "sandbox", "exec", id, "cat") == invocation{0, binary, ""}, true)
	w.equal(w.invoke(binary, "sandbox", "exec", "-e", "A=1,2", "-u", "root", id, "sh", "-c", "echo $A $USER >&2; exit 9"),
		invocation{9, "", "1,2 root\n"})
	w.equal(w.invoke("", "sandbox", "exec", id, "sh", "-c", "kill -TERM $$").code, 143)
	w.equal(w.invoke("", "sandbox", "exec", id, "no-such-program").code, 127)
	w.equal(w.invoke("", "sandbox", "exec", "--timeout=1s", id, "sleep", "600").code, 124)
	missing := w.invoke("", "sandbox", "exec", "--json", "sjcaaaaaaaaaaaaaaaaaaaa", "true")
	w.equal(missing.code, 125)
	w.contains(missing.stdout, `"exitCode": 125`, "was not found")
	var outcome map[string]any
	printed := w.invoke("", "sandbox", "exec", "--json", id, "sh", "-c", "echo out; exit 2").stdout
	w.check(json.Unmarshal([]byte(printed), &outcome))
	w.equal(outcome, map[string]any{"sandboxID": id, "exitCode": 2, "stdout": "out\n", "stderr": ""})

	cmd, stdout := w.begin("sandbox", "exec", id, "yes")
	w.check(stdout.Close())
	w.equal(w.exitCode(cmd), 141)
	cmd, _ = w.begin("sandbox", "exec", id, "sh", "-c", "echo began; sleep 600")
	w.check(cmd.Process.Signal(syscall.SIGINT))
	w.equal(w.exitCode(cmd), 130)
	w.equal(b.sh("pgrep -x 'yes|sleep'"), "")
}

// A console is the skerry command on a real terminal.
type console struct {
	w            world
	cmd          *exec.Cmd
	master, side *os.File
	before       unix.Termios

	mu    sync.Mutex
	shown []byte
}

func (w world) openConsole(args ...string) *console {
	w.Helper()
	master, side, err := pty.Open()
	w.check(err)
	w.Cleanup(func() { side.Close(); master.Close() })
	c := &console{w: w, cmd: w.prepare(args...), master: master, side: side}
	c.before = c.modes()
	c.cmd.Env = append(c.cmd.Env, "TERM=xterm")
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = side, side, side
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	w.check(errors.Join(pty.Setsize(master, &pty.Winsize{Rows: 30, Cols: 100}), c.cmd.Start()))
	go func() { _, _ = io.Copy(c, master) }()
	return c
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shown = append(c.shown, p...)
	return len(p), nil
}

func (c *console) modes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(c.side.Fd()), unix.TCGETS)
	c.w.check(err)
	return *modes
}

// enter types keys, and waits until the terminal shows want.
func (c *console) enter(keys, want string) {
	c.w.Helper()
	_, err := c.master.WriteString(keys)
	c.w.check(err)
	c.w.eventually(fmt.Sprintf("the terminal shows %q", want), func() (found bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if _, rest, found := bytes.Cut(c.shown, []byte(want)); found {
			c.shown = rest
			return true
		}
		return false
	})
}

func (c *console) wantEnd(code int) {
	c.w.Helper()
	c.w.equal(c.w.exitCode(c.cmd), code)
	c.w.equal(c.modes(), c.before)
}

func testShell(w world) {
	b := w.create(options{})
	open := func() *console {
		c := w.openConsole("sandbox", "shell", b.SandboxID)
		c.enter("", "$ ")
		w.equal(c.modes().Lflag&(unix.ICANON|unix.ECHO|unix.ISIG), 0)
		return c
	}
	c := open()
	c.enter("echo $TERM $(stty size)\r", "xterm 30 100")
	w.check(pty.Setsize(c.master, &pty.Winsize{Rows: 40, Cols: 120}))
	c.enter("until [ \"$(stty size)\" != '30 100' ]; do sleep 0.02; done; stty size\r", "40 120")
	c.enter("sh -c 'echo $((6 * 7))th; exec sleep 600'\r", "42th")
	c.enter("\x03", "$ ")
	c.enter("exit 7\r", "")
	c.wantEnd(7)

	for signal, code := range map[syscall.Signal]int{syscall.SIGTERM: 143, syscall.SIGHUP: 129, syscall.SIGQUIT: 125} {
		c = open()
		w.check(c.cmd.Process.Signal(signal))
		c.wantEnd(code)
	}
	w.equal(w.invoke("echo piped; exit 2", "sandbox", "shell", b.SandboxID), invocation{2, "piped\n", ""})

	// Progress is for terminals, and for work that takes a while.
	fifo := filepath.Join(w.TempDir(), "slow")
	w.check(unix.Mkfifo(fifo, 0o600))
	slow, err := os.OpenFile(fifo, os.O_RDWR, 0)
	w.check(err)
	_, err = slow.Write(make([]byte, 2000))
	w.check(err)
	c = w.openConsole("sandbox", "cp", fifo, b.SandboxID+":")
	c.enter("", "Copying: 2.0 kB")
	c.enter("\x03", "") // while its source is silent
	c.wantEnd(1)
	w.check(slow.Close())

	c = open()
	w.check(b.Kill(w.Context()))
	c.wantEnd(125)
	c.enter("", "was not found")
}

func testCopy(w world) {
	b := w.create(options{})
	here := w.TempDir()
	back := w.TempDir()
	remote := b.SandboxID + ":"
	const tree = "-t\xffree $(x)\n"
	names := []string{"-rf", "a b/c\nd", "é\\'\"*", "\xfe\xff", strings.Repeat("long/", 30) + "name"}
	for _, name := range names {
		w.putFile(filepath.Join(here, tree), name, name)
	}
	tool := w.putFile(here, tree+"/tool", "#!/bin/sh\necho ran")
	w.check(os.Chmod(tool, 0o755))
	w.check(os.Symlink("../tool", filepath.Join(here, tree, "a b", "link")))
	w.check(os.Mkdir(filepath.Join(here, tree, "empty"), 0o755))
	w.equal(w.invoke("", "sandbox", "cp", filepath.Join(here, tree), remote), invocation{})
	w.equal(w.invoke("", "sandbox", "cp", remote+tree, back), invocation{})
	w.exec("diff", "-r", "--no-dereference", here, back)
	w.equal(w.exec(filepath.Join(back, tree, "tool")), "ran\n")

	w.skerry("sandbox", "cp", tool, remote+"new/")
	w.equal(b.sh("new/tool"), "ran")
	w.equal(w.invoke("piped", "sandbox", "cp", "-", remote+"\xff"), invocation{})
	w.equal(w.skerry("sandbox", "cp", remote+"\xff", "-"), "piped")
	log := w.putFile(here, "log", "kept, ")
	w.exec("sh", "-c", `"$0" sandbox cp "$1" /dev/stdout >>"$2"`, program, remote+"\xff", log)
	w.equal(w.fileText(log), "kept, piped")
	w.skerry("sandbox", "cp", remote+"new/.", back)
	w.contains(w.fileText(back, "tool"), "echo ran")

	// What fails leaves what was there.
	b.sh("mkdir part; echo new >part/tool; sudo touch part/secret; sudo chmod 0 part/secret; ln -s /etc new/out")
	for source, cause := range map[string]string{"part/.": "Permission denied", "missing/tool": "no such file"} {
		got := w.invoke("", "sandbox", "cp", remote+source, back)
		w.equal(got.code, 1)
		w.contains(got.stderr, cause)
		w.contains(w.fileText(back, "tool"), "echo ran")
	}
	w.contains(w.invoke("", "sandbox", "cp", remote+"new", back).stderr, `left out: "out" is a link to "/etc"`)
}

func testLifecycleCommands(w world) {
	sandbox := func(args ...string) string { return w.skerry(append([]string{"sandbox"}, args...)...) }
	const note = "note=\x1b]0;title\a\u009b"
	id := strings.TrimSpace(sandbox("create", "-t", "base", "-m", note, "-e", "A=a", "--location", paris))
	sandbox("exec", id, "sh", "-c", "echo $A >file")
	table, listed := sandbox("list"), sandbox("list", "--json")
	w.contains(table, id, "fra", `\x1b]0;title`)
	w.lacks(table+listed, "\x1b", "\u009b", "AccessToken")

	var children []api.Sandbox
	w.check(json.Unmarshal([]byte(sandbox("fork", id, "-n", "2", "--json")), &children))
	child := children[1].SandboxID
	w.equal(child+children[1].EnvdAccessToken+"\n", sandbox("pause", child))
	w.contains(w.invoke("", "sandbox", "exec", child, "true").stderr, "skerry sandbox resume "+child)
	w.equal(strings.Count(sandbox("list", "--state=paused"), "\n"), 2)
	completions := w.skerry("__complete", "sandbox", "exec", "fra")
	w.contains(completions, id+"\t")
	w.lacks(completions, child)
	w.contains(w.skerry("__complete", "run", "--template", ""), "base\n")
	sandbox("resume", child)
	w.equal(sandbox("exec", child, "cat", "file"), "a\n")
	w.contains(sandbox("metrics", id), "% of 2")
	w.contains(sandbox("logs", id, "--search", "exit code"), "exit code 0")

	follower, _ := w.begin("sandbox", "logs", "--follow", "--json", child)
	got := w.invoke("", "sandbox", "kill", id, "unknown", child, children[0].SandboxID)
	w.equal(fmt.Sprint(got.code, strings.Count(got.stdout, "\n")), "1 3")
	w.contains(got.stderr, `"unknown" was not found`)
	w.equal(w.exitCode(follower), 0)
	w.equal(sandbox("list", "--json"), "[]\n")
}

func testEndpoints(w world) {
	keys := make(chan string, 10)
	other := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get(api.HeaderAPIKey)
		fmt.Fprint(reply, "[]")
	}))
	defer other.Close()
	id := w.create(options{}).SandboxID
	w.skerry("endpoint", "add", "here")
	w.equal(w.invoke("e2b_other\n", "endpoint", "add", "other", other.URL).code, 0)
	w.lacks(w.skerry("endpoint", "use", "other")+w.skerry("endpoint", "list", "--json"), "e2b_", "skerry_admin_")

	w.contains(w.skerry("sandbox", "list"), id) // the variables go first
	w.contains(w.invoke("", "status", "--endpoint=other").stderr, "other has no admin key")
	delete(w.env, "E2B_API_URL")
	w.lacks(w.skerry("sandbox", "list"), id)
	w.equal(fmt.Sprint(<-keys, len(keys)), "e2b_other0")
	w.contains(w.skerry("status", "--endpoint=here"), "sjc")

	c := w.openConsole("endpoint", "add", "third", other.URL)
	c.enter("", "API key: ")
	w.eventually("the key is not echoed", func() bool { return c.modes().Lflag&unix.ECHO == 0 })
	c.enter("\x03", "")
	c.wantEnd(1)
}
