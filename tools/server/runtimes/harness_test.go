package runtimes

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/ops/shell"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/test/need"
)

const (
	lib = assets.Dir("../../../lib/skerry")
	// waitLimit bounds every wait, also under emulation. It is no measure of speed.
	waitLimit = 4 * time.Minute
)

var spec = &directorypb.MachineSpec{Cpus: 1, MemoryMb: 384, DiskMb: 64}

// A suite is a node's host with one template, under the runtime that
// SKERRY_TEST_RUNTIME names.
type suite struct {
	*testing.T
	*fixture
}

type fixture struct {
	cfg      instance.Config
	host     *instance.Host
	template *instance.Snapshot
}

func newSuite(t *testing.T) suite {
	need.Root(t)
	s := suite{t, &fixture{}}
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	cfg := Defaults()
	cfg.Name, cfg.ProbeTimeout = cmp.Or(os.Getenv("SKERRY_TEST_RUNTIME"), nodepb.GVisor), waitLimit
	absolute, err := filepath.Abs(string(lib))
	s.check(err)
	choice, err := Choose(t.Context(), assets.Dir(absolute), cfg, t.TempDir())
	s.check(err)

	choice.ExtraImages = map[string]string{directorypb.IsolatesImage: assets.Dir(absolute).IsolatesImage()}
	awkwardDir := filepath.Join(t.TempDir(), "a node, "+strings.Repeat("x", 80))
	s.cfg = instance.Config{Kit: choice.Kit, Dir: awkwardDir, Logger: slog.Default()}
	s.host, err = instance.Open(s.cfg)
	s.check(err)
	t.Cleanup(func() {
		s.host.Close()
		if left, _ := os.ReadDir(filepath.Join(s.cfg.Dir, "machines")); len(left) > 0 {
			t.Errorf("%d machines are left", len(left))
		}
		s.check(instance.Purge(context.Background(), s.cfg.Dir))
		if mounts, _ := os.ReadFile("/proc/self/mounts"); bytes.Contains(mounts, []byte(filepath.Dir(s.cfg.Dir))) {
			t.Errorf("a mount is left:\n%s", mounts)
		}
	})
	t.Log("testing", s.host.Platform().Describe())
	s.template, err = s.host.Snapshot(s.ctx(), spec)
	s.check(err)
	return s
}

func (s suite) run(name string, test func(suite)) {
	s.Run(name, func(t *testing.T) { test(suite{t, s.fixture}) })
}

func (s suite) ctx() context.Context {
	ctx, cancel := context.WithTimeout(s.Context(), waitLimit)
	s.Cleanup(cancel)
	return ctx
}

func (s suite) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s suite) equal(got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Fatalf("got %.2000q, want %.2000q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (s suite) contains(text, part string) {
	s.Helper()
	if !strings.Contains(text, part) {
		s.Fatalf("%.4000q does not mention %q", text, part)
	}
}

func (s suite) await(what string, done <-chan struct{}) {
	s.Helper()
	select {
	case <-done:
	case <-time.After(waitLimit):
		s.Fatalf("still waiting until %s", what)
	}
}

// A guest is an instance, which is destroyed when its test ends.
type guest struct {
	*instance.Instance
	s suite
}

func (s suite) restore(snapshot *instance.Snapshot) guest {
	s.Helper()
	in, err := s.host.Restore(s.ctx(), snapshot, instance.ForUser)
	s.check(err)
	s.Cleanup(in.Destroy)
	go func() {
		<-in.Done()
		in.Detach() // as an agent would, so that calls fail at once
	}()
	return guest{in, s}
}

func (s suite) start() guest {
	s.Helper()
	return s.restore(s.template)
}

// restartAgent leaves the host as an agent that dies would, and returns what the next one finds.
func (s suite) restartAgent(running ...guest) []instance.Survivor {
	for _, g := range running {
		g.Detach()
	}
	s.host.Close()
	var err error
	s.host, err = instance.Open(s.cfg)
	s.check(err)
	survivors, err := s.host.Recover()
	s.check(err)
	return survivors
}

func (g guest) client() *http.Client { return &http.Client{Transport: g.Guest()} }

func (g guest) stream(ctx context.Context, out io.Writer, script string) error {
	return shell.Run(ctx, g.client(), out, "bash", "-c", "exec 2>&1\n"+script)
}

func (g guest) sh(script string) string {
	g.s.Helper()
	var output strings.Builder
	if err := g.stream(g.s.ctx(), &output, script); err != nil {
		g.s.Fatalf("%s: %v: %s\n%s", script, err, &output, g.Machine().Console())
	}
	return strings.TrimSpace(output.String())
}

// python returns the value of a cell that has to succeed.
func (g guest) python(code string) string {
	g.s.Helper()
	value, err := shell.Evaluate(g.s.ctx(), g.client(), code)
	g.s.check(err)
	return value
}

func (g guest) save() *instance.Snapshot {
	g.s.Helper()
	return g.saveWith(machine.SnapshotOptions{})
}

func (g guest) saveWith(opts machine.SnapshotOptions) *instance.Snapshot {
	g.s.Helper()
	snapshot, err := g.trySave(g.s.TempDir(), opts)
	g.s.check(err)
	return snapshot
}

func (g guest) trySave(dir string, opts machine.SnapshotOptions) (*instance.Snapshot, error) {
	mark := &guestpb.MarkRequest{Name: ids.Random()}
	saved, err := g.Save(g.s.ctx(), dir, instance.SaveOptions{SnapshotOptions: opts, Mark: mark})
	return &instance.Snapshot{Dir: dir, Snapshot: saved}, err
}

func (s suite) remove(snapshot *instance.Snapshot) { s.check(os.RemoveAll(snapshot.Dir)) }
