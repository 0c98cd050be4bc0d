package federation

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

// This file visits every state that one sandbox's ownership record can reach, in deployments of
// two and of three regions.
//
// In each state it tries every event: a lease lapses, a region returns, an operator forces a
// takeover, or a request arrives. The requests are all that can be written, from any region, with
// no serial, an old one or the present one. So they include every request that was sent earlier
// and has been delayed or repeated.

// maxGeneration ends the search. It allows each region two outages, or forced takeovers.
const maxGeneration = 2

// staleSerial stands for every serial but the present one. The model's serials start above it.
const staleSerial = 1

// A world is one state of the model.
type world struct {
	regions   []string
	directory *directorypb.Directory // its version is the last serial that was given out
	record    *directorypb.Ownership

	// The model keeps the rest for itself, in order to judge the federation.

	// claimed has a bit for each region that may run the sandbox whenever it has its lease. A region
	// gets it from a record that names it. It loses it when it gives the sandbox up, or when its
	// lease has a new generation. Nobody has to tell it that another region has taken over.
	claimed uint
	// ownerWasLost says that since the record was written, the owner's lease has lapsed with a
	// third region as witness, or an operator has declared the owner lost.
	ownerWasLost bool

	parent *world
	event  string // that has led here from parent
}

// A worldKey is equal for worlds that have the same future. Serials are only compared with each
// other, so it leaves them out.
type worldKey struct {
	owner, standby string
	generation     uint64
	generations    [3]uint64
	down           [3]bool
	claimed        uint
	ownerWasLost   bool
}

func (w *world) key() worldKey {
	key := worldKey{
		owner: w.record.GetOwner(), standby: w.record.GetStandby(), generation: w.record.GetGeneration(),
		claimed: w.claimed, ownerWasLost: w.ownerWasLost,
	}
	for i, region := range w.regions {
		key.generations[i] = w.lease(region).GetGeneration()
		key.down[i] = w.lease(region).GetDown()
	}
	return key
}

func (w *world) lease(region string) *directorypb.LeaseStatus {
	return w.directory.LeaseStatuses[region]
}

func (w *world) bit(region string) uint { return 1 << slices.Index(w.regions, region) }

func (w *world) nextSerial() uint64 { return w.directory.Version + 1 }

func (w *world) history() string {
	if w.parent == nil {
		return ""
	}
	return fmt.Sprintf("%s\n  %s, which leaves {%v}", w.parent.history(), w.event, w.record)
}

// child returns a copy for an event to change.
func (w *world) child(event string) *world {
	next := *w
	next.parent = w
	next.event = event
	next.directory = &directorypb.Directory{
		Version: w.nextSerial(), Regions: w.directory.Regions, LeaseStatuses: maps.Clone(w.directory.LeaseStatuses),
	}
	return &next
}

// write replaces the record, and lets its owner run the sandbox.
func (w *world) write(record *directorypb.Ownership) {
	w.record = record
	w.ownerWasLost = false
	if record != nil {
		w.claimed |= w.bit(record.Owner)
	}
}

// noteGeneration is called after an event that may have raised a region's generation.
func (w *world) noteGeneration(region string) {
	if w.lease(region).GetGeneration() != w.parent.lease(region).GetGeneration() {
		w.claimed &^= w.bit(region)
	}
}

func (w *world) afterLapse(region string) *world {
	next := w.child("the lease of " + region + " lapses")
	lapse(next.directory, region)
	next.noteGeneration(region)
	if region == w.record.GetOwner() && len(w.regions) >= 3 {
		next.ownerWasLost = true
	}
	return next
}

func (w *world) afterReturn(region string) *world {
	next := w.child(region + " returns")
	markReturned(next.directory, region)
	next.noteGeneration(region)
	return next
}

func (w *world) afterForce(from, by string) *world {
	next := w.child("an operator forces " + by + " to take over from " + from)
	raiseGeneration(next.directory, from)
	next.noteGeneration(from)
	if w.record == nil {
		return next
	}
	if from == w.record.Owner {
		next.ownerWasLost = true
	}
	takeover := &directorypb.ForceTakeover{From: from, By: by}
	record := afterForcedTakeover(w.record, takeover, next.directory.LeaseStatuses, w.nextSerial())
	if record != w.record {
		next.write(record)
	}
	return next
}

