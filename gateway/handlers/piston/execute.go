package piston

import (
	"fmt"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

func (h *Handlers) execute(c echo.Context) error {
	var body request
	// Piston passes over fields that it does not know, so its clients may send some.
	if err := httpx.ReadForeignJSON(c, &body, maxBodyBytes); err != nil {
		return err
	}
	j, err := readJob(body.job())
	if err != nil {
		return err
	}
	result, err := h.runJob(c, j)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, result)
}

// runJob returns once the job's sandbox is gone, so that a client's next job finds room in its quota.
func (h *Handlers) runJob(c echo.Context, j *job) (*api.PistonResult, error) {
	batch, err := j.batch()
	if err != nil {
		return nil, err
	}
	known, isKnown := h.knownVersions(auth.TenantOf(c))
	if isKnown && !j.accepts(known) {
		return nil, j.errUnknown()
	}
	runTime := timeFor(batch)
	if !isKnown {
		runTime += probeTime
	}
	box, err := h.start(c, runTime)
	if err != nil {
		return nil, err
	}
	defer box.kill()
	if !isKnown {
		known, err = h.probeVersions(c, box)
		if err != nil {
			return nil, err
		}
		if !j.accepts(known) {
			return nil, j.errUnknown()
		}
	}

	stages, err := box.run(batch)
	if err != nil {
		return nil, err
	}
	// After a compiler's failure, Piston repeats that as the run.
	result := &api.PistonResult{
		Language: j.language.name,
		Version:  known[j.language.name].String(),
		Run:      describeStage(stages[len(stages)-1]),
	}
	if len(batch.Stages) > 1 {
		result.Compile = new(describeStage(stages[0]))
	}
	return result, nil
}

// endings has the status and the message for each limit.
var endings = map[guestpb.Limit]struct{ status, message string }{
	guestpb.LimitWallTime: {"TO", "Time limit exceeded (wall clock)"},
	guestpb.LimitCPUTime:  {"TO", "Time limit exceeded"},
	guestpb.LimitMemory:   {"SG", "Memory limit exceeded"},
	guestpb.LimitStdout:   {"OL", "stdout length exceeded"},
	guestpb.LimitStderr:   {"EL", "stderr length exceeded"},
}

func describeStage(r guestpb.StageResult) api.PistonStage {
	stage := api.PistonStage{
		Stdout:   string(r.Stdout),
		Stderr:   string(r.Stderr),
		Output:   string(r.Output),
		CPUTime:  r.CPUTime.Milliseconds(),
		WallTime: r.WallTime.Milliseconds(),
		Memory:   r.MemoryBytes,
	}
	switch ending, isOver := endings[r.Exceeded]; {
	case isOver:
		stage.Signal = new("SIGKILL")
		stage.Status = &ending.status
		stage.Message = &ending.message
	case r.Signal != 0:
		stage.Signal = &r.SignalName
		stage.Status = new("SG")
		stage.Message = new(fmt.Sprintf("Caught fatal signal %d", r.Signal))
	case r.ExitCode != 0:
		stage.Code = &r.ExitCode
		stage.Status = new("RE")
		stage.Message = new(fmt.Sprintf("Exited with error status %d", r.ExitCode))
	default:
		stage.Code = new(0)
	}
	if stage.Message != nil && r.Shortage != "" {
		*stage.Message += "; " + r.Shortage
	}
	return stage
}
