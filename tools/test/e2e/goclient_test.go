//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestGoClientCommandAndMCP(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=2", "--schedulers=1")
	w.run("SideBySide", func(w world) {
		for name, test := range map[string]func(world){
			"Commands": testGoCommands, "Files": testGoFiles, "Cells": testGoCells, "Lists": testGoLists,
			"Run": testRun, "Exec": testExec, "Shell": testShell, "Copy": testCopy,
			"Lifecycle": testLifecycleCommands, "Endpoints": testEndpoints,
			"Forward": testForward, "Dial": testDial, "SSH": testSSHCommands, "SCP": testSSHFiles,
			"Editor": testSSHForwarding, "Signals": testSSHSignals, "Address": testOwnAddress,
			"MCP": testOfficialMCPClient, "Tools": testWaitingTools, "RewoundTools": testWaitingToolsInATimeline,
			"Timeline": testTimelineClients,
		} {
			w.run(name, func(w world) {
				w.Parallel()
				tenant, key := w.newKey("--tenant=" + strings.ToLower(name))
				tenant.env = maps.Clone(w.env)
				tenant.env["E2B_API_KEY"], tenant.env["XDG_CONFIG_HOME"] = key.Secret, w.TempDir()
				test(tenant)
			})
		}
	})
	w.run("MCPAtTheGateway", testMCPAtTheGateway)
}

func testGoCommands(w world) {
	b := w.create(options{})
	ctx := w.Context()
	var stdout, stderr bytes.Buffer
	input := bytes.Repeat([]byte("\x00\xffdata"), 1<<19)
	exit, err := b.As("root").Exec(ctx, skerry.CommandOptions{
		Args: []string{"sh", "-c", `cat; echo "$1 $A $PWD $USER" >&2; exit 3`, "sh", "$(a b)"},
		Env:  map[string]string{"A": "a"},
		Dir:  "/tmp",
	}, skerry.Stdio{In: bytes.NewReader(input), Out: &stdout, Err: &stderr})
	w.check(err)
	w.equal(fmt.Sprint(exit, bytes.Equal(stdout.Bytes(), input), " ", &stderr),
		fmt.Sprint(skerry.Exit{Code: 3}, true, " $(a b) a /tmp root\n"))

	_, err = b.StartCommand(ctx, skerry.CommandOptions{Args: []string{"no-such-program"}})
	w.refused(err, http.StatusBadRequest, "no-such-program")
	exit, err = b.Exec(ctx, skerry.CommandOptions{
		Args:    []string{"sleep", "600"},
		Timeout: 50 * time.Millisecond,
	}, skerry.Stdio{})
	w.check(err)
	w.equal(fmt.Sprint(exit.Code, exit.TimedOut, " ", exit.Signal), "137 true killed")

	// Input that breaks off must not pass for all of it.
	broken := errors.New("broken")
	_, err = b.Exec(ctx, skerry.CommandOptions{Args: skerry.Bash("cat; touch whole")},
		skerry.Stdio{In: iotest.ErrReader(broken)})
	w.equal(errors.Is(err, broken), true)
	w.equal(b.sh("ls"), "")

	job, err := b.StartCommand(ctx, skerry.CommandOptions{
		Args:  skerry.Bash(`trap 'exit 7' TERM; read word; echo "got $word"; touch read; read`),
		Stdin: true,
		Tag:   "job",
	})
	w.check(err)
	job.Detach()
	running, err := b.Commands(ctx)
	w.check(err)
	w.equal(fmt.Sprint(len(running), running[0].PID, running[0].Tag), fmt.Sprint(1, job.PID, "job"))
	job, err = b.Attach(ctx, job.PID, skerry.AttachOptions{})
	w.check(err)
	w.check(job.Send(ctx, []byte("it\n")))
	b.sh("until [ -e read ]; do sleep 0.02; done")
	w.check(job.Terminate(ctx))
	stdout.Reset()
	code, err := job.Wait(ctx, &stdout, nil)
	w.check(err)
	w.equal(fmt.Sprint(code, " ", &stdout), "7 got it\n")
	w.refused(job.Kill(ctx), http.StatusNotFound, "not found")
}

