package runtimes

import (
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/isolate/workers/workerstest"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/nodepb"
)

func (s suite) isolatesImage() string {
	image, err := s.host.Kept().RootFor(&directorypb.MachineSpec{ExtraImage: directorypb.IsolatesImage})
	s.check(err)
	return image
}

func (s suite) newPool() *workers.Pool {
	pool := workers.New(workers.Config{
		Machines: workers.Starter[*instance.Worker](s.host.StartWorker),
		Bounds:   workers.Bounds{Grace: time.Minute}, // for emulation
		Logger:   slog.Default(),
	})
	s.Cleanup(pool.Close)
	return pool
}

// evaluate returns what a cell gives, as text.
func (s suite) evaluate(i *workerstest.Isolate, language, code string) string {
	s.Helper()
	cell := &isolatepb.Cell{Code: code, Language: language, Cwd: "/"}
	_, err := i.Run(s.ctx(), &isolatepb.Turn{
		Events: []*isolatepb.Event{{Kind: &isolatepb.Event_Cell{Cell: cell}}},
		Limits: &isolatepb.Limits{RunNanos: int64(waitLimit), MemoryBytes: 128 << 20},
	})
	s.check(err)
	return i.Text()
}

var isolateEngines = []struct {
	kind             isolatepb.Engine
	language, random string
}{
	{isolatepb.Engine_ENGINE_QUICKJS, "javascript", "Math.random()"},
	{isolatepb.Engine_ENGINE_MONTY, "python", "import random; random.random()"},
}

func testWorkers(s suite) {
	image := s.isolatesImage()
	pool := s.newPool()
	newContext := func(tenant string, kind isolatepb.Engine) *workers.Context {
		return pool.NewContext(workers.Spec{Tenant: tenant, Image: image, Engine: kind})
	}
	isolates := map[isolatepb.Engine]*workerstest.Isolate{}
	for _, e := range isolateEngines {
		ours := &workerstest.Isolate{Context: newContext("a", e.kind)}
		theirs := &workerstest.Isolate{Context: newContext("b", e.kind)}
		if s.evaluate(ours, e.language, e.random) == s.evaluate(theirs, e.language, e.random) {
			s.Errorf("two copies of a worker give the same random number in %s", e.language)
		}
		s.evaluate(ours, e.language, "x = 6")
		isolates[e.kind] = ours
	}
	pool.Close()

	// An upgrade replaces the image, under an agent that leaves a worker behind.
	s.check(s.host.Kept().KeepImages(&nodepb.Images{Root: image}))
	left, err := s.host.StartWorker(s.ctx(), image)
	s.check(err)
	contents, err := os.ReadFile(lib.IsolatesImage())
	s.check(err)
	newer := filepath.Join(filepath.Dir(s.cfg.Dir), "newer.erofs")
	s.check(os.WriteFile(newer, append(contents, make([]byte, 4096)...), 0o644))
	s.cfg.ExtraImages = map[string]string{directorypb.IsolatesImage: newer}
	s.equal(len(s.restartAgent()), 0)
	s.await("the last agent's worker has ended", left.Done())
	s.equal(s.isolatesImage() != image, true)

	// The snapshot of the worker is only a cache, so a state has to load in one that is booted anew.
	s.check(os.RemoveAll(filepath.Join(s.cfg.Dir, "workers")))
	pool = s.newPool()
	for _, e := range isolateEngines {
		s.equal(s.evaluate(isolates[e.kind].Fork(newContext("a", e.kind)), e.language, "x * 7"), "42")
	}
	_, err = s.host.StartWorker(s.ctx(), "unknown")
	s.contains(err.Error(), "lacks the image")
}
