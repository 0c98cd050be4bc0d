package mounter

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/node/volume"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/tools/test/need"
)

// End-to-end tests mostly run under gVisor. These mounts are Linux's FUSE, as a microVM has it.
type twoMounts struct {
	*testing.T
	// dir has one volume at a and at b, which its home treats like two sandboxes' mounts.
	dir string
}

// Once a mount has looked forkName up, it is that of another sandbox.
const forkName = "fork"

func mountTwice(t *testing.T) *twoMounts {
	need.Root(t)
	if _, err := os.Stat("/dev/fuse"); err != nil {
		t.Skip("this kernel has no /dev/fuse")
	}
	dir, id := t.TempDir(), ids.NewSandbox("sjc")
	// A volume that is never assigned needs no store.
	home, err := volume.OpenHome(filepath.Join(dir, "volumes"), nil, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(home.Close)
	if _, err := home.Execute(t.Context(), &volumepb.Order{VolumeId: id, LimitBytes: 64 << 20}); err != nil {
		t.Fatal(err)
	}
	m := &mounter{mounts: map[string]*mount{}, thaw: func() {}}
	t.Cleanup(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		_ = m.setMounts(nil) // removing cannot fail
	})
	mounts := []*volumepb.Mount{{VolumeId: id, Name: "v", Path: dir + "/a"}, {VolumeId: id, Name: "v", Path: dir + "/b"}}
	for i, mount := range mounts {
		ours, theirs := net.Pipe()
		go m.serveNode(volumepb.NewConn(theirs))
		conn, welcome := volumepb.NewConn(ours), &volumepb.Welcome{}
		hello := &volumepb.Hello{Mounts: mounts, Path: mount.Path, Session: uint64(i)}
		if conn.Send(hello) != nil || conn.Receive(welcome) != nil || welcome.Problem != "" {
			t.Fatal("no welcome: ", welcome.Problem)
		}
		go func() {
			sandbox := "sandbox"
			for req := new(volumepb.Request); conn.Receive(req) == nil; {
				req.SandboxId, req.MountPath = sandbox, mount.Path
				_ = conn.Send(home.Do(id, req)) // the next Receive fails too
				if string(req.Name) == forkName {
					sandbox = "its fork"
				}
			}
		}()
	}
	return &twoMounts{t, dir}
}

func (m *twoMounts) run(script, want string) {
	m.Helper()
	ctx, cancel := context.WithTimeout(m.Context(), 2*time.Minute)
	defer cancel()
	output, err := exec.CommandContext(ctx, "bash", "-ec", `cd "$0"; `+script, m.dir).CombinedOutput()
	if err != nil || strings.TrimSpace(string(output)) != want {
		m.Fatalf("%v: got\n%s\nwant\n%s", err, output, want)
	}
}

func TestUnderLinux(t *testing.T) {
	mountTwice(t).run(`mkdir -p a/d/e; echo one >a/d/e/f; mv a/d a/g; ln -s g/e/f a/link; cat b/link
		echo two >a/link; cat b/link
		exec 3>>a/log 4>>b/log; echo 1 >&3; echo 2 >&4; echo 3 >&3; xargs <b/log
		ln a/log a/hard; chmod 600 a/hard; truncate -s 2 a/hard; touch -d @86400 a/log; stat -c '%a %h %s %Y' b/log
		head -c 3M /dev/urandom >random; cp random a/random; sync a/random; cmp random b/random
		exec 5<a/log; rm a/log a/hard; df a >/dev/null; cat <&5
		cp /bin/echo a/echo; b/echo ran
		touch a/g/{1..20}; ls b/g | wc -l; rm -r a/g; ls b | xargs`,
		"one\ntwo\n1 2 3\n600 2 2 86400\n1\nran\n21\necho link random")
}
