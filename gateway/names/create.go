package names

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
)

// A create with a name goes like this:
//
//  1. It reads the name's record. If the sandbox there lives, it connects to that, and is done. If that
//     sandbox's region cannot say, it fails.
//  2. It makes a sandbox as any create does, and leaves it unconfirmed.
//  3. It asks the federation to swap the ID that it has read for the new one.
//  4. If it wins, it confirms its sandbox. If not, it leaves that unconfirmed, and connects to the winner's.
//
// The sandbox comes before its record, so a record never names one that is yet to come, and a region's
// "not found" is final. A record is thus replaced only once its sandbox has ended. If a gateway dies on
// the way, it leaves a sandbox that is unconfirmed, and removed like any other.

const (
	// turnWait bounds the wait for other creates of the name.
	turnWait = 2 * time.Minute
	// confirmWithin is well within the time after which a region removes an unconfirmed sandbox.
	confirmWithin = time.Second
	// cleanupTimeout is for giving up a turn, which would also run out by itself.
	cleanupTimeout = 5 * time.Second
)

// An Outcome is the sandbox that has a create's name.
type Outcome struct {
	router.Created
	// Existed says that another create has made it.
	Existed bool
}

// A creation is one create of a name.
type creation struct {
	registry   *Registry
	name       name
	req        *schedulerpb.CreateRequest
	candidates []*router.Region
	// creator tells it from the other creates, when they take turns.
	creator string
	// ended is the latest sandbox that it has seen in the record, and found to have ended.
	ended string
	// own is the sandbox that it has made, if any.
	own router.Created
}

// Create returns the running sandbox that has the request's name. It makes one only if none has.
func (r *Registry) Create(
	ctx context.Context, req *schedulerpb.CreateRequest, candidates []*router.Region,
) (Outcome, error) {
	c := &creation{
		registry:   r,
		name:       name{req.Tenant, req.Metadata[api.MetadataName]},
		req:        req,
		candidates: candidates,
		creator:    ids.Random(),
	}
	for began := time.Now(); time.Since(began) < turnWait; {
		outcome, err := c.try(ctx)
		if !errors.Is(err, errTryAgain) {
			return outcome, err
		}
	}
	return Outcome{}, api.Errorf(http.StatusServiceUnavailable,
		"other creates of the name %q are still under way; try again", c.name.text)
}

var errTryAgain = errors.New("the name's record has to be read again")

func (c *creation) try(ctx context.Context) (Outcome, error) {
	find := &directorypb.FindNameRequest{Key: c.name.key(), Creator: c.creator, Ended: c.ended}
	record, err := c.registry.find(ctx, c.name, find)
	switch {
	case err != nil:
		return Outcome{}, err
	case record.Wait:
		return Outcome{}, errTryAgain
	case record.Id != "" && record.Id != c.ended:
		return c.connect(ctx, record.Id)
	}

	if forgotten := c.registry.searchRegions(ctx, c.name); forgotten != nil {
		holder, err := c.swap(ctx, forgotten.Id)
		if err != nil {
			return Outcome{}, err
		}
		return c.connect(ctx, holder)
	}
	return c.createAndSwap(ctx)
}

func (c *creation) createAndSwap(ctx context.Context) (_ Outcome, err error) {
	c.own, err = c.registry.Router.CreateUnconfirmed(ctx, c.req, c.candidates)
	if err != nil {
		c.giveUpTurn(ctx)
		return Outcome{}, err
	}
	id, madeAt := c.own.Reply.Sandbox.Id, time.Now()
	holder, err := c.swap(ctx, id)
	switch {
	case err != nil: // the swap may have been made, and the sandbox given to another create, so it is not killed
		return Outcome{}, err
	case holder != id: // a kill would be announced as an event, so it is left to be removed as unconfirmed
		return c.connect(ctx, holder)
	case time.Since(madeAt) > confirmWithin: // it may have been removed by now
		return c.connect(ctx, id)
	case ctx.Err() != nil: // nobody is left to give it to
		return Outcome{}, ctx.Err()
	}
	c.own.Region.Confirm(id)
	return Outcome{Created: c.own}, nil
}

// swap asks that a sandbox get the name, and returns the one that has it.
func (c *creation) swap(ctx context.Context, id string) (holder string, _ error) {
	change := &directorypb.NameChange{Key: c.name.key(), Ended: c.ended, Id: id}
	holder, err := c.registry.Federation.SetName(ctx, &directorypb.SetNameRequest{Change: change, Creator: c.creator})
	if err != nil {
		return "", c.name.explain(err)
	}
	return holder, nil
}

func (c *creation) giveUpTurn(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_, _ = c.swap(ctx, "") // or the turn runs out
}

// connect hands over a sandbox that has the name, if it is what the request asks for. The region
// confirms it before it answers.
func (c *creation) connect(ctx context.Context, id string) (Outcome, error) {
	routes, tenant := c.registry.Router, c.name.tenant
	ref := &schedulerpb.Ref{Tenant: tenant, Id: id}
	about := router.Subject{Kind: router.KindSandbox, ID: id, Timeout: router.CallTimeout}
	_, sandbox, err := router.Call(ctx, routes, tenant, about, ref, schedulerpb.SchedulerClient.Get)
	if err != nil {
		return Outcome{}, c.afterFailure(id, err)
	}
	if what := difference(c.req, sandbox); what != "" {
		return Outcome{}, api.Errorf(http.StatusConflict,
			"the name %q belongs to sandbox %s, which %s; connect to it, kill it, or choose another name",
			c.name.text, id, what)
	}

	about.Timeout = router.SlowTimeout
	resume := &schedulerpb.ResumeRequest{Ref: ref, TimeoutMs: c.req.TimeoutMs, BypassPool: c.req.BypassPool}
	region, reply, err := router.Call(ctx, routes, tenant, about, resume, schedulerpb.SchedulerClient.Resume)
	if err != nil {
		return Outcome{}, c.afterFailure(id, err)
	}
	routes.Routes.Remember(id, reply.Route)
	outcome := Outcome{Created: c.own}
	if id != c.own.Reply.GetSandbox().GetId() {
		outcome = Outcome{Created: router.Created{Reply: &schedulerpb.CreateResponse{}}, Existed: true}
	}
	outcome.Region = region
	outcome.Reply.Sandbox = reply.Sandbox
	outcome.Reply.Route = reply.Route
	return outcome, nil
}

// afterFailure takes the error of a call about the sandbox in the record.
func (c *creation) afterFailure(id string, err error) error {
	if httpx.HasStatus(err, http.StatusNotFound) {
		c.ended = id
		return errTryAgain
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		refusal.Message = fmt.Sprintf("the name %q belongs to sandbox %s, so no other is made: %s",
			c.name.text, id, refusal.Message)
	}
	return err
}
