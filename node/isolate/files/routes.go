package files

import (
	"context"
	"math"
	"net/http"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/guestpb"
)

// These bound one message: a client's has two paths at most, and a recorder's has secrets.
const (
	maxClientMessage   = 64 << 10
	maxRecorderMessage = 16 << 20
)

// Routes adds those of a guest that are about files to a mux, which all isolates may share: E2B's,
// guestpb.DiffPath and the Recording service. find returns the files that a request's context is for.
//
// As under an http.Server, a handler may panic with http.ErrAbortHandler to cut its answer short.
func Routes(mux *http.ServeMux, find func(context.Context) *FS) {
	uncompressed := connect.WithCompressMinBytes(math.MaxInt)
	booked := http.NewServeMux()
	for _, pattern := range []string{"/files", "/" + filesystempb.FilesystemName + "/", guestpb.DiffPath} {
		mux.Handle(pattern, withBooking(booked, find))
	}
	fileapi.Routes(booked, func(ctx context.Context) fileapi.Sandbox { return sandbox{find(ctx), bookingIn(ctx)} },
		uncompressed, connect.WithReadMaxBytes(maxClientMessage))
	mux.Handle(guestpb.NewRecordingHandler(recording{find: find},
		uncompressed, connect.WithReadMaxBytes(maxRecorderMessage)))
	booked.HandleFunc("GET "+guestpb.DiffPath, func(w http.ResponseWriter, r *http.Request) {
		find(r.Context()).serveDiff(w, r)
	})
}
