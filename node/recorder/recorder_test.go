package recorder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/networkpb"
)

// awaitGo is a script that ends once a test has made the file "go" outside of what is tracked.
const awaitGo = "until [ -e ../go ]; do sleep 0.01; done"

func (s *sandbox) letGo() { s.check(os.WriteFile(s.home+"/../go", nil, 0o644)) }

func TestACommandIsAStepInEveryEncoding(t *testing.T) {
	s := newSandbox(t)
	var want []string
	for i, options := range [][]connect.ClientOption{
		nil, {connect.WithProtoJSON()}, {connect.WithSendGzip()}, {connect.WithProtoJSON(), connect.WithSendGzip()},
		{connect.WithGRPCWeb()},
	} {
		script := fmt.Sprintf("echo out; echo err >&2; echo x >%d; exit 3", i)
		if got := s.run(shell(script), options...); got != "out\n" {
			t.Errorf("the client got %q", got)
		}
		want = append(want, fmt.Sprintf(`command failed %q "out\nerr\n" exit 3 added /%d`, script, i))
		s.expect(want...)
	}
}

func TestFileOperationsAreSteps(t *testing.T) {
	s := newSandbox(t)
	files := filesystempb.NewFilesystemClient(s.node.Client(), s.node.URL, connect.WithSendGzip())
	part := "--x\r\nContent-Disposition: form-data; name=\"file\"; filename=%q\r\n\r\n%[1]s\r\n"
	s.post("/files?path=a", "application/octet-stream", "text")
	s.post("/files", "multipart/form-data; boundary=x", fmt.Sprintf(part, "b")+fmt.Sprintf(part, "c")+"--x--\r\n")
	_, err := files.MakeDir(t.Context(), &filesystempb.MakeDirRequest{Path: "d"})
	s.check(err)
	_, err = files.Move(t.Context(), &filesystempb.MoveRequest{Source: "a", Destination: "d/a"})
	s.check(err)
	_, err = files.Stat(t.Context(), &filesystempb.StatRequest{Path: "d"})
	s.check(err)
	s.post(filesystempb.FilesystemRemoveProcedure, "application/json", `{"path": "b", "later": 1}`)
	s.post(filesystempb.FilesystemRemoveProcedure, "application/json", `{"path": `)
	s.post("/files?path=d", "application/octet-stream", "text")
	s.expect(
		`write ok "`+s.home+`/a" "" added /a`,
		`write ok "`+s.home+`/b\n`+s.home+`/c" "" added /b added /c`,
		`mkdir ok "d" "" added /d`,
		`move ok "a -> d/a" "" renamed /d/a`,
		`remove ok "b" "" removed /b`,
		`write failed "d" "" exit 1`)
	if got := s.step(6).Error; !strings.Contains(got, "is a directory") {
		t.Errorf("the refusal is %q", got)
	}
}

func TestACellIsAStep(t *testing.T) {
	s := newSandbox(t)
	const lines = `{"type":"stdout","text":"a\n"}
{"type":"result","text":"42","json":{}}
{"type":"result","png":"AAAA"}
{"type":"error","name":"ValueError","value":"no","traceback":"line 1"}
`
	s.check(os.WriteFile(s.home+"/answer", []byte(lines+`{"type":"end_of_execution"}`+"\n"), 0o644))
	s.post("/execute", "application/json", `{"code": "f()", "language": "js", "env_vars": {"B": "x"}}`)
	s.check(os.WriteFile(s.home+"/answer", []byte(lines), 0o644))
	s.post("/execute", "application/json", `{"code": "g()"}`)
	s.expect(`cell failed "f()" "a\n" exit 1`, `cell interrupted "g()" "a\n" changed /answer`)
	step := s.step(1)
	got := fmt.Sprint(step.Results, step.Error, step.Variables, step.Language)
	if got != "[42 [png]]ValueError: no\nline 1[B]js" {
		t.Errorf("got %q", got)
	}
}

