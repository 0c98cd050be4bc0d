// Package portable moves an isolate's contexts and files in and out as one stream of bytes, which a browser
// can also make and resume.
//
// A snapshot that comes in is hostile. It has only states, which run in the tenant's own worker, and files. So
// nothing in it can name a network, a limit or an identity.
package portable

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/cells"
	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/api"
)

const (
	// timeLimit is for all the waits of one export or import, beside those for its client.
	timeLimit = 5 * time.Minute
	// maxDrainBytes of a refused body are read. Many clients send all of one before they read the answer.
	maxDrainBytes = 16 << 20
)

// An Isolate is what the routes need of one.
type Isolate struct {
	Cells *cells.Service
	Files *files.FS
	// DiskBytes is what the files may take.
	DiskBytes int64
	// Dir is the isolate's own folder, in which an export keeps its work.
	Dir string
	// Exporting has room for one element, and is the same for each request.
	Exporting chan struct{}
}

// Routes adds api.IsolateSnapshotPath to a mux that all isolates share. find returns the isolate that a
// request is for. The caller checks tokens.
func Routes(mux *http.ServeMux, find func(*http.Request) Isolate) {
	route := func(method string, serve func(Isolate, context.Context, http.ResponseWriter, *http.Request) error) {
		mux.Handle(method+" "+api.IsolateSnapshotPath, cellapi.Handler(func(w http.ResponseWriter, r *http.Request) error {
			ctx, cancel := context.WithTimeout(r.Context(), timeLimit)
			defer cancel()
			r.Body = &timedBody{ReadCloser: r.Body, transfer: newTransfer(w)}
			err := serve(find(r), ctx, w, r)
			if err != nil && r.Header.Get("Expect") == "" {
				_, _ = io.CopyN(io.Discard, r.Body, maxDrainBytes)
			}
			if errors.Is(err, workers.ErrNoWorker) || errors.Is(err, workers.ErrLost) {
				return cellapi.Refuse(http.StatusServiceUnavailable, "nothing has changed, since %v; try again", err)
			}
			return err
		}))
	}
	route(http.MethodGet, Isolate.serveExport)
	route(http.MethodPut, Isolate.serveImport)
}
