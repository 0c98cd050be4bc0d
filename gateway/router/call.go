package router

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

const (
	// CallTimeout bounds a call to a region that answers pings and yet not the call.
	CallTimeout = 30 * time.Second
	// SlowTimeout is for a call that moves a sandbox's memory. It is longer than a
	// node allows itself, so that the node's reason arrives.
	SlowTimeout = 21 * time.Minute
	// AskTimeout is for a question to many regions, where one must not delay the rest for long.
	AskTimeout = 4 * time.Second
	// operatorTimeout allows for the leases that a forced failover has to wait out.
	operatorTimeout = 50 * time.Second
)

// A Method is one of a scheduler's calls, such as schedulerpb.SchedulerClient.Get.
type Method[Req, Reply any] = func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error)

// CallQuickly calls a region's leader, and soon gives up on a region that is in trouble. It is
// for when another region can stand in.
func CallQuickly[Req, Reply any](ctx context.Context, to *Region, req *Req, method Method[Req, Reply]) (*Reply, error) {
	return regionclient.Call(ctx, to, regionclient.ShortTimeouts, req, method)
}

// CallPatiently is CallQuickly, for when no other region can stand in.
func CallPatiently[Req, Reply any](
	ctx context.Context, to *Region, req *Req, method Method[Req, Reply],
) (*Reply, error) {
	return regionclient.Call(ctx, to, regionclient.LongTimeouts, req, method)
}

// electionWait is how long CallQuickly waits for a region to elect a leader.
func electionWait() time.Duration { return regionclient.ShortTimeouts.Election }

// CallForOperator makes an operator's call at one region. Its error is for the operator.
func CallForOperator[Req, Reply any](
	ctx context.Context, to *Region, req *Req, method Method[Req, Reply],
) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, operatorTimeout)
	defer cancel()
	reply, err := CallPatiently(ctx, to, req, method)
	if failure.ReasonOf(err) == failure.Conflict {
		return nil, api.Errorf(http.StatusConflict, "%s", failure.Message(err))
	}
	if err != nil {
		return nil, api.Errorf(http.StatusServiceUnavailable, "region %s; try again", Blame(to, err))
	}
	return reply, nil
}

// KindSandbox is the one kind of Subject that can leave the region that its ID names.
const KindSandbox = "sandbox"

// A Subject is the sandbox, snapshot or volume that a tenant's call is about.
type Subject struct {
	// Kind names it in an error.
	Kind    string
	ID      string
	Timeout time.Duration
}

func (s Subject) notFound(reason string) error {
	reason = cmp.Or(reason, "it is gone, or never existed")
	return api.Errorf(http.StatusNotFound, "%s %.80q was not found: %s", s.Kind, s.ID, reason)
}

// Call makes a tenant's call at the region that has its subject, and turns a refusal into an
// answer for the user.
func Call[Req, Reply any](
	ctx context.Context, r *Router, tenant string, about Subject, req *Req, method Method[Req, Reply],
) (*Region, *Reply, error) {
	region := r.BirthRegion(about.ID)
	canMove := about.Kind == KindSandbox
	if region == nil || !canMove && !slices.Contains(r.RegionsOf(tenant), region) {
		return nil, nil, about.notFound("")
	}
	ctx, cancel := context.WithTimeout(ctx, about.Timeout)
	defer cancel()
	var reply *Reply
	var err error
	if canMove {
		region, reply, err = Follow(ctx, r, about.ID, req, method)
	} else {
		reply, err = CallPatiently(ctx, region, req, method)
	}

	switch reason := failure.ReasonOf(err); {
	case err == nil:
		return region, reply, r.checkReply(ctx, region, about.ID, reply)
	case reason == failure.NotFound:
		return nil, nil, about.notFound(failure.Message(err))
	case IsDown(err), IsUnlocated(err), errors.Is(err, context.DeadlineExceeded):
		return nil, nil, Unavailable(region, err)
	case RefusalStatus(reason) != 0:
		return nil, nil, api.Errorf(RefusalStatus(reason), "%s", failure.Message(err))
	default:
		return nil, nil, err
	}
}

// Once wraps a method for one call that must take effect once, such as a kill. An attempt that
// has failed may still have been committed, and its repeat is then refused for the reason done.
// Once turns that refusal into an empty reply.
func Once[Req, Reply any](done failure.Reason, method Method[Req, Reply]) Method[Req, Reply] {
	maybeDone := false
	return func(client schedulerpb.SchedulerClient, ctx context.Context, req *Req) (*Reply, error) {
		reply, err := method(client, ctx, req)
		reason := failure.ReasonOf(err)
		if err != nil && reason == done && maybeDone {
			return new(Reply), nil
		}
		// After these two the call may go on to another region, having done nothing.
		if reason != failure.Elsewhere && reason != failure.NotFound {
			maybeDone = true
		}
		return reply, err
	}
}
