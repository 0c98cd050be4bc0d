package setup

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"skerry.dev/skerry/tools/server/assets"
)

// A host has an empty lib and asset dir, and a mirror on loopback in place of the real ones.
type host struct {
	*testing.T
	cfg      Config
	assetDir string

	mu       sync.Mutex
	files    map[string]http.HandlerFunc
	requests int
}

func newHost(t *testing.T) *host {
	h := &host{T: t, assetDir: filepath.Join(t.TempDir(), "assets"), files: map[string]http.HandlerFunc{}}
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		handler := h.files[r.URL.Path]
		h.requests++
		h.mu.Unlock()
		if handler == nil {
			handler = http.NotFound
		}
		handler(w, r)
	}))
	t.Cleanup(mirror.Close)
	h.cfg = Config{
		Lib: assets.Dir(t.TempDir()), FirecrackerVersion: FirecrackerVersion, Progress: io.Discard,
		Mirrors: Mirrors{Firecracker: mirror.URL + "/fc", GeoIP: mirror.URL + "/geo/"},
	}
	h.enter()
	return h
}

// enter makes this the host whose asset dir is found.
func (h *host) enter() { h.Setenv("SKERRY_ASSETS", h.assetDir) }

func (h *host) handle(path string, handler http.HandlerFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.files[path] = handler
}

func (h *host) publish(path string, data []byte) {
	h.handle(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) })
}

// run has to succeed, and returns the parts that it changed.
func (h *host) run() (changed []assets.Part) {
	h.Helper()
	h.enter()
	parts, err := Run(h.Context(), h.cfg)
	h.check(err)
	for _, s := range parts {
		if s.Changed {
			changed = append(changed, s.Part)
		}
	}
	return changed
}

// fails checks that a run fails with those words, and changes nothing.
func (h *host) fails(words ...string) {
	h.Helper()
	h.enter()
	before := h.contents()
	_, err := Run(h.Context(), h.cfg)
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			h.Fatalf("got %v, want an error with %q", err, word)
		}
	}
	h.equal(h.contents(), before)
}

// contents describes every file in the asset dir and beside it.
func (h *host) contents() (lines []string) {
	h.Helper()
	h.check(filepath.WalkDir(filepath.Dir(h.assetDir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != "lock" {
			data, _ := os.ReadFile(path) // a link to a folder has none
			lines = append(lines, fmt.Sprintf("%s %.4x", path, sha256.Sum256(data)))
		}
		return err
	}))
	return lines
}

func (h *host) read(part assets.Part, name string) string {
	h.Helper()
	h.enter()
	data, err := os.ReadFile(h.cfg.Lib.File(part, name))
	h.check(err)
	return string(data)
}

func (h *host) mode(part assets.Part, name string) fs.FileMode {
	h.Helper()
	info, err := os.Stat(h.cfg.Lib.File(part, name))
	h.check(err)
	return info.Mode().Perm()
}

// write puts an executable file in the host's lib.
func (h *host) write(name, text string) {
	h.Helper()
	path := filepath.Join(string(h.cfg.Lib), name)
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(text), 0o755))
}

func (h *host) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) equal(got, want any) {
	h.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		h.Fatalf("got %v, want %v", got, want)
	}
}
