// Package timelinepb has the stored form of a sandbox's timeline.
package timelinepb

import (
	"fmt"
	"time"

	"skerry.dev/skerry/proto/api"
)

// Public returns what users see of a step, except what only its timeline knows: its checkpoint and its branch.
func (s *Step) Public() api.TimelineStep {
	step := api.TimelineStep{
		Step: s.Number, Parent: s.Parent, Kind: s.Kind, Status: s.Status,
		StartedAt: time.UnixMilli(s.StartedUnixMs).UTC(),

		Input: s.Input, Language: s.Language, Context: s.Context, User: s.User, Cwd: s.Cwd,
		Variables: s.Variables, PID: s.Pid, StartedIn: s.StartedIn,

		Stdout: s.Stdout, Stderr: s.Stderr, Results: s.Results, Error: s.Error, ExitCode: s.ExitCode,

		Files: []api.StepFile{}, FileCount: s.FileCount, FilesError: s.FilesError, Connections: []api.Contact{},
		Overlaps: s.Overlaps, Running: s.Running, Truncated: s.Truncated,
	}
	if s.EndedUnixMs != 0 {
		step.EndedAt = time.UnixMilli(s.EndedUnixMs).UTC()
	}
	for _, f := range s.Files {
		step.Files = append(step.Files, api.StepFile{
			Path: f.Path, Change: f.Change, Type: f.Type, From: f.From,
			Size: f.Size, Mode: fmt.Sprintf("%04o", f.Mode), Omitted: f.Omitted,
		})
	}
	for _, c := range s.Connections {
		step.Connections = append(step.Connections, api.Contact{
			Protocol: c.Protocol, Name: c.Name, Address: c.Address, Port: c.Port,
			Allowed: c.Allowed, Rule: c.Rule, Problem: c.Problem, Count: c.Count,
			First: time.UnixMilli(c.FirstUnixMs).UTC(), Last: time.UnixMilli(c.LastUnixMs).UTC(),
		})
	}
	return step
}
