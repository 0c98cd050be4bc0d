package templates

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	maxLogPage = 1000
	// maxBuilderReply has room for such a page.
	maxBuilderReply = 8 << 20
	logTimeout      = 3 * time.Second
	// buildLag is how long a build that another gateway has recorded may take to be known here.
	buildLag = time.Second
)

func describeBuild(t catalog.Template, b *directorypb.Build) api.Build {
	d := api.Build{
		BuildID:     b.Id,
		Status:      catalog.BuildStatus(b),
		Queued:      b.Queued,
		Tags:        t.TagsOf(b),
		CreatedAt:   describe.Time(b.CreatedUnixMs),
		UpdatedAt:   describe.Time(max(b.CreatedUnixMs, b.FinishedUnixMs)),
		CPUCount:    b.Spec.Cpus,
		MemoryMB:    b.Spec.MemoryMb,
		DiskSizeMB:  b.Spec.DiskMb,
		EnvdVersion: api.EnvdVersion,
	}
	if b.Outcome != nil {
		d.FinishedAt = &d.UpdatedAt
	}
	return d
}

// findBuild returns the one that the path names. It waits a moment for one that another gateway
// may have just recorded.
func (h *Handlers) findBuild(c echo.Context) (catalog.Template, *directorypb.Build, error) {
	ctx, cancel := context.WithTimeout(c.Request().Context(), buildLag)
	defer cancel()
	id := c.Param("build")
	for {
		version := h.Directory.Current().Version
		t, _, err := h.findOwnTemplate(c, httpx.PathID(c))
		if b := t.Build(id); err == nil && b != nil {
			return t, b, nil
		}
		if uuid.Validate(id) == nil && h.Directory.Await(ctx, version+1) == nil {
			continue
		}
		if err == nil {
			err = api.Errorf(http.StatusNotFound, "template %s has no build %.80q", t.GetName(), id)
		}
		return t, nil, err
	}
}

// history returns a page of a template's builds, from the newest.
func (h *Handlers) history(c echo.Context) (catalog.Template, []api.Build, error) {
	t, _, err := h.Catalog.Template(c, httpx.PathID(c))
	if err != nil {
		return t, nil, err
	}
	limit, after, err := httpx.ReadPage(c, httpx.MaxPage)
	if err != nil {
		return t, nil, err
	}
	// passes is true of every build if the parameter is absent.
	passes := func(parameter string, matches func(string) bool) bool {
		wanted := httpx.QueryList(c, parameter)
		return len(wanted) == 0 || slices.ContainsFunc(wanted, func(s string) bool { return matches(strings.ToLower(s)) })
	}
	var builds []*directorypb.Build
	for _, b := range t.Builds {
		hasStatus := func(status string) bool { return status == catalog.BuildStatus(b) }
		hasTag := func(tag string) bool { return t.Tags[tag].GetBuildId() == b.Id }
		if httpx.IsAfter(b, after) && passes("statuses", hasStatus) && passes("tags", hasTag) {
			builds = append(builds, b)
		}
	}
	slices.SortFunc(builds, httpx.NewestFirst)
	return t, httpx.PageOf(c, builds, limit, func(b *directorypb.Build) api.Build { return describeBuild(t, b) }), nil
}

func (h *Handlers) listBuilds(c echo.Context) error {
	_, builds, err := h.history(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, builds)
}

func (h *Handlers) getTemplateWithBuilds(c echo.Context) error {
	t, builds, err := h.history(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, api.TemplateWithBuilds{TemplateInfo: describeTemplate(t), Builds: builds})
}

func (h *Handlers) getBuildStatus(c echo.Context) error {
	t, b, err := h.findBuild(c) // ahead of the log, which is then whole if the build has ended
	if err != nil {
		return err
	}
	limit, _, err := httpx.ReadPage(c, maxLogPage)
	if err != nil {
		return err
	}
	offset := cmp.Or(c.QueryParam("logsOffset"), "0")
	level := c.QueryParam("level")
	if _, err := strconv.ParseUint(offset, 10, 31); err != nil {
		return httpx.BadRequest("logsOffset must be the number of entries that have been read")
	}
	if level != "" && !slices.Contains(buildpb.Levels, level) {
		return httpx.BadRequest("level must be one of %s", strings.Join(buildpb.Levels, ", "))
	}
	status := api.BuildStatus{
		TemplateID: t.Name,
		BuildID:    b.Id,
		Status:     catalog.BuildStatus(b),
		Queued:     b.Queued,
		Logs:       []string{},
		LogEntries: []api.BuildLogLine{},
	}
	if b.State == directorypb.Build_STATE_FAILED {
		status.Reason = &api.BuildFailure{Message: b.Outcome.Failure, Step: b.Outcome.FailedStep}
	}

	ctx, cancel := context.WithTimeout(c.Request().Context(), logTimeout)
	defer cancel()
	query := url.Values{"offset": {offset}, "limit": {strconv.Itoa(limit)}, "level": {level}}
	log := &buildpb.Log{}
	data, err := h.askBuilder(ctx, b, http.MethodGet, buildpb.LogPath+b.Id+"?"+query.Encode(), nil)
	if err == nil {
		err = proto.Unmarshal(data, log)
	} else if b.Outcome != nil || h.isLed(b.Region) { // the leader says so if the node stays away
		err = nil
	}
	if err != nil {
		return err
	}
	for _, line := range log.Lines {
		status.Logs = append(status.Logs, line.Text)
		status.LogEntries = append(status.LogEntries, api.BuildLogLine{
			Timestamp: describe.Time(line.UnixMs),
			Level:     line.Level,
			Message:   line.Text,
			Step:      line.Step,
		})
	}
	return c.JSON(http.StatusOK, status)
}

// isLed reports whether a region is likely to have a leader.
func (h *Handlers) isLed(name string) bool {
	region := h.Router.Region(name)
	return region != nil && !region.Absent()
}

// askBuilder calls a build's node, and returns the body of a success.
func (h *Handlers) askBuilder(
	ctx context.Context, b *directorypb.Build, method, path string, body io.Reader,
) ([]byte, error) {
	unreachable := func(err error) error {
		return api.Errorf(http.StatusServiceUnavailable,
			"node %s of region %s, which has the build, did not answer; build again: %v", b.Node, b.Region, err)
	}
	req, err := http.NewRequestWithContext(ctx, method, "https://"+b.Address+path, body)
	if err != nil {
		return nil, err
	}
	resp, err := h.Nodes.Get(nodeclient.Node{Region: b.Region, Name: b.Node, Address: b.Address}).RoundTrip(req)
	if err != nil {
		return nil, unreachable(err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxBuilderReply))
	if err != nil {
		return nil, unreachable(err)
	}
	if resp.StatusCode == http.StatusOK {
		return data, nil
	}
	refusal := new(api.Error)
	if err := json.Unmarshal(data, refusal); err != nil {
		return nil, unreachable(err)
	}
	return nil, refusal
}
