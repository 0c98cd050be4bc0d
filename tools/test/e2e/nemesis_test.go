//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/ops/dev"
)

func choose[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }

// A soak is random clients under random faults. Its seed fixes the faults and their
// lengths; what the clients get to do in that time differs from run to run.
type soak struct {
	world
	witness *witness
	began   time.Time
	ending  atomic.Bool
	// disruptions is odd while a create may fail: during two faults at once, or one of the gateway's.
	disruptions atomic.Int64
	// powerCuts is odd during one.
	powerCuts atomic.Int64

	mu     sync.Mutex
	broken []string // promises
	tally  map[string]int
	checks []func() // for when all is healed
}

func (s *soak) breach(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = append(s.broken, time.Now().Format(time.StampMilli)+": "+fmt.Sprintf(format, args...))
	s.Log(s.broken[len(s.broken)-1])
}

func (s *soak) afterwards(check func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checks = append(s.checks, check)
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally[what]++
}

// A nemesis starts a fault in a region, and returns what undoes it beyond dev.Heal.
type nemesis func(s *soak, region string, dice *rand.Rand) (undo func())

func killing(victims func(*soak, string, *rand.Rand) string) nemesis {
	return func(s *soak, region string, dice *rand.Rand) func() {
		var names []string
		for _, p := range s.processes(victims(s, region, dice)) {
			names = append(names, p.Name)
		}
		s.check(dev.Kill(s.Context(), s.dir, names, waitLimit))
		return func() {}
	}
}

func stopping(victims func(*soak, string, *rand.Rand) string) nemesis {
	return func(s *soak, region string, dice *rand.Rand) func() {
		stopped := s.processes(victims(s, region, dice))
		signal := func(signal syscall.Signal) {
			for _, p := range stopped {
				s.check(syscall.Kill(p.PID, signal))
			}
		}
		signal(syscall.SIGSTOP)
		return func() { signal(syscall.SIGCONT) }
	}
}

func cutting(cut dev.Cut) nemesis {
	return func(s *soak, region string, _ *rand.Rand) func() {
		s.check(dev.Partition(s.Context(), s.dir, region, cut, waitLimit))
		return func() {}
	}
}

// rebooting is over when it returns, so the fault lasts as long as the reboot does.
func rebooting(hard bool) nemesis {
	return func(s *soak, region string, dice *rand.Rand) func() {
		if hard {
			s.powerCuts.Add(1)
			defer s.powerCuts.Add(1)
		}
		s.check(dev.Reboot(s.Context(), s.dir, aNode(s, region, dice), hard))
		return func() {}
	}
}

func allSchedulers(_ *soak, region string, _ *rand.Rand) string { return region + "-scheduler" }

func wholeRegion(_ *soak, region string, _ *rand.Rand) string { return region }

func aScheduler(_ *soak, region string, dice *rand.Rand) string {
	return fmt.Sprintf("%s-scheduler-%d", region, 1+dice.IntN(3))
}

// theLeader falls back on the federation's voter.
func theLeader(s *soak, region string, _ *rand.Rand) string {
	regions, _ := s.client.Regions(s.Context())
	if i := slices.IndexFunc(regions, func(r api.Region) bool { return r.Name == region && r.Leader != "" }); i >= 0 {
		return regions[i].Leader
	}
	return region + "-scheduler-1"
}

func aNode(_ *soak, region string, dice *rand.Rand) string {
	return fmt.Sprintf("%s-node-%d", region, 1+dice.IntN(2))
}

func allNodes(_ *soak, region string, _ *rand.Rand) string { return region + "-node" }

func draining(node bool) nemesis {
	return func(s *soak, region string, dice *rand.Rand) func() {
		name, drain := region, s.admin.DrainRegion
		if node {
			name, drain = aNode(s, region, dice), s.admin.DrainNode
		}
		_ = drain(s.Context(), name, true) // another fault may be in its way
		return func() {
			s.eventually(name+" is undrained", func() bool { return drain(s.Context(), name, false) == nil })
		}
	}
}

var nemeses = map[string]nemesis{
	"kill a region":        killing(wholeRegion),
	"stop a region":        stopping(wholeRegion),
	"kill a leader":        killing(theLeader),
	"stop a leader":        stopping(theLeader),
	"kill a scheduler":     killing(aScheduler),
	"kill a node":          killing(aNode),
	"stop a node":          stopping(aNode),
	"stop all nodes":       stopping(allNodes),
	"cut off":              cutting(dev.CutAll),
	"cut inbound":          cutting(dev.CutInbound),
	"cut outbound":         cutting(dev.CutOutbound),
	"cut from the regions": cutting(dev.CutRegions),
	"cut from the gateway": cutting(dev.CutGateway),
	"reboot a node":        rebooting(false),
	"cut a node's power":   rebooting(true),
	"kill all schedulers":  killing(allSchedulers),
	"drain a region":       draining(false),
	"drain a node":         draining(true),
	"kill the gateway":     killing(func(*soak, string, *rand.Rand) string { return "gateway" }),
}

// A faultRound is one fault, or two at once in different regions.
type faultRound struct {
	faults []string
	lasts  time.Duration
}