func TestAServerBlocksNothingAndIsSeen(t *testing.T) {
	s := newSandbox(t)
	_, pid := s.start(shell("sleep 600"))
	if pending := s.current().Pending(); len(pending) != 1 || pending[0].Pid != pid {
		t.Fatalf("pending: %v", pending)
	}
	s.run(shell(":>a"))
	_, err := s.process().SendSignal(t.Context(), kill(pid))
	s.check(err)
	s.expect(`command running "sleep 600" ""`, `command ok ":>a" "" added /a`, `exit failed "sleep 600" "" exit 137`)
	if !slices.Equal(s.step(2).Running, []string{"sleep 600"}) || s.step(3).StartedIn != 1 {
		t.Errorf("got %v and %v", s.step(2), s.step(3))
	}
}

func TestAServerThatNobodyLooksAtGetsAStep(t *testing.T) {
	s := newSandbox(t)
	s.start(shell("sleep 600"))
	s.run(shell("true"))
	s.awaitSteps(2)
	if got := s.summary(); !slices.Contains(got, `command running "sleep 600" ""`) {
		t.Errorf("got %q", got)
	}
}

func TestCallsThatOverlapSaySo(t *testing.T) {
	s := newSandbox(t)
	upload, finish := io.Pipe()
	done := make(chan error)
	go func() {
		resp, err := s.node.Client().Post(s.node.URL+"/files?path=../slow", "application/octet-stream", upload)
		if err == nil {
			err = resp.Body.Close()
		}
		done <- err
	}()
	_, err := finish.Write(make([]byte, 32<<20)) // more than the sockets hold, so the call has begun
	s.check(err)
	s.run(shell("true"))
	s.check(errors.Join(finish.Close(), <-done))
	if first, second := s.step(1), s.step(2); len(first.Running) != 1 || !slices.Equal(second.Overlaps, []uint64{1}) {
		t.Errorf("got %v and %v", first, second)
	}
}

func TestACommandIsFollowedWithoutItsClientAndAcrossCopies(t *testing.T) {
	s := newSandbox(t)
	script := "echo early; " + awaitGo + "; echo late; :>a; exit 2"
	ctx, leave := context.WithCancel(t.Context())
	events, err := s.process().Start(ctx, shell(script))
	s.check(err)
	events.Receive()
	pid := events.Msg().Event.GetStart().GetPid()
	events.Receive()
	leave()
	s.awaitSteps(1)
	s.newCopy()
	s.run(shell("true"))
	s.letGo()
	s.awaitSteps(3)
	s.expect(fmt.Sprintf(`command running %q "early\n"`, script), `command ok "true" ""`,
		fmt.Sprintf(`exit failed %q "late\n" exit 2 added /a`, script))

	again, err := s.process().Connect(t.Context(), &processpb.ConnectRequest{Process: byPID(pid)})
	s.check(err)
	defer again.Close()
	again.Receive() // its start
	// The guest repeats the first line if it saw the client leave before it had counted that as sent.
	if !again.Receive() || !strings.HasSuffix(string(again.Msg().Event.GetData().GetStdout()), "late\n") {
		t.Errorf("the timeline has taken the client's output: %v", again.Msg())
	}
}

