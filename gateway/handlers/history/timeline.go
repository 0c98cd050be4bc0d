package history

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/timelinepb"
)

const (
	// A page ends early once it has so much JSON. A client that gives no limit may not know of pages, and gets more.
	pageBytes      = 4 << 20
	wholeListBytes = 32 << 20
	// briefInput is how many characters of its input a brief step has.
	briefInput = 200
	// maxDiffBytes is well above what a node keeps.
	maxDiffBytes = 16 << 20

	timelineTimeout = time.Minute
	restartPoll     = 100 * time.Millisecond
)

// Timeline serves a page of the steps of the sandbox in the path, oldest first.
func (h *Handlers) Timeline(c echo.Context) error {
	limit, after, err := httpx.ReadPage(c, api.MaxTimelinePage)
	if err != nil {
		return err
	}
	brief, err := httpx.QueryBool(c, "brief", false)
	if err != nil {
		return err
	}
	room := pageBytes
	if c.QueryParam("limit") == "" {
		room = wholeListBytes
	}
	req := &timelinepb.ReadRequest{From: uint64(max(after.GetStartedUnixMs(), 0)) + 1, Limit: uint32(limit)}
	list := []json.RawMessage{}
	err = h.readSteps(c, req, func(step api.TimelineStep, isLast bool) bool {
		if brief {
			step = abridge(step)
		}
		data, _ := json.Marshal(step) // it has only text, numbers and times
		list = append(list, data)
		room -= len(data)
		isFull := room <= 0 || len(list) == limit
		if isFull && !isLast {
			httpx.SetNextToken(c, int64(step.Step), "step")
		}
		return !isFull
	})
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, list)
}

func abridge(step api.TimelineStep) api.TimelineStep {
	step.Input = fmt.Sprintf("%.*s", briefInput, step.Input)
	step.Stdout, step.Stderr, step.Error = "", "", ""
	step.Results, step.Running = nil, nil
	step.Files, step.Connections = []api.StepFile{}, []api.Contact{}
	return step
}

// Step serves the step in the path.
func (h *Handlers) Step(c echo.Context) error {
	req, err := requestForStep(c)
	if err != nil {
		return err
	}
	var found api.TimelineStep
	err = h.readSteps(c, req, func(step api.TimelineStep, _ bool) bool {
		found = step
		return false
	})
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, found)
}

// StepDiff serves the unified diff of the step in the path.
func (h *Handlers) StepDiff(c echo.Context) error {
	req, err := requestForStep(c)
	if err != nil {
		return err
	}
	req.Diff = true
	var patch []byte
	err = h.readTimeline(c, req, func(body io.Reader) (err error) {
		patch, err = io.ReadAll(io.LimitReader(body, maxDiffBytes))
		return err
	})
	if err != nil {
		return err
	}
	httpx.Distrust(c.Response())
	return c.Blob(http.StatusOK, echo.MIMETextPlainCharsetUTF8, patch)
}

func (h *Handlers) deleteTimeline(c echo.Context) error {
	remove := router.Once(failure.NotFound, schedulerpb.SchedulerClient.DeleteTimeline)
	if _, _, err := calls.Timeline(c, h.Router, calls.Ref(c), remove); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func requestForStep(c echo.Context) (*timelinepb.ReadRequest, error) {
	step, err := strconv.ParseUint(c.Param("step"), 10, 64)
	if err != nil || step > math.MaxInt64 {
		return nil, httpx.BadRequest("a step is a whole number from 1 on, and not %.40q", c.Param("step"))
	}
	return &timelinepb.ReadRequest{From: step, Exact: true}, nil
}

// readSteps visits those that a request asks for, until visit returns false. isLast is true of the timeline's last.
func (h *Handlers) readSteps(
	c echo.Context, req *timelinepb.ReadRequest, visit func(step api.TimelineStep, isLast bool) bool,
) error {
	return h.readTimeline(c, req, func(body io.Reader) error {
		r, page := bufio.NewReader(body), &timelinepb.Page{}
		if err := protodelim.UnmarshalFrom(r, page); err != nil {
			return err
		}
		c.Response().Header().Set(api.HeaderStep, strconv.FormatUint(page.Head, 10))
		for i := range page.Steps {
			shown := &timelinepb.Shown{}
			if err := protodelim.UnmarshalFrom(r, shown); err != nil {
				return err
			}
			if !visit(shown.Public(), i == page.Steps-1 && !page.More) {
				break
			}
		}
		return nil
	})
}

// readTimeline has a node answer a request for the sandbox in the path. It waits for one that is restarting.
func (h *Handlers) readTimeline(c echo.Context, req *timelinepb.ReadRequest, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(c.Request().Context(), timelineTimeout)
	defer cancel()
	for began := time.Now(); ; time.Sleep(restartPoll) {
		_, to, err := calls.Timeline(c, h.Router, calls.Ref(c), schedulerpb.SchedulerClient.GetTimeline)
		if err != nil {
			return err
		}
		req.Ref = to.Ref
		resp, err := h.askForTimeline(ctx, to.Route, req)
		if err == nil {
			defer resp.Body.Close()
			return readAnswer(resp, req, to.Route.GetNode(), read)
		}
		wait := nodeclient.QuietWait
		if to.Route.GetNodeRestarting() {
			wait = nodepb.RestartWait
		}
		if time.Since(began) > wait || ctx.Err() != nil {
			return api.Errorf(http.StatusServiceUnavailable, "node %s is unreachable; try again", to.Route.GetNode())
		}
	}
}

func (h *Handlers) askForTimeline(
	ctx context.Context, to *router.Route, req *timelinepb.ReadRequest,
) (*http.Response, error) {
	data, err := proto.Marshal(req)
	if err != nil {
		return nil, err
	}
	target := "https://" + to.GetAddress() + nodepb.TimelinePath
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return h.Nodes.Get(nodeclient.NodeOf(to)).RoundTrip(r)
}

func readAnswer(resp *http.Response, req *timelinepb.ReadRequest, node string, read func(io.Reader) error) error {
	var cause string
	switch resp.StatusCode {
	case http.StatusOK:
		err := read(resp.Body)
		if err == nil {
			return nil
		}
		cause = err.Error()
	case http.StatusGone:
		return api.Errorf(http.StatusNotFound, "%s", api.NoSuchStep(req.From))
	default:
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10)) // it only adds to the message
		cause = string(bytes.TrimSpace(text))
	}
	return api.Errorf(http.StatusServiceUnavailable, "node %s could not read the timeline: %s; try again", node, cause)
}
