package node

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"

	"skerry.dev/skerry/node/proxy"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/region/transport/bus"
)

// observeCommands accounts for each command, from its arrival until its reply has left.
func observeCommands(requests *telemetry.Requests, next bus.Handler) bus.Handler {
	return func(command *nodepb.Command, send func(*nodepb.Reply)) {
		route, sandbox := describeCommand(command)
		origin := telemetry.Origin{RequestID: command.RequestId, Traceparent: command.Traceparent}
		r := requests.Begin(context.Background(), telemetry.KindCommand, route, origin)
		telemetry.Note(r, "sandbox", sandbox)
		next(command, func(answer *nodepb.Reply) {
			send(answer)
			if place := command.GetPlace(); place != nil && answer.Outcome == nodepb.Outcome_OUTCOME_DONE {
				telemetry.Note(r, "template", place.TemplateId)
				telemetry.Note(r, "pool", poolOf(answer))
			}
			r.End(outcomeOf(answer))
		})
	}
}

func poolOf(answer *nodepb.Reply) string {
	if answer.FromPool {
		return api.PoolHit
	}
	return api.PoolMiss
}

// describeCommand takes names from the schema, so a new kind needs nothing here.
func describeCommand(command *nodepb.Command) (route, sandbox string) {
	m := command.ProtoReflect()
	switch kind := command.Kind.(type) {
	case *nodepb.Command_Place:
		return "place", kind.Place.GetSandboxId()
	case *nodepb.Command_Job:
		if capture := kind.Job.GetCapture(); capture != nil {
			return cmp.Or(captureRoutes[capture.Purpose], telemetry.OtherRoute), capture.SandboxId
		}
		m = kind.Job.ProtoReflect()
	}
	field := m.WhichOneof(m.Descriptor().Oneofs().ByName("kind"))
	if field == nil {
		return telemetry.OtherRoute, ""
	}
	if field.Message() != nil {
		if about, ok := m.Get(field).Message().Interface().(interface{ GetSandboxId() string }); ok {
			sandbox = about.GetSandboxId()
		}
	}
	return string(field.Name()), sandbox
}

var (
	captureRoutes = labelsOf[nodepb.Capture_Purpose](nodepb.Capture_Purpose_name)
	outcomeCodes  = labelsOf[nodepb.Outcome](nodepb.Outcome_name)
)

// labelsOf turns the likes of OUTCOME_IN_USE into in_use.
func labelsOf[Enum ~int32](names map[int32]string) map[Enum]string {
	labels := map[Enum]string{}
	for value, name := range names {
		_, labels[Enum(value)], _ = strings.Cut(strings.ToLower(name), "_")
	}
	return labels
}

func outcomeOf(answer *nodepb.Reply) telemetry.Outcome {
	o := telemetry.Outcome{Code: outcomeCodes[answer.Outcome], Problem: answer.Detail, Level: slog.LevelInfo}
	switch answer.Outcome {
	case nodepb.Outcome_OUTCOME_STARTING: // it is asked again
		o.Level = slog.LevelDebug
	case nodepb.Outcome_OUTCOME_FAILED:
		o.Failed = true
		o.Level = slog.LevelWarn
	default:
		o.Failed = answer.Outcome != nodepb.Outcome_OUTCOME_DONE
	}
	return o
}

// observeCalls accounts for what gateways and other nodes ask, but for pings.
func observeCalls(requests *telemetry.Requests, next http.Handler) http.Handler {
	noted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		telemetry.Note(r.Context(), "sandbox", r.Header.Get(nodepb.HeaderSandbox))
		next.ServeHTTP(w, r)
	})
	// The gateway's line says all that there is to say of a call that goes well.
	routine := func(*telemetry.Exchange) slog.Level { return slog.LevelDebug }
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kind, route := telemetry.KindSandbox, telemetry.ServiceRouteOf(r)
		switch {
		case route != telemetry.OtherRoute:
		case r.URL.Path == nodepb.PingPath:
			next.ServeHTTP(w, r)
			return
		case r.URL.Path == guestpb.TunnelPath:
			kind, route = telemetry.KindPort, "tunnel"
		default:
			kind, route = telemetry.KindCall, topicOf(r)
		}
		requests.Serve(w, r, kind, route, telemetry.OriginIn(r.Header), noted, routine)
	})
}

// topicOf names a request that is for no guest.
func topicOf(r *http.Request) string {
	switch path := r.URL.Path; {
	case r.Header.Get(volumepb.HeaderVolume) != "":
		return "volume"
	case strings.HasPrefix(path, buildpb.Prefix):
		return "build"
	case proxy.IsHistoryPath(path), path == guestpb.DiffPath, path == guestpb.BatchPath,
		path == nodepb.ParcelPath, path == nodepb.ChunksPath,
		path == nodepb.TimelinePath, path == nodepb.StepsPath:
		return path
	}
	return telemetry.OtherRoute
}
