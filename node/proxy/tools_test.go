package proxy

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

func TestADaemonWithoutToolsIsNamed(t *testing.T) {
	withSandbox(t, false, 0, func(f *fixture) {
		noContext := func(w http.ResponseWriter, _ *http.Request) { api.Errorf(http.StatusNotFound, "no context").Write(w) }
		for mention, daemon := range map[string]http.HandlerFunc{"older release": http.NotFound, "no context": noContext} {
			f.Instances()[0].Daemon = func(r *http.Request) (*http.Response, error) {
				w := httptest.NewRecorder()
				daemon(w, r)
				return w.Result(), nil
			}
			r := httptest.NewRequest(http.MethodPost, api.ToolCellPath, nil)
			r.Header.Set(nodepb.HeaderSandbox, "a")
			r.Header.Set(nodepb.HeaderEpoch, "2")
			w := httptest.NewRecorder()
			New(f.Context, f.Table, noBrake{}, &f.Histories).ServeHTTP(w, r)
			if !strings.Contains(w.Body.String(), mention) {
				f.t.Errorf("got %d %s, want %q", w.Code, w.Body, mention)
			}
		}
	})
}
