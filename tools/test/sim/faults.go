package sim

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/identity"
)

// slowestClock is nearly a tenth slower than the federation's timers, which is all that a lease allows for.
const slowestClock = 0.915

// A fault is one on its way. It has its own dice, so that a seed gives the same ones in every run.
type fault struct {
	world *world
	dice  *dice
	name  string
	lasts time.Duration
}

type injection = func(*fault)

// gentleFaults must cost no sandbox any work, as long as they come one at a time.
var gentleFaults = []choice[injection]{
	{3, "restart of a scheduler", func(f *fault) { f.restart(f.someLeader()) }},
	{1, "restart of a gateway", func(f *fault) { f.restart(pick(f.dice, f.world.gateways)) }},
	{2, "restart of a node's agent", func(f *fault) { f.restart(f.someNode().process) }},
	{3, "orderly reboot", (*fault).reboot},
}

var allFaults = append([]choice[injection]{
	{8, "crash of a scheduler", func(f *fault) { f.crash(f.someScheduler()) }},
	{3, "crash of a gateway", func(f *fault) { f.crash(pick(f.dice, f.world.gateways)) }},
	{4, "crash of a node's agent", func(f *fault) { f.crash(f.someNode().process) }},
	{2, "crash of a region", func(f *fault) { f.crash(f.someRegion().members...) }},
	{3, "crash of a machine", (*fault).crashMachine},
	{3, "loss of a node's power", func(f *fault) { f.cutPower(f.someNode().process) }},
	{1, "loss of a region's power", func(f *fault) { f.cutPower(f.someRegion().members...) }},
	{6, "partition", func(f *fault) { f.troubleLinks(trouble{cut: true}, true) }},
	{7, "one-way partition", func(f *fault) { f.troubleLinks(trouble{cut: true}, false) }},
	{3, "region cut off", (*fault).cutOffRegion},
	{8, "lost messages", func(f *fault) { f.troubleLinks(trouble{loss: 10 + f.dice.below(80)}, false) }},
	{8, "late messages", func(f *fault) { f.troubleLinks(trouble{delay: f.dice.between(0, 3*time.Second)}, false) }},
	{6, "clock drift", (*fault).drift},
	{4, "stalled disk", (*fault).stallDisk},
	{6, "stalled process", func(f *fault) { f.stall(f.someProcess()) }},
	{3, "store out of reach", (*fault).failStore},
	{3, "stale directory", (*fault).staleDirectory},
	{2, "node short of memory", (*fault).pressNode},
	{3, "drain", (*fault).drain},
	{14, "fault in the middle of a call", (*fault).ambush},
}, gentleFaults...)

// newFault picks one of some kinds, and returns the function that injects it and heals it.
func (w *world) newFault(d *dice, kinds []choice[injection]) (*fault, func()) {
	kind := pickWeighted(d, kinds)
	f := &fault{world: w, dice: d.split(), name: kind.name}
	switch roll := f.dice.below(100); {
	case roll < 60:
		f.lasts = f.dice.between(50*time.Millisecond, 2*time.Second)
	case roll < 85: // about as long as a lease
		f.lasts = f.dice.between(2*time.Second, 7*time.Second)
	default:
		f.lasts = f.dice.between(7*time.Second, 14*time.Second)
	}
	return f, func() { kind.do(f) }
}

// begin counts the fault, which must now take effect.
func (f *fault) begin(format string, args ...any) {
	f.world.history.count(CountOfFaults)
	f.world.history.count("fault: " + f.name)
	f.world.history.noteFault("%s, for %.3f s: %s", f.name, f.lasts.Seconds(), fmt.Sprintf(format, args...))
}

func (f *fault) someRegion() *region { return pick(f.dice, f.world.regions) }
func (f *fault) someNode() *node     { return pick(f.dice, f.world.nodes) }

func (f *fault) someLeader() *process {
	r := f.someRegion()
	group := r.group
	if f.dice.percent(25) {
		group = f.world.federation
	}
	if leader := group.leader.Load(); leader != nil {
		return leader
	}
	return r.schedulers[0].process
}

func (f *fault) someScheduler() *process {
	if f.dice.percent(60) {
		return f.someLeader()
	}
	return pick(f.dice, f.someRegion().schedulers).process
}

func (f *fault) someProcess() *process {
	switch f.dice.below(5) {
	case 0:
		return pick(f.dice, f.world.gateways)
	case 1, 2:
		return f.someNode().process
	default:
		return f.someScheduler()
	}
}

func (w *world) describe(s set) string {
	if s == ^set(0) {
		return "all"
	}
	var names []string
	for _, r := range w.regions {
		if s&r.all() == r.all() {
			names = append(names, "region "+r.name)
			s &^= r.all()
		}
	}
	for _, p := range w.processes {
		if s.has(p) {
			names = append(names, p.Name)
		}
	}
	return strings.Join(names, ", ")
}

func (f *fault) crash(processes ...*process) {
	f.begin("%s", f.world.describe(setOf(processes...)))
	for _, p := range processes {
		p.kill()
		defer p.revive()
	}
	time.Sleep(f.lasts)
}

func (f *fault) restart(p *process) {
	f.begin("%s", p.Name)
	p.stopInOrder()
	time.Sleep(f.lasts)
	p.revive()
}

