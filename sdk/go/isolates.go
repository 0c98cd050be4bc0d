package skerry

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/api"
)

// Isolates moves JavaScript isolates as portable snapshots, which a browser or another deployment can
// also make and resume.
type Isolates struct{ client *Client }

// Export writes an isolate's variables and files to w. The isolate goes on running.
func (i Isolates) Export(ctx context.Context, s *Sandbox, w io.Writer) error {
	resp, err := i.call(ctx, s, http.MethodGet, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(w, resp.Body)
	return err
}

// Import replaces an isolate's contexts and files with those of a portable snapshot. The
// isolate keeps its ID, size, variables of the environment and network. A refusal changes nothing.
func (i Isolates) Import(ctx context.Context, s *Sandbox, snapshot io.Reader) error {
	resp, err := i.call(ctx, s, http.MethodPut, snapshot)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// Create is Client.Create and Import. It leaves no sandbox if either fails. The
// template is api.TemplateIsolateJS by default.
func (i Isolates) Create(ctx context.Context, snapshot io.Reader, opts CreateOptions) (*Sandbox, error) {
	if opts.Name != "" || opts.Metadata[api.MetadataName] != "" {
		return nil, api.Errorf(http.StatusBadRequest,
			"a name may belong to a sandbox already; call Client.Create, and then Import to replace its state")
	}
	opts.Template = cmp.Or(opts.Template, api.TemplateIsolateJS)
	sandbox, err := i.client.Create(ctx, opts)
	if err != nil {
		return nil, err
	}
	if err := i.Import(ctx, sandbox, snapshot); err != nil {
		killCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = sandbox.Kill(killCtx) // or its timeout ends it
		return nil, err
	}
	return sandbox, nil
}

func (i Isolates) call(ctx context.Context, s *Sandbox, method string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, i.client.url+api.IsolateSnapshotPath, body)
	if err != nil {
		return nil, err
	}
	req.Header = s.guest().header(api.InterpreterPort)
	return i.client.do(req)
}