// afterLeaseEvents returns the worlds that follow each event other than a request.
func (w *world) afterLeaseEvents() (worlds []*world) {
	for _, region := range w.regions {
		if w.lease(region).GetDown() {
			worlds = append(worlds, w.afterReturn(region))
		}
		if w.lease(region).GetGeneration() == maxGeneration {
			continue
		}
		if !w.lease(region).GetDown() {
			worlds = append(worlds, w.afterLapse(region))
		}
		for _, other := range w.regions {
			if other != region {
				worlds = append(worlds, w.afterForce(region, other))
			}
		}
	}
	return worlds
}

// requests returns every request that could arrive. No region names one region as both owner and standby.
func (w *world) requests() (all []*directorypb.OwnershipChange) {
	serials := []uint64{0, staleSerial}
	if w.record != nil {
		serials = append(serials, w.record.Serial)
	}
	orNone := append([]string{""}, w.regions...)
	for _, caller := range w.regions {
		for _, serial := range serials {
			all = append(all, &directorypb.OwnershipChange{Caller: caller, Serial: serial})
			for _, owner := range w.regions {
				for _, standby := range slices.DeleteFunc(slices.Clone(orNone), func(r string) bool { return r == owner }) {
					all = append(all, &directorypb.OwnershipChange{Caller: caller, Serial: serial, Owner: owner, Standby: standby})
				}
			}
		}
	}
	return all
}

// An explorer runs the search with one implementation of the rule.
type explorer struct {
	swap     swapFunc
	verdicts map[verdict]int
	states   int
}

type swapFunc func(
	*directorypb.Ownership, *directorypb.OwnershipChange, leaseStatuses, uint64,
) (*directorypb.Ownership, verdict)

// explore returns the first broken rule, with a shortest history that breaks it.
func (e *explorer) explore(regions ...string) error {
	first := &world{regions: regions, directory: &directorypb.Directory{
		Version: staleSerial, Regions: map[string]*directorypb.Region{}, LeaseStatuses: leaseStatuses{},
	}}
	for _, name := range regions {
		first.directory.Regions[name] = &directorypb.Region{Name: name}
	}
	e.verdicts = map[verdict]int{}
	seen := map[worldKey]bool{first.key(): true}
	for queue := []*world{first}; len(queue) > 0; queue = queue[1:] {
		w := queue[0]
		afterRequests, err := e.afterRequests(w)
		if err != nil {
			return err
		}
		for _, next := range slices.Concat(w.afterLeaseEvents(), afterRequests) {
			if broken := checkStep(w, next); broken != "" {
				return fmt.Errorf("%s:%s", broken, next.history())
			}
			if !seen[next.key()] {
				seen[next.key()] = true
				queue = append(queue, next)
			}
		}
	}
	e.states = len(seen)
	return nil
}

// afterRequests checks the answer to each request, and returns the worlds in which one has had an effect.
func (e *explorer) afterRequests(w *world) (worlds []*world, _ error) {
	leases := w.directory.LeaseStatuses
	for _, request := range w.requests() {
		record, verdict := e.swap(w.record, request, leases, w.nextSerial())
		e.verdicts[verdict]++
		broken := checkAnswer(w, request, record)
		if again, _ := e.swap(record, request, leases, w.nextSerial()+1); again != record {
			broken = "a repeat must change nothing"
		}
		if broken != "" {
			return nil, fmt.Errorf("%s:%s\n  the request {%v} gives {%v}", broken, w.history(), request, record)
		}
		if record == w.record {
			continue
		}
		next := w.child(request.Caller + " asks for owner " + request.Owner + " and standby " + request.Standby)
		next.claimed &^= w.bit(request.Caller) // a region stops the sandbox before it asks to give it up
		next.write(record)
		worlds = append(worlds, next)
	}
	return worlds, nil
}

// checkStep returns the rule that an event of any kind has broken, or "".
func checkStep(before, after *world) string {
	for _, region := range after.regions {
		if after.claimed&after.bit(region) != 0 && region != after.record.GetOwner() {
			return "only the one owner may be able to run the sandbox"
		}
	}
	isRewritten := after.record != nil && after.record != before.record
	if isRewritten && after.record.Serial <= before.directory.Version {
		return "the serial must only rise, also after a deletion"
	}
	return ""
}

