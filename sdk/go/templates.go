package skerry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	// buildPoll is the pause after a page of a build's log that has nothing new.
	buildPoll      = 200 * time.Millisecond
	abandonTimeout = 3 * time.Second
)

// A TemplateBuild is all that a build of a template needs.
type TemplateBuild struct {
	api.NewBuild
	Recipe api.Recipe
	// Files write the tar archives that the recipe names, by their hashes. One is called
	// only if the deployment does not have it yet.
	Files map[string]func(io.Writer) error
}

// A BuildError is a build that has run, and failed.
type BuildError struct{ api.BuildFailure }

func (e *BuildError) Error() string { return "the build failed: " + e.Message }

func templatePath(name string) string { return "/templates/" + url.PathEscape(name) }

// StartBuild returns once the build is under way or queued. It then goes on without the client.
func (c *Client) StartBuild(ctx context.Context, b TemplateBuild) (api.RequestedBuild, error) {
	build, err := call[api.RequestedBuild](ctx, c, http.MethodPost, "/v3/templates", b.NewBuild)
	if err != nil {
		return build, err
	}
	for hash, write := range b.Files {
		path := templatePath(build.TemplateID) + "/files/" + url.PathEscape(hash)
		link, err := call[api.FileUpload](ctx, c, http.MethodGet, path, nil)
		if err == nil && !link.Present {
			err = putFiles(ctx, c, link.URL, write)
		}
		if err != nil {
			c.abandon(ctx, build)
			return build, fmt.Errorf("uploading the build's files: %w", err)
		}
	}
	path := "/v2" + templatePath(build.TemplateID) + "/builds/" + build.BuildID
	_, err = call[struct{}](ctx, c, http.MethodPost, path, b.Recipe)
	if err != nil {
		c.abandon(ctx, build)
	}
	return build, err
}

// abandon takes back a build that could not be started. Otherwise that is done after some hours.
func (c *Client) abandon(ctx context.Context, build api.RequestedBuild) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	_, _ = c.CancelBuilds(ctx, build.TemplateID, build.BuildID)
}

// CancelBuilds ends one build of a template, or if buildID is empty, all that have not ended. It
// returns their IDs. An identical build that has joined one of them goes on.
func (c *Client) CancelBuilds(ctx context.Context, template, buildID string) ([]string, error) {
	body := api.Cancellation{BuildID: buildID}
	cancelled, err := call[api.CancelledBuilds](ctx, c, http.MethodPost, templatePath(template)+"/cancel", body)
	return cancelled.BuildIDs, err
}

func putFiles(ctx context.Context, c *Client, link string, write func(io.Writer) error) error {
	body, w := io.Pipe()
	defer body.Close()
	go func() { w.CloseWithError(write(w)) }()
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, link, body)
	if err != nil {
		return err
	}
	resp, err := c.do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// FollowBuild passes on all of a build's log, and returns once that has ended. If the build
// has failed, the error is a *BuildError. onLine may be nil.
func (c *Client) FollowBuild(ctx context.Context, template, buildID string, onLine func(api.BuildLogLine)) error {
	offset := 0
	for {
		path := fmt.Sprintf("%s/builds/%s/status?logsOffset=%d", templatePath(template), url.PathEscape(buildID), offset)
		status, err := call[api.BuildStatus](ctx, c, http.MethodGet, path, nil)
		for _, line := range status.LogEntries {
			offset++
			if onLine != nil {
				onLine(line)
			}
		}
		switch {
		case err != nil:
			return err
		case len(status.LogEntries) > 0:
			continue
		case status.Reason != nil:
			return &BuildError{*status.Reason}
		case status.Status == api.BuildReady:
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(buildPoll):
		}
	}
}

// UsableTemplates returns the tenant's own, newest first, and then the operator's.
func (c *Client) UsableTemplates(ctx context.Context) ([]api.TemplateInfo, error) {
	own, err := call[[]api.TemplateInfo](ctx, c, http.MethodGet, "/templates", nil)
	if err != nil {
		return nil, err
	}
	shared, err := call[[]api.TemplateInfo](ctx, c, http.MethodGet, "/default-templates", nil)
	return append(own, shared...), err
}

// ImageTemplates returns the implicit templates of the images that creates have named, newest first.
func (c *Client) ImageTemplates(ctx context.Context) ([]api.TemplateInfo, error) {
	return call[[]api.TemplateInfo](ctx, c, http.MethodGet, "/image-templates", nil)
}

// TemplateBuilds describes a template with its latest builds, newest first.
func (c *Client) TemplateBuilds(ctx context.Context, name string) (api.TemplateWithBuilds, error) {
	return call[api.TemplateWithBuilds](ctx, c, http.MethodGet, templatePath(name), nil)
}

// TagTemplate gives tags to the build that target names, as NAME, NAME:TAG or NAME:BUILD.
func (c *Client) TagTemplate(ctx context.Context, target string, tags ...string) (api.AssignedTags, error) {
	return call[api.AssignedTags](ctx, c, http.MethodPost, "/templates/tags", api.NewTags{Target: target, Tags: tags})
}

// UntagTemplate removes tags.
func (c *Client) UntagTemplate(ctx context.Context, name string, tags ...string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/templates/tags", api.RemovedTags{Name: name, Tags: tags})
	return err
}

// DeleteTemplate leaves the template's sandboxes and their snapshots working.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, templatePath(name), nil)
	return err
}
