package recorder

import (
	"cmp"
	"maps"
	"slices"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/node/recorder/patch"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/timelinepb"
)

// These bound the parts of a step that are not an excerpt or a patch.
const (
	maxLabelBytes  = 512
	maxVariables   = 100
	maxResults     = 100
	maxResultBytes = 64 << 10 // of all of them together
	maxConnections = 200
	maxOverlaps    = 100
	maxRunning     = 16
	// maxRunningBytes is of the input of each.
	maxRunningBytes = 200
)

// step describes a call as far as it has come. The caller holds mu.
func (c *Call) step(masker *mask.Masker) *timelinepb.Step {
	step := &timelinepb.Step{
		Kind: c.kind, Status: cmp.Or(c.status, api.StepRunning), StartedUnixMs: c.began.UnixMilli(),
		Language: masker.Prefix(c.language, maxLabelBytes), Context: masker.Prefix(c.context, maxLabelBytes),
		User: masker.Prefix(c.user, maxLabelBytes), Cwd: masker.Prefix(c.cwd, maxLabelBytes),
		StartedIn: c.startedIn, Overlaps: slices.Clone(c.overlaps),
	}
	for _, name := range c.variables {
		step.Variables = append(step.Variables, masker.Prefix(name, maxLabelBytes))
	}
	failure := c.failure
	if c.command != nil {
		step.Pid = c.command.pid
	}
	switch end := c.commandEnd(); {
	case end != nil:
		step.ExitCode = new(end.ExitCode)
		step.Status = api.StepOK
		if end.ExitCode != 0 {
			step.Status = api.StepFailed
		}
		if !end.Exited || end.GetError() != end.Status { // or it only repeats the exit code
			failure = excerptOf(end.GetError())
		}
	case c.kind == api.StepInput && c.status == "":
		step.Status = api.StepOK
		step.ExitCode = new(int32(0))
	case c.status == api.StepOK:
		step.ExitCode = new(int32(0))
	case c.status == api.StepFailed:
		step.ExitCode = new(int32(1))
	}

	show := func(field string, e *excerpt, mayGoOn bool) string {
		if e.isCut() {
			step.Truncated = append(step.Truncated, field)
		}
		return e.text(masker, mayGoOn)
	}
	mayGoOn := c.status != api.StepOK && c.status != api.StepFailed && c.commandEnd() == nil
	step.Input = show("input", c.input, c.kind == api.StepInput)
	step.Stdout = show("stdout", &c.output.stdout, mayGoOn)
	step.Stderr = show("stderr", &c.output.stderr, mayGoOn)
	step.Error = show("error", &failure, false)
	for _, result := range c.output.results {
		step.Results = append(step.Results, masker.Part(result.text, mask.Cuts{End: result.isCut}))
	}
	if c.output.areResultsCut {
		step.Truncated = append(step.Truncated, "results")
	}
	return step
}

// takeStep is step, and leaves what comes later to the next step of the same command or cell.
func (c *Call) takeStep(masker *mask.Masker) *timelinepb.Step {
	step := c.step(masker)
	c.output.restart()
	c.wasRunning = step.Status == api.StepRunning
	if cmd := c.command; cmd != nil {
		cmd.hasFinalStep = c.commandEnd() != nil
	}
	return step
}

// running returns the start of the input of all that runs beside c. The caller holds mu.
func (r *Recorder) running(c *Call, masker *mask.Masker) (inputs []string) {
	note := func(input *excerpt) {
		if len(inputs) < maxRunning {
			inputs = append(inputs, masker.Prefix(string(input.head), maxRunningBytes))
		}
	}
	for _, pid := range slices.Sorted(maps.Keys(r.commands)) {
		if other := r.commands[pid]; other != c.command && other.end == nil {
			note(other.line)
		}
	}
	for _, other := range r.open {
		if other.command == nil {
			note(other.input)
		}
	}
	return inputs
}

func addFiles(step *timelinepb.Step, p patch.Patch) *timelinepb.Diff {
	step.Files = p.Files
	step.FileCount = uint32(p.Count)
	if p.Count > len(p.Files) {
		step.Truncated = append(step.Truncated, "files")
	}
	if p.IsCut {
		step.Truncated = append(step.Truncated, "diff")
	}
	if len(p.Text) == 0 {
		return nil
	}
	return &timelinepb.Diff{Patch: p.Text}
}

// addConnections keeps the contacts of log, which may be nil.
func addConnections(step *timelinepb.Step, log *networkpb.Log, masker *mask.Masker) {
	contacts := log.GetContacts()
	if len(contacts) > maxConnections || log.GetDropped() > 0 {
		step.Truncated = append(step.Truncated, "connections")
	}
	step.Connections = contacts[:min(len(contacts), maxConnections)]
	for _, c := range step.Connections {
		c.Name = masker.String(c.Name)
		c.Address = masker.String(c.Address)
		c.Rule = masker.Prefix(c.Rule, maxLabelBytes)
		c.Problem = masker.Part(c.Problem, mask.Cuts{End: true})
		c.CoveredBy = ""
	}
}
