package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/gateway/router/routertest"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
)

// These tests run on a simulated clock, so their times are exact, not measured.

const (
	box    = "sjcabcdefghijklmnopqrst"
	apiKey = "e2b_key"
)

type oneKey struct{}

func (oneKey) CurrentTokenKey(string) []byte          { return []byte("key") }
func (oneKey) TokenKeys(string) [][]byte              { return [][]byte{[]byte("key")} }
func (oneKey) RecentTokenKeys(time.Duration) [][]byte { return nil }

var tokens = auth.Tokens{Keys: oneKey{}}

// A fixture is a Proxy with fake regions. It is also the connection to every node.
type fixture struct {
	*routertest.World
	proxy *Proxy
	// node answers a request, or returns false to refuse its connection. It is not given pings.
	node func(w http.ResponseWriter, r *http.Request) bool
	// reached has REGION/EPOCH for each request that a node has been sent.
	reached []string
}

func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{World: routertest.New(t), node: func(http.ResponseWriter, *http.Request) bool { return true }}
		f.proxy = New(Config{
			Router:    f.Router,
			Nodes:     nodeclient.NewPool(func(identity.ID) identity.Pool { return f }),
			Directory: f.Current,
			Tokens:    tokens,
			IsKey:     func(secret string) bool { return secret == apiKey },
			ClientIP:  func(*http.Request) string { return "192.0.2.1" },
		})
		test(t, f)
	})
}

// statusBroken, from a fake node, breaks the connection after the request has been sent.
const statusBroken = 599

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if r.URL.Path == nodepb.PingPath {
		return w.Result(), nil
	}
	if !f.node(w, r) {
		return nil, errors.New("connection refused")
	}
	conn, _ := net.Pipe()
	httptrace.ContextClientTrace(r.Context()).GotConn(httptrace.GotConnInfo{Conn: conn})
	f.reached = append(f.reached, r.URL.Host[:3]+"/"+r.Header.Get(nodepb.HeaderEpoch))
	if w.Code == statusBroken {
		return nil, io.ErrUnexpectedEOF
	}
	return w.Result(), nil
}

func (*fixture) CloseIdleConnections() {}

// call sends a request for a port of box, or for "" its daemon.
func (f *fixture) call(port, path, accessToken string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, path, nil)
	r.Header.Set(api.HeaderAccessToken, accessToken)
	w := httptest.NewRecorder()
	f.proxy.Serve(w, r, hostnames.Target{ID: box, Port: port})
	return w
}

func (f *fixture) readFile() *httptest.ResponseRecorder {
	return f.call("", "/files", tokens.Access(box))
}

func (f *fixture) want(t *testing.T, got *httptest.ResponseRecorder, status int, text string, reached ...string) {
	t.Helper()
	if got.Code != status || !strings.Contains(got.Body.String(), text) {
		t.Errorf("got %d %s, want %d with %q", got.Code, got.Body, status, text)
	}
	if !slices.Equal(f.reached, reached) {
		t.Errorf("it reached %v, want %v", f.reached, reached)
	}
	f.reached = nil
}

func TestWhatIsRefusedReachesNoNode(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.SJC.Put(box, &router.Route{Paused: true, WakeOnTraffic: true, Ingress: &networkpb.Ingress{Private: true}})
		f.want(t, f.call("", "/files", ""), http.StatusUnauthorized, "envdAccessToken")
		f.want(t, f.call("", "/files?signature=wrong", ""), http.StatusUnauthorized, "signature")
		f.want(t, f.call("", "/init", tokens.Access(box)), http.StatusNotImplemented, "/init")
		f.want(t, f.call("", guestpb.TunnelPath, tokens.Access(box)), http.StatusNotFound, "no route")
		f.want(t, f.call("8080", "/", ""), http.StatusForbidden, "not public")
		f.want(t, f.call("65536", "/", ""), http.StatusBadRequest, "port")
		if woken := f.SJC.Calls("Resume"); len(woken) > 0 {
			t.Errorf("it has woken %v", woken)
		}
	})
}

func TestWhatWakesAPausedSandbox(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.SJC.Put(box, &router.Route{Epoch: 1, Paused: true})
		f.want(t, f.readFile(), http.StatusBadGateway, "it is paused")

		f.SJC.Put(box, &router.Route{Epoch: 1, Paused: true, WakeOnTraffic: true, Suspended: true})
		f.want(t, f.call("", "/health", ""), http.StatusNoContent, "")

		f.SJC.Put(box, &router.Route{Epoch: 1, Paused: true, WakeOnTraffic: true})
		f.want(t, f.call("", "/health", ""), http.StatusBadGateway, "it is paused")
		f.want(t, f.call("", api.ToolResultPath, tokens.Access(box)), http.StatusGone, "no longer waits")
		f.want(t, f.readFile(), http.StatusOK, "", "sjc/2")
	})
}

