package rpc

import (
	"context"
	"log/slog"
	"path"
	"regexp"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
)

// observeCalls accounts for each call that a scheduler serves, except those that processes make
// all the time to keep in touch.
func observeCalls(requests *telemetry.Requests) connect.UnaryInterceptorFunc {
	return func(next connect.UnaryFunc) connect.UnaryFunc {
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
	}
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

// reads leave no line in the log unless they fail. The gateway's line says all there is to say.
var reads = regexp.MustCompile(`^(Get|List|Find|Locate|Route|LastRoute|CatchUp)`)

func outcomeOf(route string, err error) telemetry.Outcome {
	o := telemetry.Outcome{Code: "ok", Level: slog.LevelInfo}
	code := connect.CodeOf(err)
	if err != nil {
		o.Code = code.String()
		o.Failed = true
		o.Problem = failure.Message(err)
	}
	switch {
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
