package skerry

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
)

// PauseOptions may be left out.
type PauseOptions struct {
	// FilesOnly drops the sandbox's memory and processes, so that it resumes with a boot.
	FilesOnly bool
}

// Pause returns once the sandbox is safe in the store, with the bytes that this
// added there. If it is paused already, the error's status is 409.
func (s *Sandbox) Pause(ctx context.Context, opts PauseOptions) (storedBytes int64, err error) {
	body := api.Pause{Memory: new(!opts.FilesOnly)}
	_, header, err := callWith[struct{}](ctx, s.client, http.MethodPost, s.path("/pause"), http.Header{}, body)
	storedBytes, _ = strconv.ParseInt(header.Get(api.HeaderStoredBytes), 10, 64) // zero if it is not known
	return storedBytes, err
}

// ConnectOptions may be left out.
type ConnectOptions struct {
	// Timeout is the least that the sandbox lives from now, in whole seconds.
	Timeout time.Duration
	// Reboot keeps only the files of a paused sandbox.
	Reboot bool
	// BypassPool restores a paused sandbox even if it is still frozen on its node.
	BypassPool bool
}

// Connect returns a running sandbox, and resumes it if it is paused.
func (c *Client) Connect(ctx context.Context, id string, opts ConnectOptions) (*Sandbox, error) {
	header := http.Header{}
	if opts.BypassPool {
		header.Set(api.HeaderPool, api.PoolBypass)
	}
	body := api.Connect{Timeout: seconds(opts.Timeout), Memory: new(!opts.Reboot)}
	return c.callForSandbox(ctx, http.MethodPost, "/v2/sandboxes/"+url.PathEscape(id)+"/connect", header, body)
}

// A Child is the outcome of one part of a fork. It has a Sandbox or an Err.
type Child struct {
	*Sandbox
	Err error
}

// Fork makes count copies of the sandbox, with its memory, that each live for timeout.
func (s *Sandbox) Fork(ctx context.Context, count int, timeout time.Duration) ([]Child, error) {
	body := api.Fork{Count: new(int64(count)), Timeout: seconds(timeout)}
	return fork(ctx, s.client, s.path("/fork"), body)
}

func fork(ctx context.Context, c *Client, path string, body api.Fork) ([]Child, error) {
	outcomes, header, err := callWith[[]api.Forked](ctx, c, http.MethodPost, path, http.Header{}, body)
	children := make([]Child, len(outcomes))
	for i, outcome := range outcomes {
		if outcome.Sandbox == nil {
			children[i].Err = outcome.Error
		} else {
			children[i].Sandbox = c.sandbox(*outcome.Sandbox, header)
		}
	}
	return children, err
}

// SnapshotOptions may be left out.
type SnapshotOptions struct {
	// Name passes to this snapshot from whichever has it.
	Name string
	// FilesOnly leaves out the sandbox's memory and processes.
	FilesOnly bool
}

// Snapshot saves the sandbox, which keeps running. The ID or name serves as a template.
func (s *Sandbox) Snapshot(ctx context.Context, opts SnapshotOptions) (api.Snapshot, error) {
	body := api.NewSnapshot{Name: opts.Name, Memory: new(!opts.FilesOnly)}
	return call[api.Snapshot](ctx, s.client, http.MethodPost, s.path("/snapshots"), body)
}

// DeleteSnapshot takes an ID or a name. Sandboxes that were started from it run on.
func (c *Client) DeleteSnapshot(ctx context.Context, snapshot string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/templates/"+url.PathEscape(snapshot), nil)
	return err
}

// Rollback replaces the sandbox's memory and files with those of a snapshot, which
// may be of another sandbox. Its ID and tokens stay.
func (s *Sandbox) Rollback(ctx context.Context, snapshot string) error {
	_, err := call[api.Sandbox](ctx, s.client, http.MethodPost, s.path("/rollback"), api.Rollback{SnapshotID: snapshot})
	return err
}

// Diff lists the files that have changed at or under a path. since is a snapshot,
// api.SinceFork, or empty for what the sandbox started from.
func (s *Sandbox) Diff(ctx context.Context, since, under string) (api.Diff, error) {
	query := url.Values{"since": {since}, "path": {under}}
	return call[api.Diff](ctx, s.client, http.MethodGet, s.path("/diff?"+query.Encode()), nil)
}

func (s *Sandbox) path(rest string) string { return "/sandboxes/" + s.SandboxID + rest }
