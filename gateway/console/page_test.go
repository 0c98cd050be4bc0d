package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func serve(name, etag string) (*httptest.ResponseRecorder, bool) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("If-None-Match", etag)
	return w, serveFile(w, r, name)
}

func TestOnlyThePagesOwnFilesMayRun(t *testing.T) {
	seen := map[string]bool{}
	for range 2 {
		w := httptest.NewRecorder()
		servePage(w)
		policy := w.Header().Get("Content-Security-Policy")
		match := regexp.MustCompile(`; script-src 'nonce-(\w{26,})';`).FindStringSubmatch(policy)
		if match == nil || seen[match[1]] {
			t.Fatalf("scripts should go by a fresh nonce alone: %s", policy)
		}
		seen[match[1]] = true
		for _, file := range regexp.MustCompile(`(?:href|src)="([^"]*)"`).FindAllStringSubmatch(w.Body.String(), -1) {
			if _, found := serve(strings.TrimPrefix(file[1], "/console/static/"), ""); !found {
				t.Errorf("the page loads %s, which is not embedded", file[1])
			}
		}
		if !strings.Contains(w.Body.String(), `<script type="module" nonce="`+match[1]+`"`) {
			t.Errorf("the page's script lacks the nonce: %s", w.Body)
		}
	}
}

func TestServesEveryFileAndNoOther(t *testing.T) {
	err := fs.WalkDir(files, "static", func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, "static/")
		w, found := serve(name, "")
		if found == entry.IsDir() {
			t.Errorf("%s: found is %v", path, found)
		} else if again, _ := serve(name, w.Header().Get("ETag")); found && again.Code != http.StatusNotModified {
			t.Errorf("%s: got %d for its own ETag", path, again.Code)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"", "absent.js", "../page.html", "../static/main.js"} {
		if _, found := serve(name, ""); found {
			t.Errorf("%q is served", name)
		}
	}
}
