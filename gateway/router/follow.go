package router

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// This file is the gateway's side of a failover or a move, in the order in which it happens.
// A sandbox is in the region that its ID names until one of those takes it to another.
//
//  1. Follow calls the region that last answered for the sandbox.
//  2. If that is down, or says that the sandbox is elsewhere, awaitOwner searches for it.
//  3. A search is one lookUp after another. Each asks all regions, and the search goes on for
//     as long as one of them expects the sandbox, as a standby does while it restores it.
//  4. Follow repeats the call at the region that has it, and remembers that region.
//
// Calls that wait for the same sandbox share their lookups; see searches.go.

const (
	// MoveWait is how long a call waits for a sandbox that is on its way. It is less than SDKs wait.
	MoveWait = 25 * time.Second
	// MaxMoves bounds how often one call follows its sandbox to another region or copy.
	MaxMoves = 8
)

// Follow makes a call at the region that has a sandbox, and returns that region, or after an
// error the one that it called last. BirthRegion must know the ID.
func Follow[Req, Reply any](
	ctx context.Context, r *Router, id string, req *Req, method Method[Req, Reply],
) (*Region, *Reply, error) {
	region := r.lastOwner(id)
	// Once a lookup has named the region, its "not found" is final.
	located := false
	if region.Absent() { // its standby may have taken over long since
		if owner := r.findOwner(ctx, id); owner != nil {
			region = owner
			located = true
		}
	}
	for moves := 0; ; moves++ {
		reply, err := CallPatiently(ctx, region, req, method)
		if err == nil {
			r.Routes.SetOwner(id, region.Name())
			return region, reply, nil
		}
		reason := failure.ReasonOf(err)
		hasMoved := reason == failure.Elsewhere || reason == failure.InDoubt
		mayBeElsewhere := reason == failure.NotFound && !located
		switch {
		case moves == MaxMoves && hasMoved:
			return region, nil, unlocatedError("the sandbox keeps moving")
		case moves == MaxMoves:
			return region, nil, err
		case hasMoved, IsDown(err):
			// Search for it.
		case mayBeElsewhere && region != r.BirthRegion(id):
			// Only the region that the ID names keeps a tombstone for as long as the sandbox lives.
			r.Routes.SetOwner(id, "")
			region = r.BirthRegion(id)
			continue
		case mayBeElsewhere && r.standIn(id) != nil:
			// That region has been removed, with its tombstones. Search for it.
		default:
			return region, nil, err
		}

		owner, err := r.awaitOwner(ctx, id, region, err)
		if err != nil {
			return region, nil, err
		}
		region = owner
		located = true
	}
}

// lastOwner returns the region that last answered for a sandbox, or nil if the ID names none.
func (r *Router) lastOwner(id string) *Region {
	if region := r.regions.Get(r.Routes.owner(id)); region != nil {
		return region
	}
	return r.BirthRegion(id)
}

// findOwner returns the region that answers for a sandbox now, or nil. It takes one lookup.
func (r *Router) findOwner(ctx context.Context, id string) *Region {
	found, _ := r.searches.await(ctx, id, func(lookup) bool { return true })
	return found.owner
}

// awaitOwner waits for a region to answer for a sandbox, for as long as one expects to.
// cause is what the region that was asked has said.
func (r *Router) awaitOwner(ctx context.Context, id string, asked *Region, cause error) (*Region, error) {
	wait := ownerWait{began: time.Now()}
	last, cutShort := r.searches.await(ctx, id, wait.isOver)
	switch {
	case last.owner != nil:
		return last.owner, nil
	case IsDown(cause):
		down := fmt.Sprintf("its region, %s, is unavailable: %v", asked.Name(), cause)
		return nil, unlocatedError(strings.Join(append([]string{down}, last.reasons...), "; "))
	case len(last.reasons) > 0:
		return nil, unlocatedError("no region can answer for the sandbox now. " + strings.Join(last.reasons, "; "))
	case len(last.silent) > 0:
		silent := strings.Join(last.silent, ", ")
		return nil, unlocatedError("the sandbox has moved, and may be in a region that is unavailable: " + silent)
	case cutShort != nil: // too few lookups to say that it is gone
		return nil, cutShort
	default:
		return nil, failure.New(failure.NotFound, nil)
	}
}

// An ownerWait decides when one call has waited enough for its sandbox.
type ownerWait struct {
	began        time.Time
	lastExpected time.Time // when a region last expected the sandbox
	misses       int       // lookups in a row in which none did
}

// isOver takes each lookup in turn.
func (w *ownerWait) isOver(found lookup) bool {
	if found.owner != nil || time.Since(w.began) >= MoveWait {
		return true
	}
	if found.expected {
		w.lastExpected = time.Now()
		w.misses = 0
		return false
	}
	w.misses++
	// A region that expected the sandbox, and is silent now, may only be electing a leader.
	mayBeElecting := len(found.silent) > 0 && time.Since(w.lastExpected) <= electionWait()
	// One lookup can miss a sandbox that passes from a region that answers late to one that has answered.
	return w.misses > 1 && !mayBeElecting
}

// A lookup is what the regions say of a sandbox. It is the same whoever asks, and is not
// modified once it is made.
type lookup struct {
	// owner is the region that answers for the sandbox. If there is one, the rest is empty.
	owner *Region
	// expected says that some region expects to answer for it soon.
	expected bool
	// reasons say why the regions that know of it cannot answer for it.
	reasons []string
	// silent names the regions that did not answer.
	silent []string
}

// lookUp asks all regions where a sandbox is. It returns as soon as one answers for it, or ctx ends.
func (r *Router) lookUp(ctx context.Context, id string) lookup {
	all := r.regions.All()
	answers := make(chan answer, len(all))
	// The questions do not end with ctx, since a call that is cancelled costs its connection.
	mayHave := r.entitlement(r.workers.ctx, id)
	for _, region := range all {
		r.workers.start(func(ctx context.Context) { answers <- r.askLocation(ctx, id, region, mayHave) })
	}

	var found lookup
	for range all {
		var a answer
		select {
		case a = <-answers:
		case <-ctx.Done():
			return lookup{}
		}
		switch {
		case a.location == nil:
			found.silent = append(found.silent, a.name)
		case a.location.State == schedulerpb.Location_STATE_HERE:
			return lookup{owner: a.region}
		case a.location.Reason != "":
			found.expected = found.expected || a.location.State == schedulerpb.Location_STATE_COMING
			found.reasons = append(found.reasons, a.region.Name()+": "+a.location.Reason)
		}
	}
	slices.Sort(found.reasons)
	slices.Sort(found.silent)
	return found
}

// An answer is one region's part of a lookup.
type answer struct {
	region *Region
	// name is what a user may be told of the region.
	name string
	// location is nil if the region may have the sandbox, and has not answered.
	location *schedulerpb.Location
}

func (r *Router) askLocation(ctx context.Context, id string, region *Region, mayHave entitlement) answer {
	a := answer{region: region, name: region.Name()}
	ok, doubt := mayHave(region)
	if doubt != nil {
		a.name = r.PublicName(region)
	}
	if !ok && doubt == nil {
		a.location = &schedulerpb.Location{} // it cannot have it
	}
	if !ok || region.Absent() {
		return a
	}
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	a.location, _ = CallQuickly(ctx, region, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Locate)
	return a
}