func TestACommandThatTimesOutIsOneStep(t *testing.T) {
	s := newSandbox(t)
	s.run(shell("true"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	events, err := s.process().Start(ctx, shell("sleep 600"))
	s.check(err)
	rest(events)
	s.awaitSteps(2)
	s.expect(`command ok "true" ""`, `command failed "sleep 600" "" exit 137`)
}

func TestKeysMakeOneStep(t *testing.T) {
	s := newSandbox(t)
	req := shell(`stty -echo; echo ready; read line; echo "$line" >a; echo done; read line`)
	req.Pty = &processpb.Terminal{Size: &processpb.Terminal_Size{Cols: 80, Rows: 24}}
	events, pid := s.start(req)
	awaitLine := func() {
		for events.Receive() && !strings.Contains(string(events.Msg().Event.GetData().GetPty()), "\n") {
			continue
		}
	}
	awaitLine()
	for _, key := range []byte("hi " + createSecret + "\r") {
		input := &processpb.Input{To: &processpb.Input_Pty{Pty: []byte{key}}}
		_, err := s.process().SendInput(t.Context(), &processpb.SendInputRequest{Process: byPID(pid), Input: input})
		s.check(err)
	}
	awaitLine()
	s.current().Flush(t.Context())
	got := s.summary()
	if len(got) != 2 || s.step(1).Kind != api.StepTerminal || s.step(2).Input != "hi [redacted]\r" {
		t.Errorf("got %q", got)
	}
}

func TestStreamedInputIsAStep(t *testing.T) {
	s := newSandbox(t)
	events, pid := s.start(shell("cat >/dev/null"))
	input, err := s.process().StreamInput(t.Context())
	s.check(err)
	s.check(input.Send(&processpb.StreamInputRequest{Kind: &processpb.StreamInputRequest_Start_{
		Start: &processpb.StreamInputRequest_Start{Process: byPID(pid)},
	}}))
	text := &processpb.Input{To: &processpb.Input_Stdin{Stdin: []byte("abc")}}
	s.check(input.Send(&processpb.StreamInputRequest{Kind: &processpb.StreamInputRequest_Data_{
		Data: &processpb.StreamInputRequest_Data{Input: text},
	}}))
	_, err = input.CloseAndReceive()
	s.check(err)
	_, err = s.process().CloseStdin(t.Context(), &processpb.CloseStdinRequest{Process: byPID(pid)})
	s.check(err)
	rest(events)
	s.expect(`command running "cat >/dev/null" ""`, `input ok "abc" ""`, `exit ok "cat >/dev/null" ""`)
}

func TestNoSecretIsKept(t *testing.T) {
	s := newSandbox(t)
	const callSecret = "call-Secret-4"
	first := shell(`printf call-Sec; sleep 0.05; echo ret-4; echo "$B" >"$B"`)
	first.Process.Envs = map[string]string{"B": callSecret}
	s.run(first)
	s.newCopy()
	all := strings.Join([]string{createSecret, tenantSecret, accessToken, callSecret}, " ")
	s.run(shell("echo " + all + " | tee -a call-* /dev/stderr"))
	s.journal.Note(&networkpb.Contact{Protocol: "dns", Name: strings.ToLower(callSecret) + ".test"})
	// These put a secret across both ends of what is left out.
	filler := fmt.Sprintf("head -c %d /dev/zero | tr '\\0' .", excerptEnd-8)
	long := s.run(shell(filler + "; cat call-* call-*;" + filler + "; printf " + callSecret + ";" + filler))

	if !strings.Contains(long, all) || !slices.Equal(s.step(3).Truncated, []string{"stdout"}) {
		t.Errorf("the client got %d bytes, and the step has cut %v", len(long), s.step(3).Truncated)
	}
	if got := s.step(3).Connections; len(got) != 1 || got[0].Name != "[redacted].test" {
		t.Errorf("the connections are %v", got)
	}
	kept := strings.ToLower(fmt.Sprint(s.step(2), s.step(3), s.step(1).Stdout, s.step(1).Files, s.diffs))
	for _, part := range []string{"call-s", "ret-", "acce55", "create-", "tenant-"} {
		if i := strings.Index(kept, part); i >= 0 {
			t.Errorf("kept %.40q", kept[i:])
		}
	}
}

func TestAnExcerptKeepsBothEndsHoweverItIsSplit(t *testing.T) {
	var text []byte
	for i := range 50_000 {
		text = fmt.Appendln(text, i)
	}
	want := fmt.Sprintf("%s\n[%d bytes left out]\n%s",
		text[:excerptEnd], len(text)-2*excerptEnd, text[len(text)-excerptEnd:])
	for _, size := range []int{1, 1000, excerptEnd + 1, len(text)} {
		var e excerpt
		for part := range slices.Chunk(text, size) {
			e.write(part)
		}
		if got := e.text(new(mask.Set).Masker(), false); got != want {
			t.Errorf("in parts of %d: %d bytes, want %d", size, len(got), len(want))
		}
	}
}
