package sim

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/api"
)

// These are in every Result's Counts.
const (
	CountOfFaults  = "faults"
	CountOfSeconds = "virtual seconds"
)

// Options describe one run.
type Options struct {
	Seed uint64
	// Faults is the least that it injects.
	Faults int
	Keys   *Keys
	// Dir is an empty one, for the processes' few files.
	Dir string
}

// A Result is what a run has done and found. It ends early once it has a violation.
type Result struct {
	Counts     Counts
	Violations []Violation
}

// Run simulates one deployment, from its first start until its last sandbox has been killed.
func Run(t *testing.T, opts Options) Result {
	return simulate(t, opts, func(crowd *crowd, d *dice) { crowd.world.live(crowd, d, opts.Faults) })
}

// simulate runs a script on a deployment that is ready for clients.
func simulate(t *testing.T, opts Options, script func(*crowd, *dice)) (result Result) {
	defer func() {
		// A process that has ended may leave goroutines that wait for ever, such as the audit log's.
		problem := recover()
		if problem != nil && !strings.Contains(fmt.Sprint(problem), "main bubble goroutine has exited") {
			panic(problem)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		d := newDice(opts.Seed, 0)
		w, err := newWorld(opts.Dir, opts.Keys, d.split())
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range w.processes {
			p.revive()
		}
		crowd := w.open(d.split())
		if !w.history.isBroken() {
			script(crowd, d)
		}
		w.history.mu.Lock()
		result = Result{Counts: Counts{}, Violations: w.history.violations}
		result.Counts.Add(w.history.counts)
		result.Counts[CountOfSeconds] = int(time.Since(w.history.began).Seconds())
		w.history.mu.Unlock()
		for _, p := range w.processes {
			p.kill()
		}
		time.Sleep(time.Hour) // for all that waits to give up
	})
	return result
}

// live goes through the phases of a run.
func (w *world) live(crowd *crowd, d *dice, faults int) {
	crowd.subscribe(d.split())
	ctx, stop := context.WithCancel(context.Background())
	var working sync.WaitGroup
	for range clientCount {
		c := &client{crowd: crowd, dice: d.split()}
		crowd.clients = append(crowd.clients, c)
		working.Go(func() { c.run(ctx) })
	}
	for range rivalCount {
		rival := &client{crowd: crowd, dice: d.split()}
		working.Go(func() { rival.contend(ctx) })
	}
	time.Sleep(3 * time.Second)
	w.restartGently(d.split())
	w.harsh.Store(true)
	if d.percent(30) {
		w.loseMajority(d.split(), crowd)
	}
	w.storm(d.split(), faults)
	stop()
	working.Wait()
	if !w.history.isBroken() {
		crowd.converge(d.split())
		crowd.checkEvents(d.split())
	}
}

// open waits for the deployment to be ready, and makes the tenant's key.
func (w *world) open(d *dice) *crowd {
	var key api.Key
	w.await("the deployment starts", func() string {
		a := w.operate(d, http.MethodPost, "/admin/keys", api.NewKey{})
		if !a.ok() {
			return a.String()
		}
		a.decode(&key)
		return ""
	})
	time.Sleep(5 * time.Second) // until every gateway has the key, and finds the regions healthy
	return &crowd{world: w, apiKey: key.Secret, names: newContestedNames()}
}

// restartGently has a few restarts and reboots, with time to recover in between.
func (w *world) restartGently(d *dice) {
	for range 3 {
		f, inject := w.newFault(d, gentleFaults)
		f.lasts = min(f.lasts, 2*time.Second)
		inject()
		time.Sleep(3 * time.Second)
	}
}

// storm injects overlapping faults in bursts, and returns once the last has healed.
func (w *world) storm(d *dice, faults int) {
	var active sync.WaitGroup
	defer active.Wait()
	isOver := func() bool { return w.history.isBroken() || w.history.counted(CountOfFaults) >= faults }
	for !isOver() {
		gap := d.between(300*time.Millisecond, 1500*time.Millisecond)
		for left := 5 + d.below(20); left > 0 && !isOver(); left-- {
			_, inject := w.newFault(d, allFaults)
			active.Go(inject)
			time.Sleep(d.between(0, gap))
		}
		time.Sleep(d.between(time.Second, 8*time.Second))
	}
}

// loseMajority has two regions lose their power, and the operator force a failover to the third.
//
// That cannot ask the federation, and so may bring back a replica whose sandbox has just been
// killed or has changed its standby. docs/failover.md says so. Hence the clients make no such
// change in the seconds before, and the regions return as that runbook asks: with no other fault.
func (w *world) loseMajority(d *dice, crowd *crowd) {
	crowd.holdBack.Store(true)
	time.Sleep(6 * time.Second)
	left := pick(d, w.regions)
	var lost []*process
	for _, r := range w.regions {
		if r != left {
			lost = append(lost, r.members...)
		}
	}
	f := &fault{world: w, dice: d, name: "loss of two regions", lasts: 25 * time.Second}
	var outage sync.WaitGroup
	outage.Go(func() { f.cutPower(lost...) })
	time.Sleep(time.Second)
	crowd.holdBack.Store(false)
	a := w.operate(d, http.MethodPost, "/admin/failover", api.Failover{Force: true})
	w.history.noteFault("the operator forces a failover: %s %s", a, a.body)
	if a.ok() {
		w.history.count("forced failovers")
	} else {
		w.history.broke(Converges, "", "a forced failover is refused: %s", a)
	}
	outage.Wait()
	time.Sleep(15 * time.Second)
}
