package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/link"
	"skerry.dev/skerry/node/runtime/gvisor"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/test/need"
)

const diskMB = 32

// A sandbox is the daemon as the first process under gVisor.
type sandbox struct {
	machine machine.Machine
	http    *http.Client
	process processpb.ProcessClient
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startSandbox(t *testing.T) *sandbox {
	need.Root(t)
	repo, err := filepath.Abs("../../..")
	check(t, err)
	need.Built(t, repo+"/lib/skerry/gvisor", "build")
	runtime, err := gvisor.New(repo + "/lib/skerry/gvisor")
	check(t, err)
	dir := t.TempDir()
	if out, err := exec.Command(repo+"/deploy/guest-image.sh", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}

	hub, err := network.OpenHub(dir + "/hub")
	check(t, err)
	t.Cleanup(func() { hub.Close() })
	check(t, netns.Unpin(dir+"/hub"))
	slot, err := hub.NewSlot()
	check(t, err)
	t.Cleanup(slot.Remove)
	m, err := runtime.Boot(t.Context(), machine.Spec{
		Hardware: machine.Hardware{
			RootImage: repo + "/lib/skerry/image/rootfs.erofs", GuestImage: dir + "/guest.erofs",
			CPUs: 2, MemoryMB: 512, DiskMB: diskMB,
		},
		ID: "guesttest", Dir: t.TempDir(), Group: machine.Unconfined{}, Network: slot,
	})
	check(t, err)
	t.Cleanup(func() {
		m.Destroy()
		<-m.Done()
	})

	dialer := link.NewDialer(func(ctx context.Context) (net.Conn, error) { return m.Dial(ctx, guestpb.Port) })
	t.Cleanup(func() { dialer.Close() })
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dialer.DialContext(ctx) },
	}}
	eventually(t, "the daemon answers", func() bool {
		_, err := guestpb.NewControlClient(client, "http://guest").Prepare(t.Context(), &guestpb.PrepareRequest{})
		return err == nil
	})
	return &sandbox{m, client, processpb.NewProcessClient(client, "http://guest")}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// start returns a command's process ID, and a function that waits for its output.
func (s *sandbox) start(
	ctx context.Context, t *testing.T, script string,
) (*processpb.Selector, func() (string, error)) {
	config := &processpb.Config{Cmd: "bash", Args: []string{"-c", script}}
	stream, err := s.process.Start(ctx, &processpb.StartRequest{Process: config})
	check(t, err)
	if !stream.Receive() {
		t.Fatalf("starting %q: %v", script, stream.Err())
	}
	pid := &processpb.Selector_Pid{Pid: stream.Msg().GetEvent().GetStart().GetPid()}
	return &processpb.Selector{By: pid}, func() (string, error) {
		defer stream.Close()
		var stdout []byte
		for stream.Receive() {
			stdout = append(stdout, stream.Msg().GetEvent().GetData().GetStdout()...)
		}
		return strings.TrimSpace(string(stdout)), stream.Err()
	}
}

func (s *sandbox) run(t *testing.T, script string) string {
	_, wait := s.start(t.Context(), t, script)
	stdout, err := wait()
	check(t, err)
	return stdout
}

// awaitSleepers waits for a number of sleep processes, zombies included.
func (s *sandbox) awaitSleepers(t *testing.T, count string) {
	t.Helper()
	eventually(t, count+" processes sleep", func() bool { return s.run(t, "pgrep -cx sleep") == count })
}

func TestInSandbox(t *testing.T) {
	s := startSandbox(t)
	const escapers = "setsid sleep 90 & (sleep 90 &); sudo setsid -f sleep 90; sleep 90"

	t.Run("a kill ends all that a command started", func(t *testing.T) {
		pid, wait := s.start(t.Context(), t, escapers)
		s.awaitSleepers(t, "4")
		kill := &processpb.SendSignalRequest{Process: pid, Signal: processpb.Signal_SIGNAL_SIGKILL}
		_, err := s.process.SendSignal(t.Context(), kill)
		check(t, err)
		_, err = wait()
		check(t, err)
		s.awaitSleepers(t, "0")
	})

	t.Run("so does its deadline", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		_, wait := s.start(ctx, t, escapers)
		if _, err := wait(); connect.CodeOf(err) != connect.CodeDeadlineExceeded {
			t.Errorf("error is %v", err)
		}
		s.awaitSleepers(t, "0")
	})

	t.Run("an orphan lives on, is reaped and leaves no cgroup", func(t *testing.T) {
		orphan := s.run(t, "sleep 90 & echo $!")
		s.awaitSleepers(t, "1")
		s.run(t, "kill "+orphan)
		s.awaitSleepers(t, "0")
		eventually(t, "only the asking command has a cgroup", func() bool {
			return s.run(t, "ls -d /sys/fs/cgroup/skerry/*/ | wc -l") == "1"
		})
	})

	t.Run("user code can neither call nor terminate the daemon", func(t *testing.T) {
		// An accepted connection would be told the daemon's protocol version.
		got := s.run(t, `sudo kill -TERM 1
			for address in 127.0.0.1 $(hostname -I); do
				(exec 3<>/dev/tcp/$address/49900; printf 'SKLK\377\377' >&3; head -c 4 <&3); echo -n .
			done`)
		if got != ".." {
			t.Errorf("got %q", got)
		}
	})

	t.Run("a full disk leaves the old file", func(t *testing.T) {
		s.run(t, "mkdir full; echo old >full/file")
		tooLarge := bytes.NewReader(make([]byte, 2*diskMB<<20))
		resp, err := s.http.Post("http://guest/files?path=full/file", "application/octet-stream", tooLarge)
		check(t, err)
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusInsufficientStorage {
			body, _ := io.ReadAll(resp.Body)
			t.Errorf("got %s: %s", resp.Status, body)
		}
		if got := s.run(t, "ls -A full; cat full/file"); got != "file\nold" {
			t.Errorf("left %q", got)
		}
	})

	t.Run("output survives a snapshot", func(t *testing.T) {
		const script = "seq 1500000" // more than all buffers hold
		_, wait := s.start(t.Context(), t, script)
		check(t, s.machine.Snapshot(t.Context(), t.TempDir(), machine.SnapshotOptions{}))
		got, err := wait()
		check(t, err)
		if want := s.run(t, script); got != want || !strings.HasSuffix(got, "\n1500000") {
			t.Errorf("got %d bytes, want %d", len(got), len(want))
		}
	})
}
