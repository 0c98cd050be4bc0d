package fetch

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/proto/isolatepb"
)

// newServer echoes a request, unless its query asks for a redirect or for so many compressed zeros.
func newServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		status, _ := strconv.Atoi(query.Get("status"))
		zeros, _ := strconv.Atoi(query.Get("zeros"))
		switch {
		case status != 0:
			w.Header().Set("Location", query.Get("to"))
			w.WriteHeader(status)
		case r.URL.Path == "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case zeros != 0:
			w.Header().Set("Content-Encoding", "gzip")
			compressor, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			_, _ = compressor.Write(make([]byte, zeros))
			compressor.Close()
		default:
			body, _ := io.ReadAll(r.Body)
			w.Header()["Set-Cookie"] = []string{"a=1", "b=\xff"}
			fmt.Fprintf(w, "%s %s %q %q %q", r.Method, r.RequestURI, body,
				r.Header.Get("Content-Type"), r.Header.Get("Authorization"))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func newClient(t *testing.T) *Client {
	transport := &http.Transport{}
	c := NewClient(transport)
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		if budget.Held() != 0 {
			t.Errorf("%d bytes are still booked", budget.Held())
		}
	})
	return c
}

func headers(pairs ...string) (list []*isolatepb.Header) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, &isolatepb.Header{Name: pairs[i], Value: []byte(pairs[i+1])})
	}
	return list
}

// outcome is the body, or else the error.
func outcome(ctx context.Context, c *Client, f *isolatepb.Fetch) string {
	result, release := c.Do(ctx, f)
	defer release()
	return string(result.Body) + result.Error.GetMessage()
}

func TestAnAnswerArrivesWhole(t *testing.T) {
	server := newServer(t)
	result, release := newClient(t).Do(t.Context(), &isolatepb.Fetch{
		Id: 7, Method: "PUT", Url: server + "/a%2Fb?c=d#e", Body: []byte("\x00\xff"),
		Headers: headers("content-length", "1", "Host", "other.test"),
	})
	defer release()
	got := fmt.Sprint(result.Id, result.Status, result.StatusText, result.Redirected, result.Url, string(result.Body))
	if want := fmt.Sprint(7, 200, "OK", false, server+"/a%2Fb?c=d", `PUT /a%2Fb?c=d "\x00\xff" "" ""`); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if last := result.Headers[len(result.Headers)-1]; last.Name != "set-cookie" || string(last.Value) != "b=\xff" {
		t.Errorf("the last header is %v", last)
	}
}

func TestRedirects(t *testing.T) {
	server, other := newServer(t), newServer(t)
	c := newClient(t)
	for _, test := range []struct {
		method, mode, to string
		status           int
		want             string
	}{
		{"POST", "", "/end", 302, `GET /end "" "" "key"`},
		{"PUT", "", "/end?a b", 301, `PUT /end?a%20b "body" "text/plain" "key"`},
		{"PUT", "", "/end", 303, `GET /end "" "" "key"`},
		{"POST", "", other + "/end", 307, `POST /end "body" "text/plain" ""`},
		{"POST", "error", "/end", 308, `redirect: "error"`},
		{"POST", "", "/loop", 302, "more than 20 times"},
		{"POST", "", "file:///etc/passwd", 302, "not a valid URL"},
	} {
		got := outcome(t.Context(), c, &isolatepb.Fetch{
			Method: test.method, Url: fmt.Sprintf("%s/?status=%d&to=%s", server, test.status, url.QueryEscape(test.to)),
			Redirect: test.mode, Body: []byte("body"), Headers: headers("Authorization", "key", "content-type", "text/plain"),
		})
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
	result, release := c.Do(t.Context(), &isolatepb.Fetch{Url: server + "/?status=302&to=/end", Redirect: "manual"})
	release()
	if result.Status != http.StatusFound || result.Redirected {
		t.Errorf("a manual redirect gave %v", result)
	}
}

func TestBadRequestsSayWhy(t *testing.T) {
	server := newServer(t)
	c := newClient(t)
	for want, f := range map[string]*isolatepb.Fetch{
		"not a valid URL":      {Url: "/relative"},
		"user or a password":   {Url: strings.Replace(server, "//", "//me:secret@", 1)},
		`"trace" cannot`:       {Url: server, Method: "trace"},
		`"GET /" cannot`:       {Url: server, Method: "GET /"},
		"HTTP does not allow":  {Url: server, Headers: headers("A", "b\r\nC: d")},
		"at most 64 KiB":       {Url: server, Headers: headers("A", strings.Repeat("b", maxHeadBytes))},
		"sends a body of at":   {Url: server, Body: make([]byte, MaxBodyBytes+1)},
		"takes a body of at m": {Url: fmt.Sprint(server, "/?zeros=", MaxBodyBytes+1)},
	} {
		if got := outcome(t.Context(), c, f); !strings.Contains(got, want) {
			t.Errorf("got %.200q, want %q", got, want)
		}
	}
}

func TestResultsCountUntilTheyAreReleased(t *testing.T) {
	const fairBytes = booking.FairBytes
	server := newServer(t)
	c := newClient(t)
	f := &isolatepb.Fetch{Url: fmt.Sprint(server, "/?zeros=", 2*fairBytes)}
	own := budget.Book(&c.held)
	_ = own.Add(maxIsolateBytes - 3*fairBytes)
	first, release := c.Do(t.Context(), f)
	if got := outcome(t.Context(), c, f); len(first.Body) != 2*fairBytes || !strings.Contains(got, "make fewer at once") {
		t.Errorf("%d bytes, and then %.100q", len(first.Body), got)
	}
	release()
	_ = own.Add(2*fairBytes + fairBytes/2)
	manyHeaders := &isolatepb.Fetch{Url: server, Headers: slices.Repeat([]*isolatepb.Header{{Name: "a"}}, 10_000)}
	if got := outcome(t.Context(), c, manyHeaders); !strings.Contains(got, "make fewer at once") {
		t.Errorf("many small headers give %.100q", got)
	}
	own.Release()

	others := budget.Book(&booking.Share{})
	_ = others.Add(booking.MaxAgentBytes / 2)
	large, small := outcome(t.Context(), c, f), outcome(t.Context(), c, &isolatepb.Fetch{Url: server})
	others.Release()
	if !strings.Contains(large, "short of memory") || !strings.HasPrefix(small, "GET /") {
		t.Errorf("on a busy node: %.100q and %q", large, small)
	}
}

func TestManyFetchesTakeTurns(t *testing.T) {
	server := newServer(t)
	c := newClient(t)
	var all sync.WaitGroup
	for range 5 * maxAtOnce {
		all.Go(func() {
			if got := outcome(t.Context(), c, &isolatepb.Fetch{Url: server}); !strings.HasPrefix(got, "GET /") {
				t.Error(got)
			}
		})
	}
	all.Wait()
}
