package convoy

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"runtime"
	"runtime/debug"

	"google.golang.org/protobuf/encoding/protodelim"

	"skerry.dev/skerry/proto/convoypb"
)

// Handler passes the calls of a convoy to next, all at once. They have the context and
// the caller of the request that brought them.
func Handler(next http.Handler, logger *slog.Logger) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls, err := readCalls(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answers := make(chan *convoypb.Answer, len(calls))
		for i, call := range calls {
			go func() {
				answer := serve(next, logger, r, call)
				answer.Call = uint32(i)
				answers <- answer
			}()
		}
		var ready bytes.Buffer
		for left := len(calls); left > 0; {
			_, _ = protodelim.MarshalTo(&ready, <-answers) // neither this message nor a buffer can fail
			if left--; left > 0 && len(answers) == 0 {
				runtime.Gosched() // what has let one call finish has often let others
			}
			if len(answers) > 0 {
				continue
			}
			// If the caller has left, the calls end by their context.
			if _, _ = ready.WriteTo(w); left > 0 {
				_ = http.NewResponseController(w).Flush()
			}
		}
	})
}

func readCalls(body io.Reader) (calls []*convoypb.Call, _ error) {
	for r := bufio.NewReader(body); ; {
		call := &convoypb.Call{}
		switch err := (protodelim.UnmarshalOptions{MaxSize: maxCallBytes}).UnmarshalFrom(r, call); {
		case errors.Is(err, io.EOF):
			return calls, nil
		case err != nil:
			return nil, fmt.Errorf("reading a convoy: %w", err)
		case len(calls) == maxCalls:
			return nil, fmt.Errorf("a convoy has at most %d calls", maxCalls)
		}
		calls = append(calls, call)
	}
}

func serve(next http.Handler, logger *slog.Logger, outer *http.Request, call *convoypb.Call) (answer *convoypb.Answer) {
	defer func() {
		// An http.Server survives this too.
		if cause := recover(); cause != nil {
			logger.Error("a call has panicked", "path", call.Path, "cause", cause, "stack", string(debug.Stack()))
			answer = &convoypb.Answer{Status: http.StatusInternalServerError}
		}
	}()
	r := *outer
	r.Method, r.URL, r.RequestURI, r.Header = http.MethodPost, &url.URL{Path: call.Path}, call.Path, unflatten(call.Header)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(call.Body)), int64(len(call.Body))
	w := &recorder{header: http.Header{}}
	next.ServeHTTP(w, &r)
	return &convoypb.Answer{Status: uint32(cmp.Or(w.status, http.StatusOK)), Header: flatten(w.header), Body: w.Bytes()}
}

type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = cmp.Or(r.status, status) }
