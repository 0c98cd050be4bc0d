// Package fetch makes the requests of an isolate's fetch. It has the Fetch standard's rules for methods,
// headers and redirects, and bounds what the agent holds. Where a request may go is for node/egress to say.
package fetch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/proto/isolatepb"
)

const (
	// MaxBodyBytes bounds the body of a request, and that of an answer once it is decompressed.
	MaxBodyBytes = 16 << 20
	// maxHeadBytes bounds a request's URL and headers together.
	maxHeadBytes = 64 << 10
	// maxAtOnce fetches of one isolate are under way. The others wait their turn.
	maxAtOnce = 32
	// timeLimit is for one fetch, from its turn to the end of its body.
	timeLimit = 10 * time.Minute
)

var (
	errTooSlow  = fmt.Errorf("it took more than %v", timeLimit)
	errTooLarge = fmt.Errorf("an isolate takes a body of at most %d MiB; "+
		"ask for a Range, or use the template code-interpreter-v1", MaxBodyBytes>>20)

	forbiddenMethods = []string{http.MethodConnect, http.MethodTrace, "TRACK"}
	// connectionHeaders are the node's to set. As in a browser, a script's own are dropped.
	connectionHeaders = []string{
		"Accept-Encoding", "Connection", "Content-Length", "Expect", "Host", "Keep-Alive", "Proxy-Authorization",
		"Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	}
	defaultHeaders = map[string]string{"Accept": "*/*", "User-Agent": "skerry-isolate"}
)

// A Client makes one isolate's requests. It is safe for concurrent use, and holds nothing between them.
type Client struct {
	egress http.RoundTripper
	turns  *semaphore.Weighted
	held   booking.Share
}

// NewClient returns a Client whose every request, and every hop of it, goes through egress.
func NewClient(egress http.RoundTripper) *Client {
	return &Client{egress: egress, turns: semaphore.NewWeighted(maxAtOnce)}
}

// Do makes a request, none of which it trusts, and waits for the whole answer or the end of ctx. The
// result counts against the isolate's share of the agent's memory until release is called.
func (c *Client) Do(ctx context.Context, f *isolatepb.Fetch) (result *isolatepb.FetchResult, release func()) {
	memory := budget.Book(&c.held)
	result, err := c.do(ctx, f, memory)
	if err != nil {
		message := strings.ToValidUTF8(err.Error(), "\uFFFD")
		result = &isolatepb.FetchResult{Error: &isolatepb.Exception{Name: "TypeError", Message: message}}
		memory.Release()
	}
	result.Id = f.GetId()
	return result, memory.Release
}

func (c *Client) do(ctx context.Context, f *isolatepb.Fetch, memory *booking.Booking) (*isolatepb.FetchResult, error) {
	req, err := parse(f)
	if err != nil {
		return nil, err
	}
	if err := memory.Add(fetchOverhead + RequestBytes(f)); err != nil {
		return nil, err
	}
	if err := c.turns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.turns.Release(1)
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errTooSlow)
	defer cancel()
	resp, err := c.follow(ctx, req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return readResult(req, resp, memory)
}

// A request is the hop that is to be made next.
type request struct {
	method    string
	url       *url.URL
	header    http.Header
	body      []byte
	redirect  string
	redirects int // how many have been followed
}

func headBytes(f *isolatepb.Fetch) int {
	size := len(f.Method) + len(f.Url)
	for _, h := range f.Headers {
		size += len(h.GetName()) + len(h.GetValue()) + len(": \r\n")
	}
	return size
}

func parse(f *isolatepb.Fetch) (*request, error) {
	r := &request{method: cmp.Or(f.Method, http.MethodGet), header: http.Header{}, body: f.Body, redirect: f.Redirect}
	switch {
	case headBytes(f) > maxHeadBytes:
		return nil, fmt.Errorf("a request's URL and headers take at most %d KiB", maxHeadBytes>>10)
	case len(f.Body) > MaxBodyBytes:
		return nil, fmt.Errorf("an isolate sends a body of at most %d MiB", MaxBodyBytes>>20)
	case !httpguts.ValidHeaderFieldName(r.method), slices.Contains(forbiddenMethods, strings.ToUpper(r.method)):
		return nil, fmt.Errorf("the method %.40q cannot be used", r.method)
	}
	for _, h := range f.Headers {
		if !httpguts.ValidHeaderFieldName(h.GetName()) || !httpguts.ValidHeaderFieldValue(string(h.GetValue())) {
			return nil, fmt.Errorf("the header %.80q has a character that HTTP does not allow", h.GetName())
		}
		r.header.Add(h.Name, string(h.Value))
	}
	for _, name := range connectionHeaders {
		r.header.Del(name)
	}
	for name, value := range defaultHeaders {
		if r.header[name] == nil {
			r.header.Set(name, value)
		}
	}
	return r, r.pointAt(f.Url)
}

// pointAt takes a URL that may be relative to the last one.
func (r *request) pointAt(reference string) error {
	reference, _, _ = strings.Cut(reference, "#")
	u, err := cmp.Or(r.url, &url.URL{}).Parse(reference)
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return fmt.Errorf("%.200q is not a valid URL that starts with http:// or https://", reference)
	case u.User != nil:
		return errors.New("a URL may not have a user or a password; send an Authorization header")
	}
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20") // servers do put those in a Location
	r.url = u
	return nil
}

func (c *Client) send(ctx context.Context, r *request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, r.url.String(), bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.Header = r.header.Clone()
	return c.egress.RoundTrip(req)
}

func readResult(r *request, resp *http.Response, memory *booking.Booking) (*isolatepb.FetchResult, error) {
	reason := strings.TrimSpace(strings.TrimPrefix(resp.Status, strconv.Itoa(resp.StatusCode)))
	result := &isolatepb.FetchResult{
		Status: int32(resp.StatusCode), StatusText: strings.ToValidUTF8(reason, "\uFFFD"),
		Url: strings.ToValidUTF8(r.url.String(), "\uFFFD"), Redirected: r.redirects > 0,
	}
	size := len(reason)
	for _, name := range slices.Sorted(maps.Keys(resp.Header)) {
		for _, value := range resp.Header[name] {
			result.Headers = append(result.Headers, &isolatepb.Header{Name: strings.ToLower(name), Value: []byte(value)})
			size += headerOverhead + len(name) + len(value)
		}
	}
	switch {
	case resp.StatusCode < http.StatusOK || resp.StatusCode > 599:
		return nil, fmt.Errorf("the server answered with the status %d, which fetch cannot show", resp.StatusCode)
	case resp.ContentLength > MaxBodyBytes && r.method != http.MethodHead:
		return nil, errTooLarge
	}
	if err := memory.Add(size); err != nil {
		return nil, err
	}
	var err error
	result.Body, err = io.ReadAll(io.TeeReader(io.LimitReader(resp.Body, MaxBodyBytes+1), memory))
	if len(result.Body) > MaxBodyBytes {
		return nil, errTooLarge
	}
	return result, err
}
