package guest

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/e2b/processpb"
)

func stdin(text string) *processpb.Input {
	return &processpb.Input{To: &processpb.Input_Stdin{Stdin: []byte(text)}}
}

func (d *daemon) send(ctx context.Context, pid uint32, input *processpb.Input) error {
	_, err := d.process.SendInput(ctx, &processpb.SendInputRequest{Process: byPID(pid), Input: input})
	return err
}

func (d *daemon) signal(pid uint32, signal processpb.Signal) error {
	_, err := d.process.SendSignal(d.ctx, &processpb.SendSignalRequest{Process: byPID(pid), Signal: signal})
	return err
}

func (d *daemon) as(user string) context.Context {
	return d.withHeader("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
}

func TestOutputAndExitCode(t *testing.T) {
	d := newDaemon(t)
	f := d.run(`pwd; id -G; printf '\377\0' >/dev/stderr; exit 3`)
	d.check(f.err)
	d.equal(f.stdout, fmt.Sprintf("%s\n%d %d\n", d.home, userID, staffID))
	d.equal(f.stderr, "\xff\x00")
	d.equal([]any{f.end.GetExitCode(), f.end.GetExited(), f.end.GetError()}, "[3 true exit status 3]")
}

func TestUsersAddedLaterAreFound(t *testing.T) {
	d := newDaemon(t)
	d.wantCode(d.start(d.as("late"), shell("true")).err, connect.CodeUnauthenticated)
	d.check(os.WriteFile(d.etc+"/passwd", []byte("junk\nlate:x:54399:54399::/:/bin/sh\n"), 0o644))
	d.equal(d.start(d.as("late"), shell("id -u; pwd")).wait().stdout, "54399\n/\n")
}

func TestACommandRunsOnceItsDefaultDirectoryIsGone(t *testing.T) {
	d := newDaemon(t)
	d.check(os.Remove(d.home))
	d.equal(d.run("pwd").stdout, "/\n")
}

func TestBadStarts(t *testing.T) {
	d := newDaemon(t)
	d.put("plain", "not a program")
	huge := &processpb.Terminal{Size: &processpb.Terminal_Size{Cols: 1 << 16}}
	for _, req := range []*processpb.StartRequest{
		{},
		{Process: &processpb.Config{Cmd: "no-such-program"}},
		{Process: &processpb.Config{Cmd: "./plain"}},
		{Process: &processpb.Config{Cmd: "sh", Cwd: new("missing")}},
		{Process: &processpb.Config{Cmd: "sh", Args: []string{"\x00"}}},
		{Process: &processpb.Config{Cmd: "sh", Args: []string{strings.Repeat("x", 4<<20)}}},
		{Process: &processpb.Config{Cmd: "sh", Envs: map[string]string{"": "x"}}},
		{Process: &processpb.Config{Cmd: "sh"}, Pty: huge},
	} {
		d.wantCode(d.start(d.ctx, req).err, connect.CodeInvalidArgument)
	}
	d.wantCode(d.start(d.withHeader("Keepalive-Ping-Interval", "soon"), shell("true")).err, connect.CodeInvalidArgument)
	d.equal(len(d.running()), 0)
}

func TestStdin(t *testing.T) {
	d := newDaemon(t)
	f := d.start(d.ctx, shell("cat"))
	d.check(d.send(d.ctx, f.pid, stdin("a")))

	stream, err := d.process.StreamInput(d.ctx)
	d.check(err)
	type request = processpb.StreamInputRequest
	start := &processpb.StreamInputRequest_Start{Process: byPID(f.pid)}
	d.check(stream.Send(&request{Kind: &processpb.StreamInputRequest_Start_{Start: start}}))
	for _, text := range []string{"b", "c"} {
		data := &processpb.StreamInputRequest_Data{Input: stdin(text)}
		d.check(stream.Send(&request{Kind: &processpb.StreamInputRequest_Data_{Data: data}}))
	}
	_, err = stream.CloseAndReceive()
	d.check(err)

	_, err = d.process.CloseStdin(d.ctx, &processpb.CloseStdinRequest{Process: byPID(f.pid)})
	d.check(err)
	d.equal(f.wait().stdout, "abc")
	d.wantCode(d.send(d.ctx, f.pid, stdin("d")), connect.CodeNotFound)

	req := shell("cat; echo eof; sleep 60")
	req.Stdin = new(false)
	f = d.start(d.ctx, req)
	d.equal(f.until(func() bool { return f.stdout != "" }).stdout, "eof\n")
	d.wantCode(d.send(d.ctx, f.pid, stdin("a")), connect.CodeFailedPrecondition)
}

func TestUnreadInputTimesOutAndStdinStillWorks(t *testing.T) {
	d := newDaemon(t)
	f := d.start(d.ctx, shell("until [ -e go ]; do sleep 0.02; done; grep -c end"))
	tooMuch := stdin(strings.Repeat("x", 2<<20))
	d.wantCode(d.send(d.withHeader("Connect-Timeout-Ms", "300"), f.pid, tooMuch), connect.CodeDeadlineExceeded)
	d.put("go", "")
	d.check(d.send(d.ctx, f.pid, stdin("end\n")))
	_, err := d.process.CloseStdin(d.ctx, &processpb.CloseStdinRequest{Process: byPID(f.pid)})
	d.check(err)
	d.equal(f.wait().stdout, "1\n")
}

func TestTerminal(t *testing.T) {
	d := newDaemon(t)
	req := shell("stty size </dev/tty; read line; stty size; echo got $line")
	req.Pty = &processpb.Terminal{Size: &processpb.Terminal_Size{Cols: 100, Rows: 30}}
	f := d.start(d.ctx, req)
	f.until(func() bool { return strings.HasSuffix(f.pty, "\n") })
	_, err := d.process.Update(d.ctx, &processpb.UpdateRequest{
		Process: byPID(f.pid), Pty: &processpb.Terminal{Size: &processpb.Terminal_Size{Cols: 50, Rows: 20}},
	})
	d.check(err)
	d.wantCode(d.send(d.ctx, f.pid, stdin("x")), connect.CodeInvalidArgument)
	d.check(d.send(d.ctx, f.pid, &processpb.Input{To: &processpb.Input_Pty{Pty: []byte("hi\n")}}))
	d.equal(f.wait().pty, "30 100\r\nhi\r\n20 50\r\ngot hi\r\n")
}

func TestSignals(t *testing.T) {
	d := newDaemon(t)
	f := d.start(d.ctx, shell("trap 'exit 7' TERM; echo ready; while sleep 0.05; do :; done"))
	f.until(func() bool { return f.stdout != "" })
	d.wantCode(d.signal(f.pid, processpb.Signal_SIGNAL_UNSPECIFIED), connect.CodeInvalidArgument)
	d.check(d.signal(f.pid, processpb.Signal_SIGNAL_SIGTERM))
	d.equal(f.wait().end.GetExitCode(), 7)

	f = d.start(d.ctx, shell("sleep 60"))
	d.check(d.signal(f.pid, processpb.Signal_SIGNAL_SIGKILL))
	end := f.wait().end
	d.equal([]any{end.GetExitCode(), end.GetExited(), end.GetStatus()}, "[137 false signal: killed]")
	d.wantCode(d.signal(f.pid, processpb.Signal_SIGNAL_SIGKILL), connect.CodeNotFound)
}

func TestASignalGivesAShellsExitCode(t *testing.T) {
	d := newDaemon(t)
	for script, want := range map[string]string{
		"kill -TERM $$": "[143 false signal: terminated]",
		"kill -SEGV $$": "[139 false signal: segmentation fault]",
		"kill -40 $$":   "[168 false signal: signal 40]",
		"exit 143":      "[143 true exit status 143]",
	} {
		end := d.run(script).end
		d.equal([]any{end.GetExitCode(), end.GetExited(), end.GetError()}, want)
	}
}

func TestLongScriptsAndVariables(t *testing.T) {
	d := newDaemon(t)
	long := strings.Repeat("é'\"$`\\\x01 \n", 1<<17)
	for _, program := range []string{"/bin/bash", "/bin/sh"} {
		start := func(script string, env map[string]string) *follower {
			config := &processpb.Config{Cmd: program, Args: []string{"-l", "-c", script, "zero", "one"}, Envs: env}
			return d.start(d.ctx, &processpb.StartRequest{Process: config})
		}
		text := strings.ReplaceAll(long, "\x01", "") // dash drops it from a here-document
		f := start("cat <<'END'\n"+text+"END\nhead -n1; echo $0 $# $1; test -e /dev/fd/9 || exit 5", nil)
		d.check(d.send(d.ctx, f.pid, stdin("typed\n")))
		d.equal(f.wait().stdout, text+"typed\nzero 1 one\n")
		d.equal([]any{f.stderr, f.end.GetExitCode()}, "[ 5]")

		f = start(`printf %s "$LONG" | cat; printenv SHORT`, map[string]string{"LONG": long, "SHORT": "s"})
		d.equal(f.wait().stdout, long+"s\n")

		err := start("printenv LONG $LONGER", map[string]string{"LONG": long}).err
		d.wantCode(err, connect.CodeInvalidArgument)
		d.equal(strings.Contains(fmt.Sprint(err), "the variable LONG has"), true)
	}
	// Each side of the longest argument that the kernel takes.
	for _, size := range []int{128<<10 - 1, 128 << 10} {
		d.equal(d.run("echo ok #"+strings.Repeat("x", size-len("echo ok #"))).stdout, "ok\n")
	}
}

func TestDeadlineKillsAttachedOrNot(t *testing.T) {
	d := newDaemon(t)
	attached := d.start(d.withHeader("Connect-Timeout-Ms", "500"), shell("sleep 60"))
	detached := d.start(d.withHeader("Connect-Timeout-Ms", "500"), shell("sleep 60"))
	d.check(detached.disconnect())
	d.wantCode(attached.wait().err, connect.CodeDeadlineExceeded)
	d.equal(d.connect(d.ctx, byPID(detached.pid)).wait().end.GetError(), "the command was killed at its deadline")
	d.eventually("both are gone", func() bool { return len(d.running()) == 0 })
}

func TestBackgroundJobOutlivesItsCommand(t *testing.T) {
	d := newDaemon(t)
	// The job waits for something that happens only after the end event.
	f := d.run(`(for i in $(seq 3000); do [ -e go ] && break; sleep 0.01; done
		head -c 3000000 /dev/zero && echo ok >done) & echo started`)
	d.equal([]any{f.stdout, f.end.GetExited(), f.err}, []any{"started\n", true, nil})
	d.put("go", "")
	d.eventually("the job has written all its output", func() bool { return d.content("done") == "ok\n" })
}

func TestForgottenCommand(t *testing.T) {
	d := newDaemon(t)
	req := shell("echo early; read x; echo late; exit 4")
	req.Tag = new("job")
	byTag := &processpb.Selector{By: &processpb.Selector_Tag{Tag: "job"}}
	f := d.start(d.withHeader("Keepalive-Ping-Interval", "1"), req)
	// A ping after the output proves that the daemon counts it as sent.
	f.until(func() bool { return f.stdout != "" })
	pings := f.keepalives
	f.until(func() bool { return f.keepalives > pings })
	d.check(f.disconnect())

	d.equal(d.running()[0].GetTag(), "job")
	d.wantCode(d.start(d.ctx, req).err, connect.CodeAlreadyExists)
	again := d.connect(d.ctx, byTag)
	d.check(d.send(d.ctx, f.pid, stdin("\n")))
	d.equal([]any{again.wait().stdout, again.pid, again.end.GetExitCode()}, []any{"late\n", f.pid, 4})

	d.equal(d.connect(d.withHeader("Skerry-Output-Offset", "2"), byTag).wait().stdout, "rly\nlate\n")
	d.wantCode(d.connect(d.withHeader("Skerry-Output-Offset", "99"), byTag).err, connect.CodeInvalidArgument)
	d.wantCode(d.connect(d.ctx, byPID(1<<30)).err, connect.CodeNotFound)
	d.wantCode(d.connect(d.ctx, nil).err, connect.CodeInvalidArgument)
}

func TestOverflowWhileDetachedIsFlagged(t *testing.T) {
	d := newDaemon(t)
	f := d.start(d.ctx, shell("read x; head -c 5000000 /dev/zero; echo last"))
	d.check(f.disconnect())
	d.check(d.send(d.ctx, f.pid, stdin("\n")))
	d.eventually("it has finished", func() bool { return len(d.running()) == 0 })

	f = d.connect(d.withHeader("Skerry-Output-Offset", "0"), byPID(f.pid)).wait()
	if want := fmt.Sprint(5000005-len(f.stdout), " earlier bytes"); !strings.HasPrefix(f.end.GetError(), want) {
		t.Errorf("the end says %q, want %q", f.end.GetError(), want)
	}
	d.equal(strings.Trim(f.stdout, "\x00"), "last\n")
}

func TestSlowReaderLosesNothing(t *testing.T) {
	d := newDaemon(t)
	const lines = 1_000_000
	var want strings.Builder
	for i := range lines {
		fmt.Fprintln(&want, i+1)
	}
	// The background job keeps the pipe open past the command's exit.
	f := d.start(d.ctx, shell(fmt.Sprintf("sleep 2 & seq %d", lines)))
	time.Sleep(500 * time.Millisecond)
	d.equal(f.wait().stdout, want.String())
	d.equal(f.end.GetError(), "")
}

func TestKeepalive(t *testing.T) {
	d := newDaemon(t)
	f := d.start(d.withHeader("Keepalive-Ping-Interval", "1"), shell("sleep 30"))
	d.equal(f.until(func() bool { return f.keepalives == 2 }).keepalives, 2)
}