func testGoFiles(w world) {
	b := w.create(options{})
	ctx := w.Context()
	const name = "a dir/100% ?#&+é"
	w.check(b.Upload(ctx, name, iotest.OneByteReader(strings.NewReader("old content"))))
	failing := io.MultiReader(strings.NewReader("new"), iotest.ErrReader(errors.New("broken")))
	w.contains(fmt.Sprint(b.Upload(ctx, name, failing)), "broken")
	for offset, want := range map[int64]string{0: "old content", 4: "content", 99: ""} {
		file, err := b.OpenAt(ctx, name, offset)
		w.check(err)
		got, err := io.ReadAll(file)
		w.check(errors.Join(err, file.Close()))
		w.equal(string(got), want)
	}
	w.check(b.MakeDir(ctx, "x/y"))
	w.check(b.MakeDir(ctx, "x/y"))
	w.check(b.Move(ctx, name, "x/y/z"))
	w.check(b.As("root").WriteFile(ctx, "/home/user/x/roots", nil))
	entries, err := b.ListDir(ctx, "x", 2)
	w.check(err)
	var listed []string
	for _, e := range entries {
		listed = append(listed, fmt.Sprint(e.Name, " ", e.Owner, " ", e.IsDir))
	}
	w.equal(listed, []string{"roots root false", "y user true", "z user false"})
	info, err := b.Stat(ctx, "x/y/z")
	w.check(err)
	w.equal(fmt.Sprint(info.Path, " ", info.Size, info.Permissions), "/home/user/x/y/z 11 -rw-r--r--")
	w.check(b.Remove(ctx, "x"))
	_, err = b.Stat(ctx, "x")
	w.refused(err, http.StatusNotFound, "no such file")
	_, err = b.ReadFile(ctx, "x/y/z")
	w.refused(err, http.StatusNotFound, "no such file")
}

func testGoCells(w world) {
	b := w.create(options{Template: api.TemplateInterpreter})
	ctx := w.Context()
	all, err := b.RunCell(ctx, skerry.Cell{Env: map[string]string{"A": "a"},
		Code: "import os, pandas; print(os.environ['A']); frame = pandas.DataFrame({'y': [1, 4]}); frame.plot(); frame"})
	w.check(err)
	w.equal(all.Stdout, "a\n")
	isPlot := func(r skerry.Result) bool { return bytes.HasPrefix(r.PNG, []byte("\x89PNG")) }
	isTable := func(r skerry.Result) bool { return r.Main && strings.Contains(r.HTML, "<table") }
	w.equal(slices.ContainsFunc(all.Results, isPlot), true)
	w.equal(slices.ContainsFunc(all.Results, isTable), true)

	// Output comes while the cell runs, and leaving the loop interrupts it.
	endless := skerry.Cell{Code: "import time; print('first', flush=True); time.sleep(600)"}
	for out, err := range b.StreamCell(ctx, endless) {
		w.check(err)
		if strings.Contains(out.Stdout, "first") {
			break
		}
	}
	w.equal(b.python("len(frame)"), "2")

	other, err := b.CreateContext(ctx, "python", "/tmp")
	w.check(err)
	all, err = b.RunCell(ctx, skerry.Cell{Code: "frame", ContextID: other.ID})
	w.check(err)
	w.contains(all.Exception.Traceback, "NameError")
	contexts, err := b.Contexts(ctx)
	w.check(err)
	w.equal(slices.Contains(contexts, skerry.CodeContext{ID: other.ID, Language: "python", Dir: "/tmp"}), true)
	w.check(errors.Join(b.RestartContext(ctx, other.ID), b.DeleteContext(ctx, other.ID)))
	w.refused(b.DeleteContext(ctx, other.ID), http.StatusNotFound)
}

func testGoLists(w world) {
	label := map[string]string{"a b&c": "100%=+"}
	first := w.create(options{Metadata: label})
	second := w.create(options{Metadata: label, Location: paris})
	w.create(options{})
	var ids []string
	oneByOne := skerry.ListOptions{Metadata: label, PageSize: 1, OldestFirst: true}
	for sandbox, err := range w.client.Sandboxes(w.Context(), oneByOne) {
		w.check(err)
		ids = append(ids, sandbox.SandboxID)
	}
	w.equal(ids, []string{first.SandboxID, second.SandboxID})
	snapshot, err := first.Snapshot(w.Context(), skerry.SnapshotOptions{})
	w.check(err)
	w.atEnd(func(ctx context.Context) error { return w.client.DeleteSnapshot(ctx, snapshot.SnapshotID) })
	ids = nil
	for listed, err := range w.client.Snapshots(w.Context(), first.SandboxID) {
		w.check(err)
		ids = append(ids, listed.SnapshotID)
	}
	w.equal(ids, []string{snapshot.SnapshotID})
}