// cutPower differs from a crash in that machines end, and nothing refuses a connection.
func (f *fault) cutPower(processes ...*process) {
	dark := setOf(processes...)
	f.begin("%s", f.world.describe(dark))
	for _, p := range processes {
		p.kill()
		defer p.revive()
	}
	for _, n := range f.world.nodes {
		if dark.has(n.process) {
			n.losePower()
		}
	}
	f.impose(&trouble{from: ^set(0), to: dark, cut: true})
}

// reboot is called off if the agent is killed before it has saved everything.
func (f *fault) reboot() {
	n := f.someNode()
	a := n.currentAgent()
	if a == nil {
		return
	}
	f.begin("%s", n.Name)
	if !a.shutDown() {
		return
	}
	f.world.history.noteFault("%s goes down", n.Name)
	n.kill()
	time.Sleep(f.lasts)
	n.revive()
}

func (f *fault) crashMachine() {
	n := f.someNode()
	if n.crashMachine() {
		f.begin("on %s", n.Name)
	}
}

func (f *fault) pressNode() {
	n := f.someNode()
	press := func(by int) {
		f.world.model.Lock()
		defer f.world.model.Unlock()
		n.pressed += by
	}
	f.begin("%s", n.Name)
	press(1)
	time.Sleep(f.lasts)
	press(-1)
}

func (f *fault) impose(troubles ...*trouble) {
	defer f.world.net.impose(troubles...)()
	time.Sleep(f.lasts)
}

// troubleLinks picks two sides, and troubles the way from one to the other.
func (f *fault) troubleLinks(t trouble, bothWays bool) {
	r := f.someRegion()
	switch f.dice.below(6) {
	case 0:
		t.from, t.to = r.all(), f.someRegion().all()
	case 1:
		t.from, t.to = r.all(), pick(f.dice, f.world.gateways).bit
	case 2: // gateways still reach the node
		t.from, t.to = pick(f.dice, r.nodes).bit, r.all()&^r.store.bit
	case 3:
		t.from, t.to = f.someLeader().bit, f.someProcess().bit|r.all()
	default:
		t.from, t.to = f.someProcess().bit, ^set(0)
	}
	if f.dice.percent(50) {
		t.from, t.to = t.to, t.from
	}
	f.begin("from %s to %s", f.world.describe(t.from), f.world.describe(t.to))
	back := t
	if bothWays {
		back.from, back.to = t.to, t.from
	}
	f.impose(&t, &back)
}

// cutOffRegion lasts long enough for a failover. Half the time, the gateways still reach the region.
func (f *fault) cutOffRegion() {
	f.lasts = f.dice.between(5*time.Second, 14*time.Second)
	f.isolate(f.someRegion())
}

func (f *fault) isolate(r *region) {
	inside, outside := r.all(), ^r.all()
	if f.dice.percent(50) {
		outside &^= setOf(f.world.gateways...)
	}
	f.begin("%s, from %s", r.name, f.world.describe(outside))
	f.impose(&trouble{from: inside, to: outside, cut: true}, &trouble{from: outside, to: inside, cut: true})
}

// drift lasts until the next on that host.
func (f *fault) drift() {
	p := f.someLeader()
	if f.dice.percent(60) {
		p = f.someNode().process
	}
	rate := pick(f.dice, []float64{slowestClock, slowestClock, 0.96, 1})
	f.begin("%s runs at %.3f from now on", p.Name, rate)
	p.clock.setRate(rate)
}

func (f *fault) stallDisk() {
	p := f.someScheduler()
	f.begin("%s", p.Name)
	f.impose(&trouble{slowDisks: p.bit})
}

func (f *fault) stall(p *process) {
	f.begin("%s", p.Name)
	f.impose(&trouble{stalled: p.bit})
}

func (f *fault) failStore() {
	s := f.someRegion().store
	f.begin("%s", s.Name)
	f.impose(&trouble{from: ^set(0), to: s.bit, cut: f.dice.percent(50), loss: 100})
}

// staleDirectory keeps the federation's answers from a gateway or a leader, while the directory changes.
func (f *fault) staleDirectory() {
	w, p := f.world, f.someLeader()
	if f.dice.percent(40) {
		p = pick(f.dice, w.gateways)
	}
	f.begin("%s", p.Name)
	defer w.net.impose(&trouble{staleDirectories: p.bit})()
	var change sync.WaitGroup
	defer change.Wait()
	change.Go(func() { w.operate(f.dice, http.MethodPost, "/admin/keys", api.NewKey{}) })
	time.Sleep(f.lasts)
}

// drain is the operator's. If the call that ends it fails, it lasts until the faults are over.
func (f *fault) drain() {
	path := "/admin/nodes/" + f.someNode().Name + "/drain"
	if f.dice.percent(30) {
		path = "/admin/regions/" + f.someRegion().name + "/drain"
	}
	if f.world.operate(f.dice, http.MethodPut, path, nil).ok() {
		f.begin("%s", path)
		time.Sleep(f.lasts)
	}
	for tries := 0; !f.world.operate(f.dice, http.MethodDelete, path, nil).ok() && tries < 5; tries++ {
		time.Sleep(time.Second)
	}
}

// regionOf returns nil for a gateway.
func (w *world) regionOf(p *process) *region {
	if p.Role == identity.Gateway {
		return nil
	}
	return w.region(p.Region)
}
