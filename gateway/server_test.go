package gateway

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/openapi"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

// nobody is a connection to peers that are all down.
type nobody struct{}

func (nobody) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("connection refused")
}
func (nobody) CloseIdleConnections() {}

// startAlone starts a gateway that has never reached its federation. It has to be closed.
func startAlone(t *testing.T, link *Link) *Server {
	cfg := Config{
		Credentials: identitytest.NewIssuer(t)(identity.Gateway, "", "g"),
		Dir:         t.TempDir(),
		Federation:  []*directorypb.Member{{Name: "s", Region: "sjc", Address: "s.test"}},
		PublicURL:   "http://gateway.test",
		Link:        link,
		Logger:      slog.New(slog.DiscardHandler),
	}
	s, err := Start(t.Context(), cfg, func(identity.ID) identity.Pool { return nobody{} })
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEveryRouteNeedsAKeyUnlessItIsPublic(t *testing.T) {
	public := []string{
		"GET /healthz", "GET /readyz", "GET " + openapi.Path,
		"GET /.well-known/openid-configuration", "GET /.well-known/jwks.json",
		"GET /console", "GET /console/", "GET /console/static/:file",
	}
	s := startAlone(t, nil)
	defer s.Close()
	for _, route := range Routes() {
		method, path, _ := strings.Cut(route, " ")
		w := httptest.NewRecorder()
		s.ServeHTTP(w, httptest.NewRequest(method, path, nil))
		if (w.Code == http.StatusUnauthorized) == slices.Contains(public, route) {
			t.Errorf("%s: got %d %s", route, w.Code, w.Body)
		}
	}
}

func TestCloseEndsTheGatewaysTasks(t *testing.T) {
	link := &Link{}
	s := startAlone(t, link)
	client := &http.Client{Transport: link}
	resp, err := client.Get(LinkURL + "/healthz")
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("with no directory, its health is %s", resp.Status)
	}
	s.Close()

	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	others := strings.Split(string(stacks), "\n\n")[1:] // the first is this one
	for _, stack := range others {
		if strings.Contains(stack, "skerry.dev/skerry/") && !strings.Contains(stack, "testing.") {
			t.Errorf("still running:\n%s", stack)
		}
	}
}
