package monty

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

func TestLimitsKeepEarlierVariables(t *testing.T) {
	for name, c := range map[string]struct {
		code, want string
		isEndless  bool
	}{
		"a loop":              {"while True:\n    try: pass\n    except BaseException: pass", "", true},
		"a loop in a builtin": {"sum(range(10**15))", "", true},
		"a loop of prints":    {"while True: print(sum(range(999)))", "", true},
		"a loop of calls":     {"import os\nwhile True: os.getenv('A')", "", true},
		"a regular expression": {
			"import re\nwhile True:\n    try: re.match(r'(a|a)*(?<!b)\\1c', 'a' * 80)\n    except Exception: pass", "", true,
		},
		"recursion":          {"def f(): f()\nf()", "RecursionError", false},
		"a deep value":       {"a = []\nfor i in range(10**5): a = [a]\nprint(a == [a])", "RecursionError", false},
		"many objects":       {"a = []\nwhile True: a.append(str(len(a)) * 500)", "MemoryError: the cell needed more", false},
		"one object":         {"'a' * 10**12", "the isolate's 64 MiB", false},
		"a doubling":         {"a = 'a'\nwhile True: a += a", "the isolate's 64 MiB", false},
		"variables":          {"import os\nfor i in range(9999): os.environ[str(i)] = 'a' * 99999", "may take 1 MiB", false},
		"entropy":            {"import os\nos.urandom(10**12)", "MemoryError", false},
		"too much to save":   {"a = 'a' * (40 << 20)", "too large to be saved", false},
		"a result that fans": {"a = ['x' * 1000]\nfor i in range(40): a = [a, a]\na", "MemoryError", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandbox(t)
			s.run("kept = 7")
			if c.isEndless {
				s.timeLimit = 50 * time.Millisecond
			}
			o := s.run(c.code)
			if o.err == nil && o.crash == nil || !strings.Contains(o.String(), c.want) {
				t.Errorf("gave %.300q, want an error with %q", o, c.want)
			}
			if len(o.err.GetTraceback()) > 2000 {
				t.Errorf("the traceback has %d bytes", len(o.err.Traceback))
			}
			s.timeLimit = time.Minute
			s.expect("kept, len('b' * (4 << 20))", "(7, 4194304)")
		})
	}
}

func TestAQuarterOfMemoryCanBeKept(t *testing.T) {
	s := newSandbox(t)
	s.expect("a = 'a' * (15 << 20)", "")
	s.expect("len(a)", "15728640")
}

func TestAKilledProcess(t *testing.T) {
	s := newSandbox(t)
	s.run("kept = 7")
	s.staysOpen = true
	s.slot.(*slot).pool.idle[0].kill()
	s.expect("kept", "7")

	s.staysOpen = false
	s.files = killing(s.slot.(*slot).pool.idle[0].process)
	s.expectPart("kept = 8\nprint('before')\nopen('a')", "before\nInterpreterCrashed", "killed")
	s.expect("kept", "7")
}

func TestASlotCarriesNothingOver(t *testing.T) {
	first := newSandbox(t)
	second := *first
	first.run("import os, random\nrandom.seed(1)\nsecret = 'of the first'\nos.environ['A'] = secret\ndisplay(1)")
	first.start("import time\ntime.sleep(100)", "tool")
	second.expect("import os\nlist(locals()), os.getenv('A')", "(['os'], None)")
	second.expectPart("tool()", "NameError")
	if strings.Contains(string(second.saved), "of the first") {
		t.Error("the second state has bytes of the first")
	}
}

// neighbour has a slot of its own, of the same engine.
func (s *sandbox) neighbour() *sandbox {
	other := &slot{pool: s.slot.(*slot).pool}
	check(s.t, other.Load(0, func([]byte) error { return nil }))
	s.t.Cleanup(other.Close)
	return &sandbox{t: s.t, slot: other, memoryMB: s.memoryMB, timeLimit: s.timeLimit, staysOpen: true}
}

