package skerry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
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
}

// A Sandbox is a handle on a running sandbox.
type Sandbox struct {
	api.Sandbox
	Region  string
	Runtime string
	// FromPool says that Create was given a warm sandbox.
	FromPool bool

	client *Client
}

// Create starts a sandbox in the nearest region that can take it.
func (c *Client) Create(ctx context.Context, opts CreateOptions) (*Sandbox, error) {
	body := api.NewSandbox{TemplateID: opts.Template, Metadata: opts.Metadata, EnvVars: opts.Env}
	if opts.Timeout != 0 {
		body.Timeout = new(int64(opts.Timeout / time.Second))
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

// Get returns a running sandbox.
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
	_, err := call[struct{}](ctx, s.client, http.MethodDelete, "/sandboxes/"+s.SandboxID, nil)
	return err
}

// SetTimeout makes the sandbox end that long from now, in whole seconds.
func (s *Sandbox) SetTimeout(ctx context.Context, timeout time.Duration) error {
	body := api.Timeout{Timeout: new(int64(timeout / time.Second))}
	_, err := call[struct{}](ctx, s.client, http.MethodPost, "/sandboxes/"+s.SandboxID+"/timeout", body)
	return err
}

// Snapshot saves the sandbox, which keeps running. The ID serves as a template.
func (s *Sandbox) Snapshot(ctx context.Context) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, s.client, http.MethodPost, "/sandboxes/"+s.SandboxID+"/snapshots", api.NewSnapshot{})
}

// DeleteSnapshot deletes a snapshot. Sandboxes that were started from it run on.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/templates/"+url.PathEscape(id), nil)
	return err
}

// An Execution is what a cell produced.
type Execution struct {
	Stdout, Stderr string
	// Value is the text of the cell's last expression, if it has one.
	Value string
	// Error is "Name: message" if the cell raised an exception.
	Error string
}

// RunCode runs a Python cell in the sandbox's default context.
func (s *Sandbox) RunCode(ctx context.Context, code string) (Execution, error) {
	header := http.Header{}
	header.Set(api.HeaderSandboxID, s.SandboxID)
	header.Set(api.HeaderSandboxPort, api.InterpreterPort)
	header.Set(api.HeaderAccessToken, s.EnvdAccessToken)
	resp, err := s.client.send(ctx, http.MethodPost, "/execute", header, map[string]string{"code": code})
	if err != nil {
		return Execution{}, err
	}
	defer resp.Body.Close()

	var result Execution
	var stdout, stderr strings.Builder
	lines := json.NewDecoder(http.MaxBytesReader(nil, resp.Body, maxReplyBytes))
	for {
		var line struct {
			Type, Text, Name, Value string
			Main                    bool `json:"is_main_result"`
		}
		err := lines.Decode(&line)
		switch {
		case errors.Is(err, io.EOF):
			result.Stdout, result.Stderr = stdout.String(), stderr.String()
			return result, nil
		case err != nil:
			return Execution{}, fmt.Errorf("reading the cell's output: %w", err)
		case line.Type == "stdout":
			stdout.WriteString(line.Text)
		case line.Type == "stderr":
			stderr.WriteString(line.Text)
		case line.Type == "result" && line.Main:
			result.Value = line.Text
		case line.Type == "error":
			result.Error = line.Name + ": " + line.Value
		}
	}
}
