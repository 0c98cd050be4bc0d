package placement

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

func report(name string, freeMB int64, warm uint32) *nodepb.Report {
	return &nodepb.Report{
		Node: name, StoreId: "s", MemoryMb: 10_000, FreeMemoryMb: freeMB, CpuMillis: 4000, FreeCpuMillis: 4000,
		Templates: map[string]*nodepb.Stock{"t": {Warm: warm, CostMb: 100}},
	}
}

func places(t *testing.T, f *Fleet, n int) (nodes []string) {
	t.Helper()
	for range n {
		r, err := f.Reserve(Request{StoreID: "s", Template: "t"})
		if err != nil {
			t.Fatal(err)
		}
		nodes = append(nodes, r.Node)
	}
	return nodes
}

func TestWarmComesFirstAndThenLoadIsSpread(t *testing.T) {
	f := NewFleet(time.Now)
	f.Observe(report("a", 9000, 0))
	f.Observe(report("b", 9000, 2))
	f.Observe(report("c", 9000, 0))
	if got := fmt.Sprint(places(t, f, 9)); got != "[b b a c a c a b c]" {
		t.Error(got)
	}
}

func TestATenantsTemplateGoesWhereItIsPreparedUntilThatIsFull(t *testing.T) {
	f := NewFleet(time.Now)
	f.Observe(&nodepb.Report{Node: "a", StoreId: "s", MemoryMb: 10_000, FreeMemoryMb: 9000, CpuMillis: 4000,
		FreeCpuMillis: 4000})
	f.Observe(report("b", 250, 0))
	var nodes []string
	for range 3 {
		r, err := f.Reserve(Request{StoreID: "s", Template: "t", Built: &nodepb.Built{}})
		if err != nil {
			t.Fatal(err)
		}
		nodes = append(nodes, r.Node)
	}
	if got := fmt.Sprint(nodes); got != "[b b a]" {
		t.Error(got)
	}
}

func TestAnOldReportDoesNotReplaceANewOne(t *testing.T) {
	f := NewFleet(time.Now)
	older, newer, restarted := report("a", 9000, 0), report("a", 0, 0), report("a", 500, 0)
	older.Sequence, newer.Sequence, restarted.Incarnation = 1, 2, 1
	f.Observe(newer)
	f.Observe(older)
	if f.Node("a").Report != newer {
		t.Error("the older report won")
	}
	f.Observe(restarted)
	if f.Node("a").Report != restarted {
		t.Error("a restarted node was ignored")
	}
}

func TestARefusalCountsItsCauses(t *testing.T) {
	now := time.Unix(0, 0)
	f := NewFleet(func() time.Time { return now })
	f.Observe(report("quiet", 9000, 1))
	now = now.Add(QuietAfter)
	f.Observe(report("full", 99, 1))
	f.Observe(report("refused", 9000, 1))
	f.Observe(&nodepb.Report{Node: "new", StoreId: "s"})
	f.Observe(&nodepb.Report{Node: "joining", StoreId: "old"})
	f.Observe(&nodepb.Report{Node: "apart", StoreProblem: "no store"})
	_, err := f.Reserve(Request{StoreID: "s", Template: "t", Refused: map[string]bool{"refused": true}})
	const want = "no node can take the sandbox (1 full, 1 unreachable, 1 still preparing the template, " +
		"1 refused, 1 still joining, 1 not let in: no store)"
	if got := fmt.Sprint(err); got != want {
		t.Error(got)
	}
}

