package console

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

// The page and its files are the same for everybody, and have no data: the page asks for a key,
// and sends that with each call. `make build` puts static/xterm and static/sdk there, and the
// page does without them.
var (
	//go:embed page.html
	page string
	//go:embed static
	files embed.FS
)

// policy goes by a nonce, and never by 'self': a signed URL serves a sandbox's files from
// this origin. With no trusted type for HTML, a browser refuses to parse any string as HTML.
// xterm.js needs style attributes for true colour. The playground's worker can carry no nonce, so
// it goes by its path; a browser takes a worker only from the page's own host anyway.
const policy = "default-src 'none'; script-src 'nonce-NONCE'; style-src 'nonce-NONCE'; " +
	"style-src-attr 'unsafe-inline'; img-src 'self'; connect-src 'self'; " +
	"worker-src *:*/console/static/" + workerFile + "; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types isolate-worker"

// The worker has a policy of its own. It may compile the engine, and can reach nothing.
const (
	workerFile   = "sdk/worker.js"
	workerPolicy = "default-src 'none'; script-src 'wasm-unsafe-eval'; frame-ancestors 'none'"
)

// The host's own table may be wrong, or lack some of these.
var mediaTypes = map[string]string{
	".js":  "text/javascript; charset=utf-8",
	".css": "text/css; charset=utf-8",
	".svg": "image/svg+xml",
	".txt": "text/plain; charset=utf-8",
}

// isolate keeps a response from other origins. Sandboxes' hosts are usually of the same site.
func isolate(header http.Header) {
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
}

// servePage sends the one page.
func servePage(w http.ResponseWriter) {
	nonce, header := rand.Text(), w.Header()
	isolate(header)
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", strings.ReplaceAll(policy, "NONCE", nonce))
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Origin-Agent-Cluster", "?1")
	header.Set("Referrer-Policy", "no-referrer")
	_, _ = w.Write([]byte(strings.ReplaceAll(page, "NONCE", nonce))) // fails only if the client has left
}

// serveFile sends one of the page's files. If there is none of that name, it sends
// nothing and returns false.
func serveFile(w http.ResponseWriter, r *http.Request, name string) bool {
	data, err := files.ReadFile("static/" + name)
	mediaType := mediaTypes[path.Ext(name)]
	if err != nil || mediaType == "" {
		return false
	}
	header := w.Header()
	isolate(header)
	if name == workerFile {
		header.Set("Content-Security-Policy", workerPolicy)
	}
	header.Set("Content-Type", mediaType)
	header.Set("Cache-Control", "no-cache") // so an upgrade shows at once
	header.Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	return true
}
