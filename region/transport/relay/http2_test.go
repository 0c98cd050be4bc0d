package relay

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
)

// A client of HTTP/2 may stop sending when it is refused, and yet leave its request open.
func TestARefusalEndsOverHTTP2(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Serve(w, r, func() *api.Error { return api.Errorf(http.StatusForbidden, "not for you") })
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client := server.Client()
	client.Transport.(*http.Transport).ExpectContinueTimeout = time.Minute
	for _, header := range []http.Header{{}, {"Expect": {"100-continue"}}} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL,
			strings.NewReader(strings.Repeat("x", 32<<20)))
		req.Header = header
		resp, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		text, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if err != nil || resp.ProtoMajor != 2 || !strings.Contains(string(text), "not for you") {
			t.Errorf("with %v, got %q in %s, and %v", header, text, resp.Proto, err)
		}
	}
}