func TestSnapshotsAndMicroVMsGoOnlyWhereTheyCan(t *testing.T) {
	f := NewFleet(time.Now)
	vm := &nodepb.Platform{Runtime: nodepb.Firecracker, Version: "1", Cpu: "x"}
	for name, platform := range map[string]*nodepb.Platform{"a": {Runtime: nodepb.GVisor}, "b": vm, "c": vm} {
		r := report(name, 9000, 0)
		r.Platform, r.Versions, r.Images = platform, []string{"1"}, []string{"root"}
		if name == "c" {
			r.Versions, r.Images = []string{"old", "1"}, []string{"root", "old root"}
		}
		f.Observe(r)
	}
	from := func(node, runtime, version, cpu, root string) *nodepb.Saved {
		platform := &nodepb.Platform{Runtime: runtime, Version: version, Cpu: cpu}
		return &nodepb.Saved{Node: node, MemoryMb: 100,
			Needs: &nodepb.Needs{Platform: platform, Images: &nodepb.Images{Root: root}}}
	}
	for _, c := range []struct {
		want string
		Request
	}{
		{"node a", Request{Template: "t"}},
		{"node b", Request{Template: "t", MicroVMOnly: true}},
		{"node c", Request{From: from("c", nodepb.Firecracker, "1", "x", "root")}},
		{"node b", Request{From: from("gone", nodepb.Firecracker, "1", "x", "root")}},
		{"node b", Request{From: from("c", nodepb.Firecracker, "", "", "root"), Refused: map[string]bool{"c": true}}},
		{"node c", Request{From: from("b", nodepb.Firecracker, "old", "x", "root")}},
		{"node c", Request{From: from("b", nodepb.Firecracker, "1", "x", "old root")}},
		{"3 without firecracker 0 on x with the images root,",
			Request{From: from("c", nodepb.Firecracker, "0", "x", "root")}},
		{"3 without firecracker 1 on y", Request{From: from("c", nodepb.Firecracker, "1", "y", "root")}},
		{"1 without microVMs, which this ", Request{From: from("a", nodepb.GVisor, "", "", ""), MicroVMOnly: true}},
	} {
		req, want := c.Request, c.want
		req.StoreID = "s"
		r, err := f.Reserve(req)
		got := fmt.Sprint(err)
		if err == nil {
			got = "node " + r.Node
		}
		r.Release()
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// A model is the naive account of one node.
type model struct {
	report   *nodepb.Report
	heard    time.Time
	suspect  bool
	reserved []*Reservation
	warm     map[*Reservation]bool
}

func (m *model) fits(now time.Time) bool {
	return !m.suspect && now.Sub(m.heard) < QuietAfter && int64(len(m.reserved)+1)*100 <= m.report.FreeMemoryMb
}

func (m *model) hasWarm() bool { return int(m.report.Templates["t"].Warm) > len(m.warm) }

// Whatever happens, a placement goes to a node with room, a warm one if there is
// one, and is refused only if no node has room.
func TestProperties(t *testing.T) {
	for seed := range uint64(200) {
		dice, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(0, 0)
		f, models := NewFleet(func() time.Time { return now }), map[string]*model{}
		for step := range uint64(400) {
			name := fmt.Sprint("n", dice.IntN(5))
			m := models[name]
			switch roll := dice.IntN(20); {
			case roll < 4 || m == nil:
				if m == nil {
					m = &model{warm: map[*Reservation]bool{}}
					models[name] = m
				}
				m.report, m.heard, m.suspect = report(name, dice.Int64N(1200), dice.Uint32N(3)), now, false
				m.report.Sequence, m.report.Sandboxes, m.report.FreeCpuMillis = step+1, dice.Uint32N(50), dice.Int64N(4000)
				f.Observe(m.report)
			case roll < 5:
				m.suspect = true
				f.Suspect(name)
			case roll < 7:
				now = now.Add(time.Duration(dice.Int64N(int64(time.Second))))
			case roll < 12 && len(m.reserved) > 0:
				i := dice.IntN(len(m.reserved))
				m.reserved[i].Release()
				m.reserved[i].Release()
				delete(m.warm, m.reserved[i])
				m.reserved = slices.Delete(m.reserved, i, i+1)
			default:
				if err := checkReserve(f, models, now, name); err != nil {
					t.Fatalf("seed %d, step %d: %v", seed, step, err)
				}
			}
		}
	}
}

func checkReserve(f *Fleet, models map[string]*model, now time.Time, refused string) error {
	var anyFits, anyWarm bool
	for name, m := range models {
		fits := name != refused && m.fits(now)
		anyFits, anyWarm = anyFits || fits, anyWarm || fits && m.hasWarm()
	}
	r, err := f.Reserve(Request{StoreID: "s", Template: "t", Refused: map[string]bool{refused: true}})
	if err != nil {
		if anyFits || !errors.As(err, new(*NoRoomError)) {
			return fmt.Errorf("refused though a node has room: %w", err)
		}
		return nil
	}
	m := models[r.Node]
	switch {
	case r.Node == refused || !m.fits(now):
		return fmt.Errorf("%s cannot take it", r.Node)
	case anyWarm && !m.hasWarm():
		return fmt.Errorf("%s has nothing warm, and another node has", r.Node)
	case m.hasWarm():
		m.warm[r] = true
	}
	m.reserved = append(m.reserved, r)
	return nil
}
