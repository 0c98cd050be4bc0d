package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	maxLogPage = 1000
	// maxBuilderReply holds such a page.
	maxBuilderReply = 8 << 20
	logTimeout      = 3 * time.Second
	// buildLag is how long a build that another gateway has recorded may take to be known here.
	buildLag = time.Second
)

var buildStatuses = map[directorypb.Build_State]string{
	directorypb.Build_STATE_WAITING: api.BuildWaiting, directorypb.Build_STATE_BUILDING: api.BuildBuilding,
	directorypb.Build_STATE_READY: api.BuildReady, directorypb.Build_STATE_RETIRED: api.BuildReady, directorypb.Build_STATE_FAILED: api.BuildError,
}

func statusOf(b *directorypb.Build) string { return buildStatuses[b.State] }

func (t template) describeBuild(b *directorypb.Build) api.Build {
	d := api.Build{
		BuildID: b.Id, Status: statusOf(b), Tags: t.TagsOf(b), CreatedAt: timeOf(b.CreatedUnixMs), UpdatedAt: timeOf(max(b.CreatedUnixMs, b.FinishedUnixMs)),
		CPUCount: b.Spec.Cpus, MemoryMB: b.Spec.MemoryMb, DiskSizeMB: b.Spec.DiskMb, EnvdVersion: api.EnvdVersion,
	}
	if b.Outcome != nil {
		d.FinishedAt = &d.UpdatedAt
	}
	return d
}

// findBuild returns the one that the path names.
func (g *gateway) findBuild(c echo.Context) (template, *directorypb.Build, error) {
	ctx, cancel := context.WithTimeout(c.Request().Context(), buildLag)
	defer cancel()
	for id := c.Param("build"); ; {
		version := g.directory.Current().Version
		t, _, err := g.findOwnTemplate(c, pathID(c))
		if b := t.Build(id); err == nil && b != nil {
			return t, b, nil
		}
		if uuid.Validate(id) != nil || g.directory.Await(ctx, version+1) != nil {
			return t, nil, cmp.Or(err, error(api.Errorf(http.StatusNotFound, "template %s has no build %.80q", t.GetName(), id)))
		}
	}
}

// history returns a page of a template's builds, from the newest.
func (g *gateway) history(c echo.Context) (template, []api.Build, error) {
	t, _, err := g.findTemplate(c, pathID(c))
	if err != nil {
		return t, nil, err
	}
	limit, after, err := readPage(c, maxPageV2)
	if err != nil {
		return t, nil, err
	}
	filter := func(name string) []string {
		return strings.FieldsFunc(strings.ToLower(strings.Join(c.QueryParams()[name], ",")), func(r rune) bool { return r == ',' })
	}
	statuses, tags := filter("statuses"), filter("tags")
	builds := slices.DeleteFunc(slices.Clone(t.Builds), func(b *directorypb.Build) bool {
		return after != nil && newestFirst(b, position{after}) <= 0 || len(statuses) > 0 && !slices.Contains(statuses, statusOf(b)) ||
			len(tags) > 0 && !slices.ContainsFunc(tags, func(tag string) bool { return t.Tags[tag].GetBuildId() == b.Id })
	})
	slices.SortFunc(builds, newestFirst)
	return t, pageOf(c, builds, limit, t.describeBuild), nil
}

func (g *gateway) listBuilds(c echo.Context) error {
	_, builds, err := g.history(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, builds)
}

func (g *gateway) getTemplateWithBuilds(c echo.Context) error {
	t, builds, err := g.history(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, api.TemplateWithBuilds{TemplateInfo: t.describe(), Builds: builds})
}

func (g *gateway) getBuildStatus(c echo.Context) error {
	t, b, err := g.findBuild(c) // ahead of the log, which is then whole if the build has ended
	if err != nil {
		return err
	}
	limit, _, err := readPage(c, maxLogPage)
	if err != nil {
		return err
	}
	offset, level := cmp.Or(c.QueryParam("logsOffset"), "0"), c.QueryParam("level")
	if _, err := strconv.ParseUint(offset, 10, 31); err != nil {
		return badRequest("logsOffset must be the number of entries that have been read")
	}
	if level != "" && !slices.Contains(buildpb.Levels, level) {
		return badRequest("level must be one of %s", strings.Join(buildpb.Levels, ", "))
	}
	status := api.BuildStatus{TemplateID: t.Name, BuildID: b.Id, Status: statusOf(b), Logs: []string{}, LogEntries: []api.BuildLogLine{}}
	if b.State == directorypb.Build_STATE_FAILED {
		status.Reason = &api.BuildFailure{Message: b.Outcome.Failure, Step: b.Outcome.FailedStep}
	}

	ctx, cancel := context.WithTimeout(c.Request().Context(), logTimeout)
	defer cancel()
	query := url.Values{"offset": {offset}, "limit": {strconv.Itoa(limit)}, "level": {level}}
	log := &buildpb.Log{}
	data, err := g.askBuilder(ctx, b, http.MethodGet, buildpb.LogPath+b.Id+"?"+query.Encode(), nil)
	if err == nil {
		err = proto.Unmarshal(data, log)
	} else if b.Outcome != nil || g.isLed(b.Region) { // the leader says so if the node stays away
		err = nil
	}
	if err != nil {
		return err
	}
	for _, line := range log.Lines {
		status.Logs = append(status.Logs, line.Text)
		status.LogEntries = append(status.LogEntries, api.BuildLogLine{Timestamp: timeOf(line.UnixMs), Level: line.Level, Message: line.Text, Step: line.Step})
	}
	return c.JSON(http.StatusOK, status)
}

func (g *gateway) isLed(name string) bool {
	region := g.regions.Get(name)
	return region != nil && !region.Absent()
}

// askBuilder calls a build's node, and returns the body of a success.
func (g *gateway) askBuilder(ctx context.Context, b *directorypb.Build, method, path string, body io.Reader) ([]byte, error) {
	unreachable := func(err error) error {
		return api.Errorf(http.StatusServiceUnavailable, "node %s of region %s, which has the build, did not answer; build again: %v", b.Node, b.Region, err)
	}
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("https://%s%s", b.Address, path), body)
	if err != nil {
		return nil, err
	}
	resp, err := g.routes.node(&route{Region: b.Region, Node: b.Node, Address: b.Address}).transport.RoundTrip(req)
	if err != nil {
		return nil, unreachable(err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxBuilderReply))
	if refusal := new(api.Error); err == nil && resp.StatusCode != http.StatusOK {
		if err = json.Unmarshal(data, refusal); err == nil {
			return nil, refusal
		}
	}
	if err != nil {
		return nil, unreachable(err)
	}
	return data, nil
}
