package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	gatewayURL = "http://localhost"
	// hangLimit is far longer than any storm of faults.
	hangLimit = 3 * time.Minute
)

// A request is one call of the HTTP API.
type request struct {
	method, path string
	header       map[string]string
	body         any
	// sandbox is the one that it is about, if any.
	sandbox string
	// giveUpAfter, if not zero, is when its client hangs up.
	giveUpAfter time.Duration
}

// An answer has no status if the connection broke, or the client hung up.
type answer struct {
	status  int
	header  http.Header
	body    []byte
	refusal api.Error
	began   time.Time
	gateway string
}

func (a *answer) ok() bool { return a.status >= http.StatusOK && a.status < http.StatusMultipleChoices }

func (a *answer) broke() bool { return a.status == 0 }

// isInDoubt reports whether a call that has failed may have taken effect, or may yet. A conflict
// may be the answer to the gateway's own repeat of a call that has.
func (a *answer) isInDoubt() bool {
	isConflict := a.status == http.StatusConflict && a.header.Get(api.HeaderRewoundTo) == ""
	return a.broke() || isConflict || a.status >= http.StatusInternalServerError
}

// decode reads a body that the gateway or the guest has encoded.
func (a *answer) decode(into any) {
	if err := json.Unmarshal(a.body, into); err != nil {
		panic(fmt.Sprintf("the answer %q: %v", a.body, err))
	}
}

func (a *answer) String() string {
	if a.broke() {
		return "no answer"
	}
	return strings.TrimSpace(fmt.Sprintf("%d %s %s", a.status, a.header.Get(api.HeaderRegion), a.refusal.Message))
}

// call makes a request at some gateway that listens, and checks what holds of every answer.
func (w *world) call(d *dice, req request) *answer {
	life, handler := pick(d, w.gateways).listening()
	for life == nil {
		time.Sleep(100 * time.Millisecond)
		life, handler = pick(d, w.gateways).listening()
	}
	ctx, cancel := context.WithCancel(life.ctx)
	defer cancel()
	began, answers := time.Now(), make(chan *answer, 1)
	go func() {
		a := &answer{}
		if recorded := serve(handler, req.build(ctx)); recorded != nil {
			a = &answer{status: recorded.Code, header: recorded.Header(), body: recorded.Body.Bytes()}
		}
		_ = w.net.awaitAwake(ctx, life.process) // its caller sees the end of ctx too
		answers <- a
	}()
	a, limit := &answer{}, hangLimit
	if req.giveUpAfter != 0 {
		limit = req.giveUpAfter
	}
	select {
	case a = <-answers:
	case <-life.ctx.Done():
	case <-time.After(limit):
		if limit == hangLimit {
			w.history.broke(NothingHangs, req.sandbox, "has had no answer to %s %s", req.method, req.path)
		}
	}
	if life.isOver() {
		a = &answer{}
	}
	a.began = began
	a.gateway = life.Name
	w.checkRefusal(req, a)
	w.history.note(req.sandbox, "%s %s at %s, made %.3f s ago: %s",
		req.method, req.path, life.Name, time.Since(began).Seconds(), a)
	return a
}

func (req request) build(ctx context.Context) *http.Request {
	var body []byte
	if req.body != nil {
		body, _ = json.Marshal(req.body) // it is one of the API's types
	}
	r, err := http.NewRequestWithContext(ctx, req.method, gatewayURL+req.path, bytes.NewReader(body))
	if err != nil {
		panic(err)
	}
	r.RemoteAddr = "127.0.0.1:1"
	r.Header.Set("Content-Type", "application/json")
	for name, value := range req.header {
		r.Header.Set(name, value)
	}
	return r
}

func (w *world) checkRefusal(req request, a *answer) {
	if a.broke() || a.ok() {
		return
	}
	_ = json.Unmarshal(a.body, &a.refusal) // it then has no message
	isOurs := a.status == http.StatusBadRequest || a.status == http.StatusUnauthorized
	if a.refusal.Message == "" || a.status == http.StatusInternalServerError || isOurs {
		w.history.broke(RefusalHasCause, req.sandbox, "got %d %s for %s %s", a.status, a.body, req.method, req.path)
	}
}

// operate makes a call with the operator's key.
func (w *world) operate(d *dice, method, path string, body any) *answer {
	header := map[string]string{api.HeaderAPIKey: w.keys.admin}
	return w.call(d, request{method: method, path: path, body: body, header: header})
}
