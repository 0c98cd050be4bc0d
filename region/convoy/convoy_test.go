package convoy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/encoding/protodelim"

	"skerry.dev/skerry/proto/convoypb"
)

const callPath = "/call"

type rig struct {
	*httptest.Server
	transport      *Transport
	alone, convoys atomic.Int64
	hung, released chan struct{}
}

// newRig's transport puts every call that it can into a convoy. wrap may be nil.
func newRig(t *testing.T, wrap func(http.Handler) http.Handler) *rig {
	r := &rig{hung: make(chan struct{}, maxCalls), released: make(chan struct{}, maxCalls)}
	handler := Handler(http.HandlerFunc(r.echo), slog.New(slog.DiscardHandler))
	if wrap != nil {
		handler = wrap(handler)
	}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == Path {
			r.convoys.Add(1)
			handler.ServeHTTP(w, req)
		} else {
			r.alone.Add(1)
			r.echo(w, req)
		}
	}))
	r.transport = NewTransport(&http.Transport{}, callPath)
	r.transport.alone = rate.NewLimiter(0, 0)
	t.Cleanup(func() { r.transport.CloseIdleConnections(); r.Close() })
	return r
}

func (r *rig) echo(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	switch string(body) {
	case "panic":
		panic("as asked")
	case "hang":
		r.hung <- struct{}{}
		<-req.Context().Done()
		r.released <- struct{}{}
	}
	w.Header()["Echo"] = req.Header["Echo"]
	w.WriteHeader(http.StatusConflict)
	_, _ = w.Write(body)
}

// call fails unless the answer is to this very call.
func (r *rig) call(ctx context.Context, text string) error {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, r.URL+callPath, strings.NewReader(text))
	req.Header["Echo"] = []string{text, "\xff"}
	response, err := r.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if echo := strings.Join(response.Header["Echo"], ","); response.StatusCode != http.StatusConflict || string(body) != text || echo != text+",\xff" {
		return fmt.Errorf("got status %d, %.20q and %.20q for %.20q", response.StatusCode, echo, body, text)
	}
	return err
}

// together returns once all the calls are in one convoy, which then leaves.
func (r *rig) together(t *testing.T, calls ...func()) (wait func()) {
	c := &convoy{}
	c.ctx, c.end = context.WithCancelCause(t.Context())
	r.transport.gathering = c
	var running sync.WaitGroup
	for _, call := range calls {
		running.Go(call)
	}
	for giveUp, joined := time.Now().Add(time.Minute), 0; joined < len(calls); time.Sleep(time.Millisecond) {
		r.transport.mu.Lock()
		joined = c.waiting
		r.transport.mu.Unlock()
		if time.Now().After(giveUp) {
			t.Fatalf("only %d calls have joined", joined)
		}
	}
	go r.transport.dispatch(c, r.URL)
	return running.Wait
}

func await(t *testing.T, what string, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(time.Minute):
		t.Fatalf("gave up waiting until %s", what)
	}
}

func TestEachCallGetsItsOwnAnswer(t *testing.T) {
	const calls = 10 * maxCalls
	r := newRig(t, nil)
	var running sync.WaitGroup
	for i := range calls {
		running.Go(func() {
			if err := r.call(t.Context(), strconv.Itoa(i)); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	if alone, convoys := r.alone.Load(), r.convoys.Load(); alone != 0 || convoys < calls/maxCalls || convoys == calls {
		t.Errorf("%d calls made %d convoys, and %d went alone", calls, convoys, alone)
	}
}

func TestSomeCallsTravelAlone(t *testing.T) {
	earlierRelease := func(http.Handler) http.Handler { return http.NotFoundHandler() }
	calm := newRig(t, nil)
	calm.transport = NewTransport(calm.transport.Transport, callPath)
	for name, c := range map[string]struct {
		rig  *rig
		text string
	}{
		"while few come":        {calm, "first"},
		"with a large body":     {newRig(t, nil), strings.Repeat("x", maxCallBytes+1)},
		"with large headers":    {newRig(t, nil), strings.Repeat("x", maxCallBytes/2)},
		"to an earlier release": {newRig(t, earlierRelease), "again"},
	} {
		if err := c.rig.call(t.Context(), c.text); err != nil || c.rig.alone.Load() != 1 {
			t.Errorf("%s: %d went alone: %v", name, c.rig.alone.Load(), err)
		}
	}
}

func TestNoCallHoldsUpOrFailsAnother(t *testing.T) {
	r := newRig(t, nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var hangErr, quickErr, panicErr error
	done := make(chan struct{}, 2)
	wait := r.together(t,
		func() { hangErr = r.call(ctx, "hang") },
		func() { quickErr = r.call(t.Context(), "quick"); done <- struct{}{} },
		func() { panicErr = r.call(t.Context(), "panic"); done <- struct{}{} })
	await(t, "one is answered", done)
	await(t, "another is answered", done)
	await(t, "the slow one runs", r.hung)
	cancel()
	wait()
	await(t, "the server ends the call that nobody waits for", r.released)
	if !errors.Is(hangErr, context.Canceled) || quickErr != nil || !strings.Contains(fmt.Sprint(panicErr), "status 500") {
		t.Errorf("got %v, %v and %v", hangErr, quickErr, panicErr)
	}
}

func TestACallThatMayHaveRunIsNotRepeated(t *testing.T) {
	answer := func(calls ...uint32) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			for _, call := range calls {
				_, _ = protodelim.MarshalTo(w, &convoypb.Answer{Call: call})
			}
		}
	}
	for name, server := range map[string]http.HandlerFunc{
		"cut":          func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"unanswered":   answer(),
		"out of range": answer(2),
		"twice":        answer(0, 0),
	} {
		r := newRig(t, func(http.Handler) http.Handler { return server })
		var errs [2]error
		r.together(t, func() { errs[0] = r.call(t.Context(), "a") }, func() { errs[1] = r.call(t.Context(), "b") })()
		if errs[0] == nil || errs[1] == nil || r.alone.Load() != 0 {
			t.Errorf("%s: got %v, and %d went alone", name, errs, r.alone.Load())
		}
	}
}

func TestABadConvoyRunsNothing(t *testing.T) {
	encode := func(n int, call *convoypb.Call) []byte {
		var body bytes.Buffer
		_, _ = protodelim.MarshalTo(&body, call)
		return bytes.Repeat(body.Bytes(), n)
	}
	good := encode(1, &convoypb.Call{Path: callPath})
	handler := Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a call has run") }), slog.Default())
	for name, rest := range map[string][]byte{
		"too many":  encode(maxCalls, &convoypb.Call{}),
		"too large": encode(1, &convoypb.Call{Body: make([]byte, maxCallBytes)}),
		"cut short": good[:3],
	} {
		w := httptest.NewRecorder()
		body := io.MultiReader(bytes.NewReader(good), bytes.NewReader(rest))
		if handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, Path, body)); w.Code != http.StatusBadRequest {
			t.Errorf("%s: got %d", name, w.Code)
		}
	}
}
