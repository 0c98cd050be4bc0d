package relay

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
)

// through returns the URL of a relay in front of handler.
func through(t *testing.T, handler http.HandlerFunc) string {
	back := httptest.NewServer(handler)
	t.Cleanup(back.Close)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Serve(w, r, func() *api.Error {
			out := Request(r.Context(), r, "http", back.Listener.Addr().String())
			resp, err := back.Client().Transport.RoundTrip(out) //nolint:bodyclose // Respond closes it
			if err != nil {
				return api.Errorf(http.StatusBadGateway, "%v", err)
			}
			Respond(w, resp)
			return nil
		})
	}))
	var complaints bytes.Buffer
	front.Config.ErrorLog = log.New(&complaints, "", 0)
	front.Start()
	t.Cleanup(func() {
		front.Close()
		if complaints.Len() > 0 {
			t.Error(&complaints)
		}
	})
	return front.URL
}

func post(t *testing.T, url string, body io.Reader, header http.Header) *http.Response {
	req, _ := http.NewRequestWithContext(t.Context(), "POST", url, body)
	req.Header = header
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	return resp
}

func TestOnlyListedHeadersPass(t *testing.T) {
	url := through(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "a=b")
		w.Header().Set("Skerry-Gone", "true")
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%q %s", r.Header.Get("X-Api-Key")+r.Header.Get("Skerry-Identity")+r.Header.Get("X-Metadata-A"), body)
	})
	resp := post(t, url, strings.NewReader("small"), http.Header{
		"X-Api-Key":       {"secret"},
		"Skerry-Identity": {"forged"},
		"X-Metadata-A":    {"kept"},
	})
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	if string(body) != `"kept" small` || resp.Header.Get("Set-Cookie")+resp.Header.Get("Skerry-Gone") != "" {
		t.Errorf("got %q, %v", body, resp.Header)
	}
}

func TestBothDirectionsStreamAtOnceAndABreakShows(t *testing.T) {
	url := through(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_ = control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			fmt.Fprintln(w, lines.Text())
		}
		panic(http.ErrAbortHandler)
	})
	body, send := io.Pipe()
	resp := post(t, url, body, http.Header{})
	defer resp.Body.Close()
	echoes := bufio.NewReader(resp.Body)
	for _, line := range []string{"one\n", "two\n"} {
		fmt.Fprint(send, line)
		if got, err := echoes.ReadString('\n'); got != line {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	send.Close()
	if _, err := io.ReadAll(echoes); err == nil {
		t.Error("a broken answer ended cleanly")
	}
}

func TestAnEarlyRefusalReachesAClientThatIsStillSending(t *testing.T) {
	url := through(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Content-Length", "0")
		w.WriteHeader(http.StatusInsufficientStorage)
		_ = control.Flush()
		_, _ = io.Copy(io.Discard, r.Body)
	})
	for i := range 60 {
		resp := post(t, url, bytes.NewReader(make([]byte, 4000<<(i%14))), http.Header{})
		resp.Body.Close()
		if resp.StatusCode != http.StatusInsufficientStorage {
			t.Fatalf("got %s", resp.Status)
		}
	}
}
