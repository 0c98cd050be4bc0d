package isolate

import (
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/isolate/cells"
	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/portable"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

type instanceKey struct{}

// calledIn returns the isolate that a request is for.
func calledIn(ctx context.Context) *Instance { return ctx.Value(instanceKey{}).(*Instance) }

// newRoutes returns what a guest's daemon would serve. All isolates share them.
func newRoutes() http.Handler {
	mux := http.NewServeMux()
	cells.Routes(mux, func(r *http.Request) *cells.Service { return calledIn(r.Context()).cells })
	files.Routes(mux, func(ctx context.Context) *files.FS { return calledIn(ctx).files })
	portable.Routes(mux, func(r *http.Request) portable.Isolate {
		in := calledIn(r.Context())
		return portable.Isolate{
			Cells: in.cells, Files: in.files, DiskBytes: int64(in.spec.DiskMb) << 20, Dir: in.dir, Exporting: in.exporting,
		}
	})
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusNoContent)
	})
	mux.HandleFunc("/"+processpb.ProcessName+"/", refuseProcess)
	mux.Handle(guestpb.BatchPath, refuse("commands"))
	mux.Handle(guestpb.TunnelPath, refuse("ports"))
	mux.Handle(api.TCPPath, refuse("ports to forward, and no SSH"))
	return mux
}

func refuse(what string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		api.Errorf(http.StatusNotImplemented, "%s", api.NotInIsolate(what)).Write(w)
	}
}

// refuseProcess answers in Connect's protocol, or E2B's SDKs would not show the message.
func refuseProcess(w http.ResponseWriter, r *http.Request) {
	refusal := connect.NewError(connect.CodeUnimplemented, errors.New(api.NotInIsolate("commands or terminals")))
	_ = connect.NewErrorWriter().Write(w, r, refusal) // fails only if the client has left
}