// randomRounds has at least n faults. Half of them outlast a lease.
func randomRounds(dice *rand.Rand, n int) (rounds []faultRound) {
	names := slices.Sorted(maps.Keys(nemeses))
	for n > 0 {
		b := faultRound{[]string{choose(dice, names...)}, time.Duration(500+dice.IntN(13000)) * time.Millisecond}
		if dice.IntN(5) == 0 {
			b.faults = append(b.faults, choose(dice, names...))
		}
		rounds = append(rounds, b)
		n = n - len(b.faults)
	}
	return rounds
}

// inject aims first at the region with the most durable sandboxes, or else at any.
func (s *soak) inject(b faultRound, dice *rand.Rand, aimed bool) {
	regions := s.awaitWhole()
	dice.Shuffle(len(regions), func(i, j int) { regions[i], regions[j] = regions[j], regions[i] })
	if aimed {
		slices.SortStableFunc(regions, func(a, b api.RegionStatus) int { return int(b.Durable) - int(a.Durable) })
	}
	if len(b.faults) > 1 || b.faults[0] == "kill the gateway" {
		s.disruptions.Add(1)
		defer s.disruptions.Add(1)
	}
	var undos []func()
	for i, name := range b.faults {
		s.Logf("%s: %s (%s) for %s", time.Now().Format(time.StampMilli), name, regions[i].Name, b.lasts)
		undos = append(undos, nemeses[name](s, regions[i].Name, dice))
		s.count("fault: " + name)
	}
	time.Sleep(b.lasts)
	s.check(dev.Heal(s.Context(), s.dir))
	for _, undo := range undos {
		undo()
	}
	s.awaitWhole()
}

// awaitWhole waits until every region has its lease and all its nodes.
func (w world) awaitWhole() (regions []api.RegionStatus) {
	w.Helper()
	w.eventually("the deployment is whole", func() bool {
		var err error
		regions, err = w.admin.Status(w.Context())
		return err == nil && !slices.ContainsFunc(regions, func(r api.RegionStatus) bool {
			isUnreachable := func(n api.NodeStatus) bool { return !n.Reachable }
			return r.Problem != "" || !r.Leased || len(r.Nodes) == 0 || slices.ContainsFunc(r.Nodes, isUnreachable)
		})
	})
	return regions
}

// runSoak returns the promises that were broken.
func runSoak(t *testing.T, seed uint64, rounds []faultRound) []string {
	t.Logf("the seed is %d", seed)
	n := newInternet(t)
	s := &soak{witness: newWitness(n), began: time.Now(), tally: map[string]int{}}
	s.world = startWorld(t, n.flags("--nodes=2", "--pool=0")...)
	var clients sync.WaitGroup
	stop := func() {
		s.ending.Store(true)
		clients.Wait()
	}
	defer stop()
	const durableClients = 3
	for i := range uint64(durableClients) {
		clients.Go(func() { s.useDurables(rand.New(rand.NewPCG(seed, 10+i))) })
	}
	clients.Go(func() { s.useOrdinaries(rand.New(rand.NewPCG(seed, 20))) })
	for i := range uint64(2) {
		clients.Go(func() { s.useKeeper(rand.New(rand.NewPCG(seed, 30+i))) })
	}
	clients.Go(s.useVolume)
	s.eventually("the canaries run", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.tally["durable sandboxes"] >= durableClients
	})
	dice := rand.New(rand.NewPCG(seed, 1))
	for i, b := range rounds {
		s.inject(b, dice, i%2 == 0)
	}
	stop()
	for _, check := range s.checks {
		check()
	}
	if twins := s.witness.sightings(); twins != "" {
		s.breach("%s", twins)
	}
	t.Log(s.tally)
	if len(s.broken) == 0 {
		s.awaitNothingKept()
	}
	return s.broken
}

// awaitNothingKept waits until no copy, replica or chunk is left.
func (w world) awaitNothingKept() {
	w.Helper()
	w.eventually("every region is empty", func() bool {
		list, _ := w.client.List(w.Context())
		for _, left := range list { // by a create whose answer was lost
			if sandbox, err := w.client.Get(w.Context(), left.SandboxID); err == nil {
				_ = sandbox.Kill(w.Context())
			}
		}
		return !slices.ContainsFunc(w.awaitWhole(), func(r api.RegionStatus) bool { return r.Sandboxes+r.Replicas > 0 })
	})
	for _, region := range w.awaitWhole() {
		w.awaitSandboxes(region.Name, 0)
		// A node that was away keeps what it has cached until that is the oldest.
		w.eventually("the store of "+region.Name+" is empty", func() bool { return len(w.inStore(region.Name)) == 0 })
	}
}

// leaseRounds outlast a lease, each in its own way.
var leaseRounds = []faultRound{
	{[]string{"cut from the regions"}, 9 * time.Second},
	{[]string{"kill a leader"}, time.Second},
	{[]string{"stop a region"}, 9 * time.Second},
}

var rebootRounds = []faultRound{{[]string{"reboot a node"}, time.Second}, {[]string{"cut a node's power"}, time.Second}}

func TestFaults(t *testing.T) {
	long(t)
	t.Parallel()
	const seed = 1
	rounds := slices.Concat(leaseRounds, rebootRounds, randomRounds(rand.New(rand.NewPCG(seed, 0)), 2))
	for _, broken := range runSoak(t, seed, rounds) {
		t.Error(broken)
	}
}
