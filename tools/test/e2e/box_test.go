//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
)

type options = skerry.CreateOptions

// A box is a sandbox, which is killed when its test ends.
type box struct {
	*skerry.Sandbox
	w world
}

func (w world) tryCreate(opts options) (box, error) {
	opts.Template = cmp.Or(opts.Template, api.TemplateBase)
	ctx, cancel := context.WithTimeout(w.Context(), 2*waitLimit)
	defer cancel()
	sandbox, err := retryInLab(func() (*skerry.Sandbox, error) { return w.client.Create(ctx, opts) })
	if err == nil {
		w.atEnd(sandbox.Kill)
	}
	return box{sandbox, w}, err
}

// retryInLab repeats a call in the lab, whose one emulated CPU can keep a scheduler
// or a node quiet for as long as it is waited for. An SDK would try again too.
func retryInLab[Reply any](call func() (Reply, error)) (Reply, error) {
	for tries := 0; ; tries++ {
		reply, err := call()
		quiet := err != nil && (strings.Contains(err.Error(), "silent") || strings.Contains(err.Error(), "did not answer"))
		if runtime != nodepb.Firecracker || !quiet || tries == 100 {
			return reply, err
		}
		time.Sleep(time.Second)
	}
}

// atEnd removes something when the test ends.
func (w world) atEnd(remove func(context.Context) error) {
	w.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = remove(ctx) // the test may have ended it, or its region
	})
}

func (w world) create(opts options) box {
	w.Helper()
	b, err := w.tryCreate(opts)
	w.check(err)
	return b
}

// listed returns the IDs of the tenant's sandboxes, sorted.
func (w world) listed() []string {
	w.Helper()
	list, err := w.client.List(w.Context())
	w.check(err)
	var ids []string
	for _, sandbox := range list {
		ids = append(ids, sandbox.SandboxID)
	}
	slices.Sort(ids)
	return ids
}

func idsOf(boxes ...box) (ids []string) {
	for _, b := range boxes {
		ids = append(ids, b.SandboxID)
	}
	slices.Sort(ids)
	return ids
}

// Do sends a request into the sandbox.
func (b box) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set(api.HeaderSandboxID, b.SandboxID)
	r.Header.Set(api.HeaderAccessToken, b.EnvdAccessToken)
	return http.DefaultClient.Do(r)
}

func (b box) processes() processpb.ProcessClient { return processpb.NewProcessClient(b, b.w.url()) }

func script(text string) *processpb.StartRequest {
	return &processpb.StartRequest{Process: &processpb.Config{Cmd: "bash", Args: []string{"-c", text}}}
}

// trySh returns what a script wrote to either stream.
func (b box) trySh(text string) (string, error) { return b.tryStart(script("exec 2>&1\n" + text)) }

func (b box) tryStart(req *processpb.StartRequest) (string, error) {
	ctx, cancel := context.WithTimeout(b.w.Context(), waitLimit)
	defer cancel()
	stream, err := b.processes().Start(ctx, req)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	var output []byte
	for stream.Receive() {
		output = append(output, stream.Msg().GetEvent().GetData().GetStdout()...)
	}
	return strings.TrimSpace(string(output)), stream.Err()
}

func (b box) sh(text string) string {
	b.w.Helper()
	output, err := b.trySh(text)
	b.w.check(err)
	return output
}

func (b box) tryPython(code string) (skerry.Execution, error) {
	ctx, cancel := context.WithTimeout(b.w.Context(), waitLimit)
	defer cancel()
	return b.RunCode(ctx, code)
}

// python returns the value of a cell that has to succeed.
func (b box) python(code string) string {
	b.w.Helper()
	result, err := b.tryPython(code)
	b.w.check(err)
	b.w.equal(result.Error, "")
	return result.Value
}

func (b box) tryPause() error {
	_, err := retryInLab(func() (int64, error) { return b.Pause(b.w.Context(), skerry.PauseOptions{}) })
	return err
}

func (b box) pause() {
	b.w.Helper()
	b.w.check(b.tryPause())
}

func (b box) tryResume(opts skerry.ConnectOptions) (box, error) {
	sandbox, err := retryInLab(func() (*skerry.Sandbox, error) {
		return b.w.client.Connect(b.w.Context(), b.SandboxID, opts)
	})
	return box{sandbox, b.w}, err
}

func (b box) resume() box {
	b.w.Helper()
	resumed, err := b.tryResume(skerry.ConnectOptions{})
	b.w.check(err)
	return resumed
}

// state is gone once the sandbox has been removed.
func (b box) state() string {
	b.w.Helper()
	sandbox, err := b.w.client.Get(b.w.Context(), b.SandboxID)
	if skerry.StatusOf(err) == http.StatusNotFound {
		return gone
	}
	b.w.check(err)
	return sandbox.State
}

// tryFork returns the children that started, and the errors of the others.
func (b box) tryFork(n int) (children []box, errs []error) {
	b.w.Helper()
	outcomes, err := b.Fork(b.w.Context(), n, time.Hour)
	b.w.check(err)
	b.w.equal(len(outcomes), n)
	for _, child := range outcomes {
		if child.Err != nil {
			errs = append(errs, child.Err)
			continue
		}
		b.w.atEnd(child.Kill)
		children = append(children, box{child.Sandbox, b.w})
	}
	return children, errs
}

func (b box) fork(n int) []box {
	b.w.Helper()
	children, errs := b.tryFork(n)
	b.w.check(errors.Join(errs...))
	return children
}

type reply struct {
	status int
	header http.Header
	body   string
}

// http sends a request with the API key. Headers are "Name: value", and an empty
// value removes one.
func (w world) http(method, path, body string, headers ...string) reply {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), waitLimit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, w.url()+path, strings.NewReader(body))
	w.check(err)
	req.Header.Set(api.HeaderAPIKey, w.env["E2B_API_KEY"])
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
		if value == "" {
			req.Header.Del(name)
		}
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp, err := http.DefaultClient.Do(req)
	w.check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	w.check(err)
	return reply{resp.StatusCode, resp.Header, string(text)}
}