// checkAnswer returns the rule that the answer to a request has broken, or "".
func checkAnswer(w *world, request *directorypb.OwnershipChange, record *directorypb.Ownership) string {
	changed := record != w.record
	isOwnClaim := request.Owner == request.Caller
	if changed && w.lease(record.GetOwner()).GetDown() {
		return "a region without a lease must not become the owner"
	}
	switch {
	case w.record == nil:
		if changed && (request.Serial != 0 || !isOwnClaim) {
			return "only a region's first request for itself may create a record"
		}
	case request.Caller == w.record.Owner:
		return checkOwnersAnswer(w, request, changed)
	case request.Caller == w.record.Standby && isOwnClaim:
		if changed && !w.ownerWasLost {
			return "the standby may take over only after the owner's lease has lapsed, and before it has claimed again"
		}
		if !changed && w.ownerWasLost && !w.lease(request.Caller).GetDown() {
			return "a standby with a lease must be able to take over from an owner that was lost"
		}
	case changed:
		return "nobody else may change the record"
	}
	return ""
}

func checkOwnersAnswer(w *world, request *directorypb.OwnershipChange, changed bool) string {
	isStale := request.Serial != w.record.Serial
	switch {
	case request.Owner == "" && !changed:
		return "the owner must be able to delete the record"
	case request.Owner != "" && isStale && changed:
		return "a stale request must change nothing, unless it is a deletion"
	case !isStale && !changed && !w.lease(request.Owner).GetDown():
		return "an owner that knows the serial must be able to change the record"
	}
	return ""
}

func TestEveryReachableOwnershipKeepsTheRules(t *testing.T) {
	for _, regions := range [][]string{{"a", "b"}, {"a", "b", "c"}} {
		e := explorer{swap: compareAndSwap}
		if err := e.explore(regions...); err != nil {
			t.Fatalf("with %d regions, %v", len(regions), err)
		}
		t.Logf("%d regions have %d states", len(regions), e.states)
		for _, v := range []verdict{created, updated, deleted, refusedDown, refusedStale, refusedStillOwned} {
			if e.verdicts[v] == 0 {
				t.Errorf("with %d regions, no request was %s", len(regions), v)
			}
		}
		// Of two regions, neither takes over unless an operator forces it to.
		if takeovers := e.verdicts[takenOver]; (takeovers > 0) != (len(regions) >= 3) {
			t.Errorf("with %d regions, there were %d takeovers", len(regions), takeovers)
		}
	}
}

// Each bug wraps compareAndSwap, and lies to it.
func TestTheSearchFindsDeliberateBugs(t *testing.T) {
	type arguments struct {
		old     *directorypb.Ownership
		request *directorypb.OwnershipChange
		serial  uint64
	}
	for name, lie := range map[string]func(*arguments){
		"the serial is not compared":    func(a *arguments) { a.request.Serial = a.old.Serial },
		"the serial does not rise":      func(a *arguments) { a.serial = a.old.Serial },
		"a new claim is overlooked":     func(a *arguments) { a.old.Generation = 0 },
		"a lapse is overlooked":         func(a *arguments) { a.old.Generation = maxGeneration },
		"any region counts as standby":  func(a *arguments) { a.old.Standby = a.request.Caller },
		"any region counts as an owner": func(a *arguments) { a.old.Owner = a.request.Caller },
	} {
		e := explorer{swap: func(
			old *directorypb.Ownership, request *directorypb.OwnershipChange, leases leaseStatuses, serial uint64,
		) (*directorypb.Ownership, verdict) {
			a := arguments{proto.CloneOf(old), proto.CloneOf(request), serial}
			if old != nil {
				lie(&a)
			}
			record, verdict := compareAndSwap(a.old, a.request, leases, a.serial)
			if record == a.old {
				return old, verdict
			}
			return record, verdict
		}}
		if err := e.explore("a", "b", "c"); err == nil {
			t.Errorf("the search passes although %s", name)
		}
	}
}
