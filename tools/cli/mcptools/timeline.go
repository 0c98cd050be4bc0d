package mcptools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/clip"
	"skerry.dev/skerry/tools/cli/steptext"
)

const (
	defaultListedSteps = 30
	maxListedSteps     = 500
)

func addTimelineTools(server *mcp.Server) {
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	addTool(server, &mcp.Tool{
		Name:        "read_timeline",
		Title:       "Read a sandbox's timeline",
		Annotations: readOnly,
		Description: "List the latest steps of a sandbox's timeline, oldest first. " +
			"Each call of run_code, run_command and write_file is a step.",
	}, readTimeline)
	addTool(server, &mcp.Tool{
		Name:        "read_step",
		Title:       "Read a step",
		Annotations: readOnly,
		Description: "Return one step of the timeline: its input, output and outside connections, " +
			"and a diff of the files that it changed.",
	}, readStep)
	addTool(server, &mcp.Tool{
		Name:  "rewind_sandbox",
		Title: "Undo steps",
		Description: "Undo your last step, or go back to just after any step of the timeline. " +
			"Variables, files and running processes become what they were then. " +
			"What went out over the network, or into a mounted volume, is not undone. " +
			"The later steps are kept, so you can rewind to one of them to redo it.",
	}, within(rewindSandbox))
}

// idToRead returns the ID of a sandbox, which may be paused or have ended, or for "" that of the default one.
func (s *session) idToRead(ctx context.Context, id string, a *answer) (string, error) {
	if id != "" {
		return id, nil
	}
	sandbox, err := s.useDefault(ctx, a)
	if err != nil {
		return "", err
	}
	return sandbox.SandboxID, nil
}

type timelineInput struct {
	Limit  int    `json:"limit,omitempty" jsonschema:"how many steps: 30 by default, and at most 500"`
	Before uint64 `json:"before,omitempty" jsonschema:"list only steps with lower numbers than this"`
	inSandbox
}

type listedStep struct {
	Step    uint64 `json:"step"`
	Kind    string `json:"kind"`
	Input   string `json:"input"`
	Outcome string `json:"outcome"`
	Files   uint32 `json:"changed_files,omitempty"`
	Notes   string `json:"notes,omitempty"`
}

func readTimeline(ctx context.Context, c *caller, in timelineInput, a *answer) error {
	if in.Limit < 0 || in.Limit > maxListedSteps {
		return fmt.Errorf("limit must be from 1 to %d; use before for earlier steps", maxListedSteps)
	}
	id, err := c.idToRead(ctx, in.SandboxID, a)
	if err != nil {
		return err
	}
	outline, err := c.client.Timeline(id).Outline(ctx)
	if err != nil {
		return err
	}
	list := []listedStep{}
	var previous uint64
	for _, step := range outline.Steps {
		if in.Before != 0 && step.Step >= in.Before {
			break
		}
		list = append(list, listedStep{
			Step:    step.Step,
			Kind:    step.Kind,
			Input:   steptext.Gist(step),
			Outcome: steptext.Outcome(step),
			Files:   step.FileCount,
			Notes:   steptext.Notes(step, previous, outline.Current),
		})
		previous = step.Step
	}
	earlier := max(0, len(list)-cmp.Or(in.Limit, defaultListedSteps))
	return a.data(map[string]any{"steps": list[earlier:], "earlier_steps": earlier, "current_step": outline.Current})
}

type stepInput struct {
	Step uint64 `json:"step" jsonschema:"its number, from read_timeline"`
	inSandbox
}

func readStep(ctx context.Context, c *caller, in stepInput, a *answer) error {
	id, err := c.idToRead(ctx, in.SandboxID, a)
	if err != nil {
		return err
	}
	timeline := c.client.Timeline(id)
	step, err := timeline.Step(ctx, in.Step)
	if err != nil {
		return err
	}
	description := clip.New(maxStdoutBytes)
	_, _ = io.WriteString(description, steptext.Describe(step)) // it cannot fail
	a.output("", description)

	patch, err := timeline.Diff(ctx, in.Step)
	diff := clip.New(maxStdoutBytes)
	_, _ = diff.Write(patch)
	a.output("diff:\n", diff)
	return err
}

type rewindInput struct {
	Step *uint64 `json:"step,omitempty" jsonschema:"go back to just after this step, or for 0 to the start; leave it out to undo the last step"` //nolint:lll // a tag cannot be split
	inSandbox
}

func rewindSandbox(ctx context.Context, c *caller, sandbox *skerry.Sandbox, in rewindInput, a *answer) error {
	timeline := c.client.Timeline(sandbox.SandboxID)
	outline, err := timeline.Outline(ctx)
	if err != nil {
		return err
	}
	var undone string
	if in.Step == nil {
		last, err := lastCall(outline)
		if err != nil {
			return err
		}
		in.Step = &last.Parent
		undone = fmt.Sprintf("Undid step %d (%s: %s). ", last.Step, last.Kind, steptext.Gist(last))
	}
	wasMarked := c.isMarked(ctx, sandbox)
	if _, err := timeline.Rewind(ctx, *in.Step); err != nil {
		return err
	}
	if wasMarked { // the state may be from before the mark
		c.remember(ctx, sandbox)
	}
	a.textf("%sThe sandbox is as it was just after step %d. To take that back, rewind to step %d.",
		undone, *in.Step, outline.Current)
	return nil
}

// lastCall returns the step with which the sandbox's last call began. That is its current step, unless
// that is the input or the exit of a command, and nothing else has happened since the command started.
func lastCall(outline skerry.Outline) (api.TimelineStep, error) {
	find := func(number uint64) (api.TimelineStep, bool) {
		i := slices.IndexFunc(outline.Steps, func(s api.TimelineStep) bool { return s.Step == number })
		if i < 0 {
			return api.TimelineStep{}, false
		}
		return outline.Steps[i], true
	}
	current, ok := find(outline.Current)
	if !ok {
		return current, errors.New("there is no step to undo; read_timeline lists the steps that you can rewind to")
	}
	for step := current; ok && current.StartedIn != 0; step, ok = find(step.Parent) {
		if step.Step == current.StartedIn {
			return step, nil
		}
		if step.StartedIn != current.StartedIn {
			break
		}
	}
	return current, nil
}
