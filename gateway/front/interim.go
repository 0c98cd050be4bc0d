package front

import (
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// DefaultKeepAlive is well under the 30 to 100 s after which balancers cut a silent request.
const DefaultKeepAlive = 15 * time.Second

// KeepAlive sends an interim response (1xx) at each interval while a handler has not begun its
// answer. Balancers count that as activity, and clients skip it, so the real status still arrives.
// An interval of zero turns it off.
func KeepAlive(next http.Handler, interval time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := interimStatus(r)
		if interval == 0 || status == 0 {
			next.ServeHTTP(w, r)
			return
		}
		k := &keptAlive{ResponseWriter: w, header: w.Header().Clone(), status: status, interval: interval}
		if r.ContentLength != 0 {
			k.body.ReadCloser = r.Body
			r = new(*r)
			r.Body = &k.body
		}
		k.mu.Lock()
		k.timer = time.AfterFunc(interval, k.sendInterim)
		k.mu.Unlock()
		defer k.beginAnswer()
		next.ServeHTTP(k, r)
	})
}

// interimStatus returns the interim response that a request's sender will skip, or 0 if there is none.
func interimStatus(r *http.Request) int {
	agent := strings.ToLower(r.UserAgent())
	switch {
	case !r.ProtoAtLeast(1, 1), r.Header.Get("Upgrade") != "":
		return 0
	case r.Header.Get("Expect") != "": // net/http writes its own 100, under no lock that we could take
		return 0
	case looksLikeNginx(r):
		return 0
	case strings.HasPrefix(agent, "python-requests/"), strings.HasPrefix(agent, "python-urllib"):
		return http.StatusContinue // Python's http.client skips no other, and Node.js refuses this one
	default:
		return http.StatusProcessing
	}
}

// looksLikeNginx knows it by its usual settings. It takes an interim response for the final
// one, and would fail a call that its own timeout allows.
func looksLikeNginx(r *http.Request) bool {
	return r.Close || strings.EqualFold(r.Header.Get("Connection"), "upgrade") || r.Header.Get("X-Real-IP") != ""
}

// A keptAlive is a request's ResponseWriter.
type keptAlive struct {
	http.ResponseWriter
	status   int
	interval time.Duration
	body     watchedBody
	// header is the handler's until it answers, since an interim response reads the real
	// one. It is nil from then on. Only the handler changes it, under mu.
	header http.Header

	mu    sync.Mutex
	timer *time.Timer
}

func (k *keptAlive) sendInterim() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.header == nil {
		return
	}
	if !k.body.arriving.Swap(false) { // an upload is activity enough
		k.ResponseWriter.WriteHeader(k.status)
	}
	k.timer.Reset(k.interval)
}

func (k *keptAlive) beginAnswer() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.header == nil {
		return
	}
	k.timer.Stop()
	clear(k.ResponseWriter.Header())
	maps.Copy(k.ResponseWriter.Header(), k.header)
	k.header = nil
}

func (k *keptAlive) Header() http.Header {
	if k.header != nil {
		return k.header
	}
	return k.ResponseWriter.Header()
}

func (k *keptAlive) WriteHeader(status int) {
	k.beginAnswer()
	k.ResponseWriter.WriteHeader(status)
}

func (k *keptAlive) Write(p []byte) (int, error) {
	k.beginAnswer()
	return k.ResponseWriter.Write(p)
}

// FlushError is for http.ResponseController.
func (k *keptAlive) FlushError() error {
	k.beginAnswer()
	return http.NewResponseController(k.ResponseWriter).Flush()
}

func (k *keptAlive) Flush() { _ = k.FlushError() }

// Unwrap is for http.ResponseController.
func (k *keptAlive) Unwrap() http.ResponseWriter { return k.ResponseWriter }

// A watchedBody notes whether more of it is on its way.
type watchedBody struct {
	io.ReadCloser
	arriving atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.arriving.Store(err == nil)
	return n, err
}
