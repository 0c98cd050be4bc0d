package proxy

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// A sandbox that has gone back in time fails its owner's first call, before that runs. Its
// route carries the rewind until some gateway has taken it from the record.

// takeRewind returns the rewind if this call is the one to be told. When the region does not
// say for certain, it is: a user had better hear twice than never.
func (p *Proxy) takeRewind(ctx context.Context, id string, to *router.Route) *schedulerpb.Rewind {
	ctx, cancel := context.WithTimeout(ctx, router.CallTimeout)
	defer cancel()
	mayHaveTaken := false
	take := func(
		client schedulerpb.SchedulerClient, ctx context.Context, req *schedulerpb.TakeRewindRequest,
	) (*schedulerpb.TakeRewindResponse, error) {
		reply, err := client.TakeRewind(ctx, req)
		mayHaveTaken = mayHaveTaken || err != nil
		return reply, err
	}
	var reply *schedulerpb.TakeRewindResponse
	if region := p.cfg.Router.Region(to.Region); region != nil {
		reply, _ = router.CallQuickly(ctx, region, &schedulerpb.TakeRewindRequest{Id: id, Epoch: to.Epoch}, take)
	}

	told := proto.CloneOf(to)
	told.Rewind = nil
	p.cfg.Router.Routes.Remember(id, told)
	if reply == nil || mayHaveTaken {
		return to.Rewind
	}
	return reply.Rewind
}

// writeRewind answers in the protocol of the call, or SDKs would show no more than a status.
// The status is one that none of them takes for a missing file or sandbox, or tries again after.
func writeRewind(w http.ResponseWriter, r *http.Request, rewind *schedulerpb.Rewind) {
	w.Header().Set(api.HeaderRewoundTo, rewind.Time())
	if strings.HasPrefix(r.URL.Path, "/process.") || strings.HasPrefix(r.URL.Path, "/filesystem.") {
		_ = connect.NewErrorWriter().Write(w, r, connect.NewError(connect.CodeAborted, errors.New(rewind.Message())))
		return
	}
	api.Errorf(http.StatusConflict, "%s", rewind.Message()).Write(w)
}
