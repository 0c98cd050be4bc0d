package scheduler

import (
	"context"
	"log/slog"
	"path"
	"regexp"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
)

// observeCalls accounts for each call that a scheduler serves, but for those that
// processes make all the time to keep in touch.
func observeCalls(requests *telemetry.Requests) connect.Option {
	return connect.WithInterceptors(connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
			route := path.Base(req.Spec().Procedure)
			if route == "Status" || route == "Watch" {
				return next(ctx, req)
			}
			r := requests.Begin(ctx, telemetry.KindCall, route, telemetry.OriginIn(req.Header()))
			telemetry.Note(r, "caller", identity.Caller(ctx).Name)
			if id := sandboxIn(req.Any()); ids.IsSandbox(id) { // anything else is a user's text, and may be a key
				telemetry.Note(r, "sandbox", id)
			}
			reply, err := next(r, req)
			r.End(outcomeOf(route, err))
			return reply, err
		}
	}))
}

func sandboxIn(req any) string {
	switch req := req.(type) {
	case *schedulerpb.CreateRequest:
		return req.Id
	case interface{ GetSandbox() *schedulerpb.Sandbox }:
		return req.GetSandbox().GetId()
	}
	return refIn(req).GetId()
}

// reads leave no line unless they fail. The gateway's says all that there is to say.
var reads = regexp.MustCompile(`^(Get|List|Find|Locate|Route|LastRoute|CatchUp)`)

func outcomeOf(route string, err error) telemetry.Outcome {
	o := telemetry.Outcome{Code: "ok", Level: slog.LevelInfo}
	if err != nil {
		o.Code, o.Failed, o.Problem = connect.CodeOf(err).String(), true, failure.Message(err)
	}
	switch code := connect.CodeOf(err); {
	case (err == nil || code == connect.CodeNotFound) && reads.MatchString(route):
		o.Level = slog.LevelDebug
	case err == nil:
	case code == connect.CodeInvalidArgument: // it quotes the request
		o.Problem = ""
	case code == connect.CodeUnknown, code == connect.CodeInternal, code == connect.CodeUnavailable:
		o.Level = slog.LevelWarn
	}
	return o
}

// sendFor is send, as a part of the request that ctx belongs to. Its end does not end the command.
func (l *leader) sendFor(ctx context.Context, node string, command *nodepb.Command, timeout time.Duration) (*nodepb.Reply, error) {
	telemetry.Note(ctx, "node", node)
	ctx, step := telemetry.Call(ctx, "send to node", node)
	origin := telemetry.OriginOf(ctx)
	command.RequestId, command.Traceparent = origin.RequestID, origin.Traceparent
	reply, err := l.send(node, command, timeout)
	step.End(err)
	return reply, err
}

// stopFor is stop, as a part of the request that ctx belongs to.
func (l *leader) stopFor(ctx context.Context, node string, stop *nodepb.Stop) nodepb.Outcome {
	if l.isUnreachable(node) {
		return nodepb.Outcome_OUTCOME_UNSPECIFIED
	}
	reply, _ := l.sendFor(ctx, node, &nodepb.Command{Kind: &nodepb.Command_Stop{Stop: stop}}, commandTimeout)
	return reply.GetOutcome()
}
