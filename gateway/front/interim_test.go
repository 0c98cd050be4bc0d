package front

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"time"
)

func TestASilentCallIsKeptAliveAndKeepsItsStatus(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		interim := make(chan int, 1000)
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			for i := range 3 {
				w.Header().Set("Step", fmt.Sprint(i))
				select {
				case status := <-interim:
					w.Header().Add("Interim", fmt.Sprint(status))
				case <-r.Context().Done():
				}
			}
			w.Header().Set("Trailer", "Last")
			w.WriteHeader(http.StatusConflict)
			fmt.Fprint(w, "the reason")
			w.Header().Set("Last", "word")
		})
		server := httptest.NewUnstartedServer(KeepAlive(handler, 5*time.Millisecond))
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
				if header.Get("Step") != "" {
					t.Errorf("an interim response has the answer's headers: %v", header)
				}
				interim <- status
				return nil
			},
		})
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader("{}"))
		resp, err := server.Client().Do(req)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		got := fmt.Sprintf("%d %v %s %s %v", resp.StatusCode, resp.Header["Interim"], body, resp.Trailer.Get("Last"), err)
		if want := "409 [102 102 102] the reason word <nil>"; got != want {
			t.Errorf("over %s: got %s, want %s", resp.Proto, got, want)
		}
	}
}

func TestOnlyThoseWhoSkipItGetAnInterimResponse(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*http.Request)
		want   int
	}{
		"an SDK":                 {func(r *http.Request) { r.Header.Set("User-Agent", "e2b-python-sdk/2.68.0") }, 102},
		"requests":               {func(r *http.Request) { r.Header.Set("User-Agent", "python-requests/2.32.3") }, 100},
		"HTTP/1.0":               {func(r *http.Request) { r.ProtoMinor = 0 }, 0},
		"an upgrade":             {func(r *http.Request) { r.Header.Set("Upgrade", "websocket") }, 0},
		"a body that waits":      {func(r *http.Request) { r.Header.Set("Expect", "100-continue") }, 0},
		"nginx":                  {func(r *http.Request) { r.Close = true }, 0},
		"nginx, for WebSockets":  {func(r *http.Request) { r.Header.Set("Connection", "Upgrade") }, 0},
		"nginx, with a pool too": {func(r *http.Request) { r.Header.Set("X-Real-IP", "203.0.113.1") }, 0},
	} {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		c.change(r)
		if got := interimStatus(r); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
