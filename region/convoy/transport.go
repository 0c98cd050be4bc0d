package convoy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/convoypb"
)

const (
	// So many calls a second, and so many at once, travel alone and wait for nothing.
	aloneRate  = 500
	aloneBurst = 32
	gatherFor  = time.Millisecond
)

// errAlone means that a call has not been run, and needs a request of its own.
var errAlone = errors.New("no convoy takes this call")

// A Transport makes requests to one server.
type Transport struct {
	*http.Transport
	path  string
	alone *rate.Limiter

	mu        sync.Mutex
	gathering *convoy // nil unless one is waiting for more
}

// NewTransport returns next, but for the POSTs to path, which may share a request. Such
// a call is not cancelled at the server until all that came with it are.
func NewTransport(next *http.Transport, path string) *Transport {
	return &Transport{Transport: next, path: path, alone: rate.NewLimiter(aloneRate, aloneBurst)}
}

type convoy struct {
	body    bytes.Buffer
	answers []chan *convoypb.Answer // by call
	waiting int                     // guarded by the transport's mu
	// ctx ends with the reason why no more answers will come.
	ctx context.Context
	end context.CancelCauseFunc
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path != t.path || r.GetBody == nil || r.ContentLength > maxCallBytes || t.alone.Allow() {
		return t.Transport.RoundTrip(r)
	}
	answer, err := t.share(r)
	if errors.Is(err, errAlone) {
		return t.Transport.RoundTrip(r)
	} else if r.Body.Close(); err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: int(answer.Status), Status: http.StatusText(int(answer.Status)), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: unflatten(answer.Header), Body: io.NopCloser(bytes.NewReader(answer.Body)), ContentLength: int64(len(answer.Body)), Request: r,
	}, nil
}

// share leaves r.Body unread.
func (t *Transport) share(r *http.Request) (*convoypb.Answer, error) {
	call := &convoypb.Call{Path: r.URL.Path, Header: flatten(r.Header), Body: make([]byte, r.ContentLength)}
	body, err := r.GetBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	if _, err := io.ReadFull(body, call.Body); err != nil {
		return nil, err
	} else if err := r.Context().Err(); err != nil {
		return nil, err
	} else if proto.Size(call) > maxCallBytes {
		return nil, errAlone
	}

	c, answered := t.join(call, r.URL)
	defer t.leave(c)
	select {
	case answer := <-answered:
		return answer, nil
	case <-r.Context().Done():
		return nil, context.Cause(r.Context())
	case <-c.ctx.Done():
		if len(answered) > 0 {
			return <-answered, nil
		}
		return nil, context.Cause(c.ctx)
	}
}

func (t *Transport) join(call *convoypb.Call, server *url.URL) (*convoy, <-chan *convoypb.Answer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.gathering
	if c == nil || len(c.answers) == maxCalls {
		c = &convoy{}
		c.ctx, c.end = context.WithCancelCause(context.Background())
		t.gathering = c
		time.AfterFunc(gatherFor, func() { t.dispatch(c, server.Scheme+"://"+server.Host) })
	}
	answered := make(chan *convoypb.Answer, 1)
	c.answers = append(c.answers, answered)
	c.waiting++
	_, _ = protodelim.MarshalTo(&c.body, call) // neither this message nor a buffer can fail
	return c, answered
}

func (t *Transport) dispatch(c *convoy, origin string) {
	t.mu.Lock()
	t.stopGathering(c)
	t.mu.Unlock()
	c.end(c.send(t.Transport, origin+Path))
}

func (t *Transport) leave(c *convoy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.waiting--; c.waiting == 0 {
		t.stopGathering(c)
		c.end(nil)
	}
}

// stopGathering lets no more calls join c. The caller holds mu.
func (t *Transport) stopGathering(c *convoy) {
	if t.gathering == c {
		t.gathering = nil
	}
}

// send returns nil once every call has its answer.
func (c *convoy) send(transport http.RoundTripper, to string) error {
	r, err := http.NewRequestWithContext(c.ctx, http.MethodPost, to, &c.body)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body := bufio.NewReader(response.Body)
	if response.StatusCode != http.StatusOK { // as from an earlier release
		_, _ = body.Discard(maxCallBytes)
		return errAlone
	}
	for left := len(c.answers); left > 0; left-- {
		answer := &convoypb.Answer{}
		if err := (protodelim.UnmarshalOptions{MaxSize: maxAnswerBytes}).UnmarshalFrom(body, answer); err != nil {
			return fmt.Errorf("a convoy has ended before this call's answer: %v", err) //nolint:errorlint // an EOF here is no orderly end
		} else if int(answer.Call) >= len(c.answers) || c.answers[answer.Call] == nil {
			return fmt.Errorf("a convoy has an answer for call %d, which waits for none", answer.Call)
		}
		if left == 1 {
			_, _ = body.Peek(1) // the last to leave would close a connection that is short of its end
		}
		c.answers[answer.Call] <- answer
		c.answers[answer.Call] = nil
	}
	return nil
}
