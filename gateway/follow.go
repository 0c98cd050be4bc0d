package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// A sandbox is in the region that its ID names until it is moved or fails over. When a
// region does not answer for one, the gateway asks them all, and remembers which does.

const (
	// moveWait is how long a call waits for a sandbox that is on its way. It is less than SDKs wait.
	moveWait = 25 * time.Second
	// locatePause is the least from the start of one round of asking to that of the next.
	locatePause = 50 * time.Millisecond
)

// An unlocatedError says why no region answers for a sandbox now.
type unlocatedError string

func (e unlocatedError) Error() string { return string(e) }

// holderOf returns the region that last answered for a sandbox, or nil if the ID names none.
func (g *gateway) holderOf(id string) *regionclient.Region {
	name, _ := g.routes.holders.Get(id)
	return cmp.Or(g.regions.Get(name), g.regionOf(id))
}

// standIn returns a region to start from if the one that an ID names has been removed, or else nil.
func (g *gateway) standIn(id string) *regionclient.Region {
	name, ok := ids.BirthRegion(id)
	if all := g.regions.All(); ok && len(all) > 0 && g.directory.Current().Removed("", name, "") {
		return all[0]
	}
	return nil
}

// callHolder makes a call at the region that has a sandbox, whose ID names a region.
func callHolder[Req, Reply any](ctx context.Context, g *gateway, id string, req *Req, call method[Req, Reply]) (*regionclient.Region, *Reply, error) {
	region, located := g.holderOf(id), false
	if region.Absent() { // its standby may have taken over long since
		if holder := g.survey(ctx, id).holder; holder != nil {
			region, located = holder, true
		}
	}
	for moves := 0; ; moves++ {
		reply, err := regionclient.Call(ctx, region, regionclient.Patient, req, call)
		switch code := connect.CodeOf(err); {
		case err == nil:
			g.routes.setHolder(id, region.Name())
			return region, reply, nil
		case moves == maxMoves && (code == schedulerpb.CodeElsewhere || code == schedulerpb.CodeInDoubt):
			return region, nil, unlocatedError("the sandbox keeps moving")
		case moves == maxMoves:
			return region, nil, err
		case code == schedulerpb.CodeElsewhere, code == schedulerpb.CodeInDoubt, errors.As(err, new(regionclient.DownError)):
		case code == connect.CodeNotFound && !located && region != g.regionOf(id): // it may have forgotten where it went
			g.routes.setHolder(id, "")
			region = g.regionOf(id)
			continue
		case code == connect.CodeNotFound && !located && g.standIn(id) != nil:
		default:
			return region, nil, err
		}
		next, err := g.locate(ctx, id, region, err)
		if err != nil {
			return region, nil, err
		}
		region, located = next, true
	}
}

// A survey is what the regions say of a sandbox.
type survey struct {
	holder *regionclient.Region
	// hopeful says that some region expects to answer for it.
	hopeful bool
	// reasons are from the regions that know of it, and silent names the others that did not answer.
	reasons, silent []string
}

// survey returns as soon as a region answers for the sandbox.
func (g *gateway) survey(ctx context.Context, id string) (s survey) {
	type answer struct {
		region *regionclient.Region
		name   string
		*schedulerpb.Location
	}
	all, mayHave := g.regions.All(), g.claimOf(ctx, id)
	answers := make(chan answer, len(all))
	for _, region := range all {
		go func() {
			where, name := g.whereIs(ctx, id, region, mayHave)
			answers <- answer{region, name, where}
		}()
	}
	for range all {
		switch a := <-answers; {
		case a.Location == nil:
			s.silent = append(s.silent, a.name)
		case a.State == schedulerpb.Location_STATE_HERE:
			return survey{holder: a.region}
		case a.Reason != "":
			s.hopeful = s.hopeful || a.State == schedulerpb.Location_STATE_COMING
			s.reasons = append(s.reasons, fmt.Sprintf("%s: %s", a.region.Name(), a.Reason))
		}
	}
	slices.Sort(s.reasons)
	slices.Sort(s.silent)
	return s
}

// locate waits for a region to answer for a sandbox, for as long as one expects to.
// cause is what the region that was asked first has said.
func (g *gateway) locate(ctx context.Context, id string, asked *regionclient.Region, cause error) (*regionclient.Region, error) {
	// One round can miss a sandbox that passes from a later answer to an earlier one, and
	// one that was expected may be with a region that is electing a leader.
	var lastHope time.Time
	for began, hopeless := time.Now(), 0; ; {
		next := time.Now().Add(locatePause)
		s := g.survey(ctx, id)
		if s.holder != nil {
			return s.holder, nil
		}
		hopeless++
		if s.hopeful {
			lastHope, hopeless = time.Now(), 0
		}
		isHopeless := hopeless > 1 && (len(s.silent) == 0 || time.Since(lastHope) > regionclient.Hasty.Election)
		if !isHopeless && time.Since(began) < moveWait && ctx.Err() == nil {
			time.Sleep(time.Until(next))
			continue
		}
		switch isDown := errors.As(cause, new(regionclient.DownError)); {
		case isDown:
			return nil, unlocatedError(strings.Join(append([]string{fmt.Sprintf("its region, %s, is unavailable: %v", asked.Name(), cause)}, s.reasons...), "; "))
		case len(s.reasons) > 0:
			return nil, unlocatedError("no region can answer for the sandbox now. " + strings.Join(s.reasons, "; "))
		case len(s.silent) > 0:
			return nil, unlocatedError("the sandbox has moved, and may be in a region that is unavailable: " + strings.Join(s.silent, ", "))
		default:
			return nil, connect.NewError(connect.CodeNotFound, nil)
		}
	}
}
