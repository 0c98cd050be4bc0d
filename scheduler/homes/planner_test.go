package homes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/volumepb"
)

const id = "sjcaaaaaaaaaaaaaaaaaaaa"

type (
	status  = volumepb.Status
	reports = map[string]*volumepb.Report
)

const (
	serving    = volumepb.Status_STATE_SERVING
	handedOver = volumepb.Status_STATE_HANDED_OVER
	fetching   = volumepb.Status_STATE_FETCHING
	fetched    = volumepb.Status_STATE_FETCHED
)

// A script plays a leader with nodes a and b, and a volume on a.
type script struct {
	*testing.T
	planner *Planner
	now     time.Time
	record  map[string]*volumepb.Volume
	nodes   map[string]Node
	mounted map[string][]string
	// sent are the last round's assignments.
	sent map[string]*volumepb.Assignment
}

func newScript(t *testing.T) *script {
	open := Node{Reachable: true, HasStore: true}
	return &script{
		T: t, planner: &Planner{}, now: time.Unix(1e9, 0), nodes: map[string]Node{"a": open, "b": open},
		record: map[string]*volumepb.Volume{id: {Id: id, Tenant: "acme", Name: "data", Node: "a", Live: true}},
	}
}

// round has the nodes that are asked give these reports, or an empty one.
func (s *script) round(answers reports) {
	s.now = s.now.Add(2 * time.Second)
	view := View{Now: s.now, Grace: time.Minute, Nodes: s.nodes, Mounted: s.mounted, NewID: ids.Random}
	for _, v := range s.record {
		view.Volumes = append(view.Volumes, v)
	}
	s.sent = s.planner.Begin(view)
	for name := range s.sent {
		report := answers[name]
		if report == nil {
			report = &volumepb.Report{}
		}
		report.Followed = true
		s.planner.Observe(name, report)
	}
	for _, change := range s.planner.Decide() {
		s.equal(change.Old, s.record[change.New.Id])
		s.record[change.New.Id] = change.New
	}
}

func (s *script) rounds(count int, answers reports) {
	for range count {
		s.round(answers)
	}
}

func has(h *status) *volumepb.Report {
	h.VolumeId = id
	return &volumepb.Report{Statuses: []*status{h}}
}

func left(copyUnixNs int64) *volumepb.Report {
	return &volumepb.Report{Leftovers: []*volumepb.Leftover{{VolumeId: id, CopyUnixNs: copyUnixNs}}}
}

func (s *script) arrived(origin *volumepb.Origin) *volumepb.Report {
	return has(&status{Epoch: s.record[id].Epoch, CopyUnixNs: origin.CopyUnixNs, Origin: origin})
}

func (s *script) equal(got, want any) {
	s.Helper()
	if got != want {
		s.Fatalf("got %v, want %v", got, want)
	}
}

func (s *script) wantHome(want string) {
	s.Helper()
	v := s.record[id]
	s.equal(fmt.Sprintf("%s arriving=%t handedOver=%t", v.Node, v.Arriving, v.HandedOver), want)
}

// wantProblem checks that there is just that one, or none for no kind.
func (s *script) wantProblem(kind Kind, part string) {
	s.Helper()
	all := s.planner.Problems()
	if kind == "" && len(all) == 0 || len(all) == 1 && all[0].Kind == kind && strings.Contains(all[0].Text, part) {
		return
	}
	s.Fatalf("got the problems %v, want %q with %q", all, kind, part)
}

func (s *script) drainA() { s.nodes["a"] = Node{Reachable: true, HasStore: true, Draining: true} }

func TestADrainMovesAVolumeOnlyOnceItIsHandedOver(t *testing.T) {
	s := newScript(t)
	s.mounted = map[string][]string{"b": {id}}
	s.drainA()
	s.rounds(3, reports{"a": has(&status{CopyUnixNs: 1}), "b": has(&status{State: fetching})})
	s.equal(len(s.sent["b"].Incoming), 1)
	s.equal(len(s.sent["a"].Leaving), 0)
	s.rounds(3, reports{"a": has(&status{CopyUnixNs: 1}), "b": has(&status{State: fetched})})
	s.equal(len(s.sent["a"].Leaving), 1)
	s.wantHome("a arriving=false handedOver=false")
	s.round(reports{"a": has(&status{State: handedOver}), "b": has(&status{State: fetched})})
	s.wantHome("b arriving=true handedOver=true")

	s.rounds(2, reports{"a": left(7), "b": has(&status{State: volumepb.Status_STATE_ARRIVING})})
	s.equal(len(s.sent["a"].Discard), 0) // the next home has yet to get it
	s.equal(s.sent["b"].Routes[0].Node, "b")
	arrived := s.arrived(&volumepb.Origin{CopyUnixNs: 7})
	s.rounds(2, reports{"a": left(7), "b": arrived})
	s.equal(len(s.sent["a"].Discard), 1)
	s.round(reports{"b": arrived})
	s.wantHome("b arriving=false handedOver=false")
	s.equal(len(s.record)+len(s.record[id].Former), 1)
	s.wantProblem("", "")
}

