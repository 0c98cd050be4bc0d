package skerry

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
)

// A Timeline is a handle on the steps of a sandbox that was made with CreateOptions.Timeline.
// It also works while the sandbox is paused and, but for Rewind, for a time after it has ended.
type Timeline struct {
	client *Client
	path   string
}

// Timeline returns a handle on a sandbox's timeline. It makes no call.
func (c *Client) Timeline(sandboxID string) *Timeline {
	return &Timeline{client: c, path: "/sandboxes/" + url.PathEscape(sandboxID)}
}

// Steps goes through all steps, oldest first, and fetches pages as they are needed. An error ends it.
func (t *Timeline) Steps(ctx context.Context) iter.Seq2[api.TimelineStep, error] {
	return allPages[api.TimelineStep](ctx, t.client, t.path+"/timeline", stepPageQuery)
}

// stepPageQuery gives a limit, since only then are pages small enough for any bound on a reply.
func stepPageQuery() url.Values { return url.Values{"limit": {strconv.Itoa(api.MaxTimelinePage)}} }

// An Outline is a whole timeline in brief.
type Outline struct {
	// Steps are oldest first. They have only the start of their input, and no output, files or connections.
	Steps []api.TimelineStep
	// Current is the step that the sandbox's state follows. It is 0 before the first.
	Current uint64
}

// Outline lists all steps at little cost, whatever they have printed.
func (t *Timeline) Outline(ctx context.Context) (Outline, error) {
	var outline Outline
	query := stepPageQuery()
	query.Set("brief", "true")
	for {
		path := withQuery(t.path+"/timeline", query)
		steps, header, err := callWith[[]api.TimelineStep](ctx, t.client, http.MethodGet, path, http.Header{}, nil)
		if err != nil {
			return Outline{}, err
		}
		outline.Steps = append(outline.Steps, steps...)
		if outline.Current, err = strconv.ParseUint(header.Get(api.HeaderStep), 10, 64); err != nil {
			return Outline{}, fmt.Errorf("reading the header %s: %w", api.HeaderStep, err)
		}
		if header.Get(api.HeaderNextToken) == "" {
			return outline, nil
		}
		query.Set("nextToken", header.Get(api.HeaderNextToken))
	}
}

// Step returns one step.
func (t *Timeline) Step(ctx context.Context, step uint64) (api.TimelineStep, error) {
	return call[api.TimelineStep](ctx, t.client, http.MethodGet, fmt.Sprintf("%s/timeline/%d", t.path, step), nil)
}

// Diff returns what a step has changed in files, as a unified diff. That need not be UTF-8.
func (t *Timeline) Diff(ctx context.Context, step uint64) ([]byte, error) {
	header := http.Header{}
	header.Set(api.HeaderAPIKey, t.client.key)
	resp, err := t.client.send(ctx, http.MethodGet, fmt.Sprintf("%s/timeline/%d/diff", t.path, step), header, nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	patch, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, int64(t.client.maxReply)))
	if err != nil {
		return nil, fmt.Errorf("reading the diff of step %d: %w", step, err)
	}
	return patch, nil
}

// Rewind gives the sandbox the memory and files that it had just after a step, or for 0 before the first.
// Its ID and tokens stay, and the later steps are kept as a branch. It resumes a paused sandbox.
func (t *Timeline) Rewind(ctx context.Context, step uint64) (*Sandbox, error) {
	body := api.Rewind{Step: new(int64(step))}
	return t.client.callForSandbox(ctx, http.MethodPost, t.path+"/rewind", http.Header{}, body)
}

// Fork makes count sandboxes with the state that this one had just after a step. Each lives for timeout.
func (t *Timeline) Fork(ctx context.Context, step uint64, count int, timeout time.Duration) ([]Child, error) {
	body := api.Fork{Step: new(int64(step)), Count: new(int64(count)), Timeout: seconds(timeout)}
	return fork(ctx, t.client, t.path+"/fork", body)
}

// Delete removes the timeline of a sandbox that has ended. While the sandbox lives, the error's status is 409.
func (t *Timeline) Delete(ctx context.Context) error {
	_, err := call[struct{}](ctx, t.client, http.MethodDelete, t.path+"/timeline", nil)
	return err
}