func TestSlotsShareProcesses(t *testing.T) {
	s := newSandbox(t)
	first, second, large := s.neighbour(), s.neighbour(), s.neighbour()
	first.run("x = 'first'")
	second.run("x = 'second'")
	first.expect("x", "first")
	shared := s.slot.(*slot).pool
	equal(t, "processes for two small contexts", fmt.Sprint(len(shared.idle)), "1")
	large.run("x = 'a' * (2 << 20)")
	second.expect("x", "second")
	equal(t, "processes beside a large one", fmt.Sprint(len(shared.idle)), "2")
}

func TestBusyProcessesHoldNobodyUp(t *testing.T) {
	s := newSandbox(t)
	count := min(runtime.NumCPU(), 16) + 2
	var arrived, ended sync.WaitGroup
	arrived.Add(count)
	for i := range count {
		other := s.neighbour()
		other.files = func(*isolatepb.FileRequest) *isolatepb.FileResponse {
			arrived.Done()
			arrived.Wait()
			return &isolatepb.FileResponse{}
		}
		ended.Go(func() {
			other.run(fmt.Sprintf("import os\nx = %d\nos.path.exists('a')", i))
			other.expect("x", fmt.Sprint(i))
		})
	}
	ended.Wait()
}

func TestADamagedState(t *testing.T) {
	s := newSandbox(t)
	s.run("x = 1")
	for _, state := range [][]byte{{1}, s.saved[:len(s.saved)-9], []byte("{]\x02\x00\x00\x00")} {
		if err := s.slot.Load(len(state), func(into []byte) error { copy(into, state); return nil }); err == nil {
			t.Errorf("%q was loaded", state)
		}
	}
	s.saved = s.saved[20:]
	if o := s.run("x"); o.crash == nil {
		t.Errorf("a damaged dump gave %q", o)
	}
}

func TestCopiesGetFreshRandomness(t *testing.T) {
	for _, c := range []struct {
		before, draw string
		isFresh      bool
	}{
		{"", "random.random()", true},
		{"random.random()", "random.random()", true},
		{"random.gauss(0, 1)", "random.gauss(0, 1)", true},
		{"held = [random.Random()]\nheld[0].random()", "held[0].random()", true},
		{"random.seed(1)\nrandom.seed()", "random.random()", true},
		{"r = random.Random()\nr.seed(1)\nrandom.random()", "random.random()", true},
		{"random.seed(1)\nr = random.Random()\nr.random()", "r.random()", true},
		{"a, r = random.Random(), random.Random()\na.seed(1)\nr.random()", "r.random()", true},
		{"a, r = random.Random(1), random.Random()\nr.random()", "r.random()", true},
		{"r = random.Random(1)\nr.seed()\nr.random()", "r.random()", true},
		{"def make(seed=None): return random.Random(seed)\nr = make()\nr.random()", "r.random()", true},
		{"from random import Random as R\nr = R()\nr.random()", "r.random()", true},
		{"n = None\nrandom.seed(n)\nrandom.random()", "random.random()", true},
		{"n = 1\nrandom.seed(n)\nr = random.Random(n)", "random.random(), r.random()", false},
		{"from random import Random\nr = Random('a')\nrandom.random()", "r.random()", false},
		{"n = 1\nrandom.seed(n)\nrandom.seed(None)\nrandom.random()", "random.random()", true},
		{"import os", "os.urandom(16)", true},
		{"random.seed(1)\nrandom.random()", "random.random()", false},
		{"from random import seed\nseed(1)", "random.random()", false},
		{"r = random.Random(1)\nrandom.random()", "r.random()", false},
		{"r = random.Random()\nr.seed(1)", "r.random()", true}, // it cannot be told from another with no seed
	} {
		s := newSandbox(t)
		s.run("import random\n" + c.before)
		first, second := s.fork().run(c.draw), s.fork().run(c.draw)
		if len(first.results) != 1 || (first.String() != second.String()) != c.isFresh {
			t.Errorf("after %q, two copies drew %s and %s", c.before, first, second)
		}
	}
}

func BenchmarkFirstCell(b *testing.B) {
	s := newSandbox(b)
	for b.Loop() {
		s.saved = nil
		s.expect("1 + 1", "2")
	}
}