func TestAHandOverThatFailsIsCalledOff(t *testing.T) {
	for problem, stuck := range map[string]string{"the store is down": "the store is down", "": "took too long"} {
		s := newScript(t)
		s.drainA()
		s.rounds(3, reports{"a": has(&status{}), "b": has(&status{State: fetched})})
		s.equal(len(s.sent["a"].Leaving), 1)
		s.rounds(12, reports{"a": has(&status{Problem: problem}), "b": has(&status{State: fetched})})
		s.equal(len(s.sent["a"].Leaving), 0)
		s.equal(strings.Contains(s.planner.Stuck()[id], stuck), true)
	}
}

func TestAVolumeOfASilentHomeComesBackAndItsWritesAreRecovered(t *testing.T) {
	s := newScript(t)
	s.round(reports{"a": has(&status{CopyUnixNs: 1})})
	s.nodes["a"] = Node{}
	s.now = s.now.Add(time.Hour) // the leader was stalled
	s.rounds(20, nil)
	s.wantHome("a arriving=false handedOver=false")
	s.wantProblem(Unavailable, "silent")
	s.rounds(12, reports{"b": has(&status{State: fetched})})
	s.equal(s.record[id].Node == "b" && s.record[id].Arriving && !s.record[id].HandedOver, true)

	arrived := s.arrived(&volumepb.Origin{CopyUnixNs: 5e9, MayLackWrites: true})
	s.rounds(2, reports{"b": arrived})
	s.wantProblem(LostWrites, "1970-01-01T00:00:05Z")

	s.nodes["a"] = Node{Reachable: true, HasStore: true}
	s.rounds(2, reports{"a": has(&status{}), "b": arrived})
	s.equal(s.sent["a"].Routes[0].Epoch, s.record[id].Epoch)
	s.rounds(3, reports{"a": left(0), "b": arrived})
	s.equal(len(s.sent["a"].Discard), 0)
	s.equal(len(s.record), 2)
	recovered := s.sent["a"].Homes[0]
	s.equal(recovered.Name+" "+recovered.RecoveredFrom.VolumeId, "data-recovered "+id)
	s.round(reports{"a": {Statuses: []*status{{VolumeId: recovered.Id}}}, "b": arrived})
	s.wantProblem(LostWrites, "volume data-recovered has them")
}

func TestAVolumeWithoutACopyWaitsForItsHome(t *testing.T) {
	s := newScript(t)
	s.nodes["a"] = Node{}
	s.rounds(100, reports{"b": has(&status{State: fetching, Problem: "it has no copy"})})
	s.wantHome("a arriving=false handedOver=false")
	s.wantProblem(Unavailable, "it has no copy")
	s.nodes["a"] = Node{Reachable: true, HasStore: true}
	s.rounds(2, reports{"a": has(&status{CopyUnixNs: 1})})
	s.equal(len(s.sent["b"].GetIncoming()), 0)
	s.wantProblem("", "")
}

func TestAHomeWithAnEmptyDiskGetsItsVolumeBack(t *testing.T) {
	s := newScript(t)
	s.round(nil)
	s.round(reports{"a": has(&status{State: fetched})})
	s.wantHome("a arriving=true handedOver=false")
}

func TestNodesAreBelievedOverAnOldRecord(t *testing.T) {
	s := newScript(t)
	const newer = "sjcbbbbbbbbbbbbbbbbbbbb"
	s.round(reports{"b": {Statuses: []*status{
		{VolumeId: id, Epoch: 5},
		{VolumeId: newer, Volume: &volumepb.Volume{Id: newer, Tenant: "acme", Name: "data"}},
	}}})
	s.equal(fmt.Sprint(s.record[id].Node, s.record[id].Epoch), "b5")
	s.equal(s.record[newer].Name, "data-found")
}

func TestADeletedVolumeIsNeitherServedNorAdopted(t *testing.T) {
	s := newScript(t)
	s.record[id].Live = false
	s.mounted = map[string][]string{"b": {id}}
	s.rounds(2, reports{"a": has(&status{Volume: s.record[id]})})
	s.equal(s.record[id].Live, false)
	s.equal(len(s.sent["a"].Homes), 0)
	s.equal(s.sent["b"].Routes[0].Node, "")
}

func TestProblemsOfCopies(t *testing.T) {
	for h, kind := range map[*status]Kind{
		{State: serving, CopyUnixNs: 1, BehindMs: 9000}: "",
		{BehindMs: 9000}:                                          "",
		{BehindMs: 11000, Problem: "why"}:                         NoCopy,
		{CopyUnixNs: 1, BehindMs: 11000, Problem: "why"}:          Behind,
		{State: volumepb.Status_STATE_UNREADABLE, Problem: "why"}: Unavailable,
	} {
		s := newScript(t)
		s.rounds(2, reports{"a": has(h)})
		s.wantProblem(kind, "why")
	}
}