func TestACallThatANodeTurnsAwayFollowsTheSandbox(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.SJC.Put(box, &router.Route{Epoch: 1})
		f.node = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Header.Get(nodepb.HeaderEpoch) == "1" {
				f.SJC.Put(box, &router.Route{Epoch: 2})
				w.Header().Set(nodepb.HeaderGone, nodepb.GoneEnded)
			}
			return true
		}
		f.want(t, f.readFile(), http.StatusOK, "", "sjc/1", "sjc/2")
	})
}

func TestACallThatMayHaveBeenSentIsNotRepeated(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.SJC.Put(box, &router.Route{Epoch: 1, Durable: true})
		f.node = func(w http.ResponseWriter, _ *http.Request) bool {
			f.SJC.Put(box, &router.Route{Epoch: 2, Durable: true})
			w.WriteHeader(statusBroken)
			return true
		}
		f.want(t, f.readFile(), http.StatusServiceUnavailable, "may have taken effect", "sjc/1")
	})
}

func TestACallWaitsForADurableSandboxToFailOver(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.SJC.Put(box, &router.Route{Epoch: 1, Durable: true})
		f.want(t, f.readFile(), http.StatusOK, "", "sjc/1")

		f.SJC.Set(routertest.Dead)
		f.node = func(_ http.ResponseWriter, r *http.Request) bool { return !strings.HasPrefix(r.URL.Host, "sjc") }
		f.FRA.Expect(box)
		time.AfterFunc(15*time.Second, func() { f.FRA.Put(box, &router.Route{Epoch: 2, Durable: true}) })
		f.want(t, f.readFile(), http.StatusOK, "", "fra/2")
	})
}

func TestHowLongAnUnreachableNodeIsWaitedFor(t *testing.T) {
	for restarting, want := range map[bool]time.Duration{false: nodeclient.QuietWait, true: router.MoveWait} {
		withFixture(t, func(t *testing.T, f *fixture) {
			f.SJC.Put(box, &router.Route{Epoch: 1, NodeRestarting: restarting})
			f.node = func(http.ResponseWriter, *http.Request) bool { return false }
			began := time.Now()
			f.want(t, f.readFile(), http.StatusServiceUnavailable, "is unreachable")
			if waited := time.Since(began); waited < want || waited > want+nodeclient.RetryPause {
				t.Errorf("it waited %s, want %s", waited, want)
			}
		})
	}
}

func TestOnlyTheOwnerLearnsWhyASandboxHasEnded(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.SJC.Fail("Route", failure.Errorf(failure.NotFound, "its console said: hello"))
		f.want(t, f.readFile(), http.StatusBadGateway, "hello")
		for _, port := range []string{"", "8080"} {
			f.want(t, f.call(port, "/health", ""), http.StatusBadGateway, `"The sandbox was not found"`)
		}
	})
}

func TestAPortIsShownNoneOfOurSecrets(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		for _, c := range []struct{ header, value, want string }{
			{api.HeaderAPIKey, apiKey, ""},
			{api.HeaderAPIKey, "the server's own", "the server's own"},
			{api.HeaderAccessToken, tokens.Access(box), ""},
			{api.HeaderAccessToken, "the server's own", "the server's own"},
			{api.HeaderTrafficToken, tokens.Traffic(box), ""},
		} {
			in := httptest.NewRequest(http.MethodGet, "/", nil)
			in.Header.Set(c.header, c.value)
			req := &httputil.ProxyRequest{In: in, Out: in.Clone(t.Context())}
			f.proxy.rewriteForPort(req, port{id: box, number: 8080})
			if got := req.Out.Header.Get(c.header); got != c.want {
				t.Errorf("%s: got %q, want %q", c.header, got, c.want)
			}
		}
	})
}

func TestOnlyDialoguesMayPause(t *testing.T) {
	for url, want := range map[string]bool{
		"http://api.test/process.Process/StreamInput": true,
		"http://80-" + box + ".test/files":            true,
		"http://49983-" + box + ".test/files":         false,
		"http://api.test/mcp":                         false,
	} {
		if IsDialogue(httptest.NewRequest(http.MethodPost, url, nil)) != want {
			t.Errorf("%s: want %v", url, want)
		}
	}
}
