package timelinedb

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/stored/storedtest"
	skerry "skerry.dev/skerry/sdk/go"
)

// gateway serves three steps on two pages. It answers the first call for a diff with a status.
func gateway(t *testing.T, status int) *skerry.Client {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	pages := map[string][]api.TimelineStep{
		"": {{
			Step: 1, Kind: api.StepCell, Status: api.StepOK, StartedAt: at, EndedAt: at, Input: "'); DROP\x00é",
			Results: []string{"42"}, ExitCode: new(int32(0)), Checkpoint: true, OnBranch: true, FileCount: 1,
			Files:       []api.StepFile{{Path: "/a", Change: api.Added, Type: "file", Size: 2, Mode: "644"}},
			Connections: []api.Contact{{Protocol: "tls", Name: "a.test", Port: 443, Count: 2, First: at, Last: at}},
		}},
		"next": {
			{Step: 2, Parent: 1, Kind: api.StepWrite, StartedAt: at, EndedAt: at, FileCount: 1, CheckpointNote: "thinned"},
			{Step: 3, Parent: 1, Kind: api.StepCommand, Status: api.StepRunning, StartedAt: at, OnBranch: true},
		},
	}
	var hasRefused atomic.Bool
	routes := http.NewServeMux()
	routes.HandleFunc("/sandboxes/box/timeline", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("nextToken") == "" {
			w.Header().Set(api.HeaderNextToken, "next")
		}
		_ = json.NewEncoder(w).Encode(pages[r.FormValue("nextToken")])
	})
	routes.HandleFunc("/sandboxes/box/timeline/{step}/diff", func(w http.ResponseWriter, r *http.Request) {
		if !hasRefused.Swap(true) {
			w.WriteHeader(status)
			return
		}
		fmt.Fprint(w, map[string]string{"1": "+a\n", "2": "+\xff\n"}[r.PathValue("step")])
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return skerry.New(server.URL, "key")
}

func checkContents(t *testing.T, path string) {
	db, err := sql.Open("sqlite", path)
	storedtest.Check(t, err)
	defer db.Close()
	for query, want := range map[string]string{
		"PRAGMA integrity_check":                                            "ok",
		"PRAGMA user_version":                                               "1",
		"SELECT sandbox_id || current_step FROM timeline":                   "box1",
		"SELECT input FROM steps WHERE step = 1":                            "'); DROP\x00é",
		"SELECT started_at || (results ->> 0) FROM steps WHERE checkpoint":  "2026-01-02T03:04:05.000Z42",
		"SELECT step || checkpoint_note FROM steps WHERE NOT on_branch":     "2thinned",
		"SELECT step FROM steps WHERE coalesce(ended_at, exit_code) ISNULL": "3",
		"SELECT step || path || change || size || mode FROM files":          "1/aadded2644",
		"SELECT step || name || port || allowed FROM connections":           "1a.test4430",
		"SELECT group_concat(typeof(patch) || hex(patch)) FROM diffs":       "text2B610A,blob2BFF0A",
	} {
		var got string
		if err := db.QueryRowContext(t.Context(), query).Scan(&got); err != nil || got != want {
			t.Errorf("%s: got %q and %v, want %q", query, got, err, want)
		}
	}
}

func TestFixtures(t *testing.T) {
	storedtest.Each(t, "timeline-export", formatVersion, func(t *testing.T, dir string) {
		_, err := Export(t.Context(), gateway(t, http.StatusTooManyRequests), "box", filepath.Join(dir, "timeline.db"))
		storedtest.Check(t, err)
	}, func(t *testing.T, dir string) { checkContents(t, filepath.Join(dir, "timeline.db")) })
}

func TestAnExportReplacesAFileWholeOrNotAtAll(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a ?#%41 b")
	path := filepath.Join(dir, "out.db")
	storedtest.Check(t, os.Mkdir(dir, 0o700))
	storedtest.Check(t, os.WriteFile(path, []byte("old"), 0o600))

	_, err := Export(t.Context(), gateway(t, http.StatusServiceUnavailable), "box", path)
	if old, _ := os.ReadFile(path); skerry.StatusOf(err) != http.StatusServiceUnavailable || string(old) != "old" {
		t.Errorf("a failed export gave %v, and left %.20q", err, old)
	}
	summary, err := Export(t.Context(), gateway(t, http.StatusTooManyRequests), "box", path)
	storedtest.Check(t, err)
	left, err := os.ReadDir(dir)
	storedtest.Check(t, err)
	storedtest.Equal(t, []int{summary.Steps, len(left)}, []int{3, 1})
	plain := filepath.Join(t.TempDir(), "plain.db")
	storedtest.Check(t, os.Rename(path, plain))
	checkContents(t, plain)
}

func TestAnExportRefusesWhatItCannotReplace(t *testing.T) {
	dir := t.TempDir()
	storedtest.Check(t, os.WriteFile(filepath.Join(dir, "open.db-wal"), nil, 0o600))
	for path, want := range map[string]string{
		dir:                                 "not a regular file",
		"-":                                 "not a regular file",
		filepath.Join(dir, "open.db"):       "may have that database open",
		filepath.Join(dir, "no", "such.db"): "no such file",
	} {
		_, err := Export(t.Context(), gateway(t, http.StatusTooManyRequests), "box", path)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
