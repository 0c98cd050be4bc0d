package skerry

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"skerry.dev/skerry/proto/api"
)

// CreateOptions describe a new sandbox. All but Template may be left out.
type CreateOptions struct {
	Template string
	// Timeout is how long the sandbox lives, in whole seconds.
	Timeout  time.Duration
	Metadata map[string]string
	Env      map[string]string
	// Location is the user's, as "LAT,LON".
	Location string
	// IdempotencyKey makes it safe to repeat the create.
	IdempotencyKey string
	// BypassPool restores a new sandbox even if a warm one is ready.
	BypassPool bool
	// AutoPause pauses the sandbox at its timeout, and AutoResume wakes it for a call.
	AutoPause, AutoResume bool
	// Offline denies all that Network does not allow.
	Offline bool
	Network api.Network
	IAM     api.IAM
}

// A Sandbox is a handle on a sandbox.
type Sandbox struct {
	api.Sandbox
	Region  string
	Runtime string
	// FromPool says that Create was given a warm sandbox, or Connect a frozen one.
	FromPool bool

	client *Client
}

// Create starts a sandbox in the nearest region that can take it.
func (c *Client) Create(ctx context.Context, opts CreateOptions) (*Sandbox, error) {
	body := api.NewSandbox{TemplateID: opts.Template, Metadata: opts.Metadata, EnvVars: opts.Env, Timeout: seconds(opts.Timeout)}
	body.AutoPause, body.AutoResume.Enabled = opts.AutoPause, opts.AutoResume
	if body.Network, body.IAM = opts.Network, opts.IAM; opts.Offline {
		body.AllowInternetAccess = new(false)
	}
	header := http.Header{}
	if opts.Location != "" {
		header.Set(api.HeaderLocation, opts.Location)
	}
	if opts.IdempotencyKey != "" {
		header.Set(api.HeaderIdempotencyKey, opts.IdempotencyKey)
	}
	if opts.BypassPool {
		header.Set(api.HeaderPool, api.PoolBypass)
	}
	return c.sandbox(callWith[api.Sandbox](ctx, c, http.MethodPost, "/v2/sandboxes", header, body))
}

// seconds leaves out a time of zero.
func seconds(d time.Duration) *int64 {
	if d == 0 {
		return nil
	}
	return new(int64(d / time.Second))
}

// Get returns a sandbox, running or paused.
func (c *Client) Get(ctx context.Context, id string) (*Sandbox, error) {
	return c.sandbox(callWith[api.Sandbox](ctx, c, http.MethodGet, "/sandboxes/"+url.PathEscape(id), http.Header{}, nil))
}

func (c *Client) sandbox(info api.Sandbox, header http.Header, err error) (*Sandbox, error) {
	if err != nil {
		return nil, err
	}
	return &Sandbox{
		Sandbox: info, Region: header.Get(api.HeaderRegion), Runtime: header.Get(api.HeaderRuntime),
		FromPool: header.Get(api.HeaderPool) == api.PoolHit, client: c,
	}, nil
}

// List returns the tenant's sandboxes in the regions that answer, newest first.
func (c *Client) List(ctx context.Context) ([]api.Sandbox, error) {
	var all []api.Sandbox
	for token := ""; ; {
		page, header, err := callWith[[]api.Sandbox](ctx, c, http.MethodGet, "/v2/sandboxes?nextToken="+url.QueryEscape(token), http.Header{}, nil)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		if token = header.Get(api.HeaderNextToken); token == "" {
			return all, nil
		}
	}
}

// Kill ends the sandbox.
func (s *Sandbox) Kill(ctx context.Context) error {
	_, err := call[struct{}](ctx, s.client, http.MethodDelete, s.path(""), nil)
	return err
}

// SetTimeout makes the sandbox end that long from now, in whole seconds.
func (s *Sandbox) SetTimeout(ctx context.Context, timeout time.Duration) error {
	body := api.Timeout{Timeout: new(int64(timeout / time.Second))}
	_, err := call[struct{}](ctx, s.client, http.MethodPost, s.path("/timeout"), body)
	return err
}
