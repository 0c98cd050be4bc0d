// Package steptext describes the steps of a timeline in plain text, for people and for models.
// It escapes nothing: a caller that writes to a terminal has to.
package steptext

import (
	"cmp"
	"fmt"
	"net"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

// gistLength is in characters.
const gistLength = 60

// Gist returns the start of a step's input, on one line.
func Gist(step api.TimelineStep) string {
	line := strings.Join(strings.Fields(step.Input), " ")
	if cut := fmt.Sprintf("%.*s", gistLength, line); cut != line {
		return cut + "…"
	}
	return line
}

// Outcome says how a step has ended.
func Outcome(step api.TimelineStep) string {
	isProcess := step.Kind == api.StepCommand || step.Kind == api.StepTerminal || step.Kind == api.StepExit
	if isProcess && step.Status == api.StepFailed && step.ExitCode != nil {
		return fmt.Sprint("exit ", *step.ExitCode)
	}
	return step.Status
}

// Took is "-" for a call that is still in flight.
func Took(step api.TimelineStep) string {
	if step.EndedAt.IsZero() {
		return "-"
	}
	return step.EndedAt.Sub(step.StartedAt).Round(time.Millisecond).String()
}

// Notes says what sets a step apart in a list. previous is the step listed before it, and current is
// the one that the sandbox's state follows.
func Notes(step api.TimelineStep, previous, current uint64) string {
	var notes []string
	if step.Step == current {
		notes = append(notes, "current")
	}
	if step.Parent != previous {
		notes = append(notes, fmt.Sprint("follows ", step.Parent))
	}
	if !step.OnBranch {
		notes = append(notes, "undone")
	}
	if !step.Checkpoint {
		notes = append(notes, "no checkpoint")
	}
	return strings.Join(notes, ", ")
}

// Describe gives all that is known of a step but its diff. What came from the sandbox is
// indented, so that it cannot pass for a heading.
func Describe(step api.TimelineStep) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Step %d, after step %d: %s, %s\n", step.Step, step.Parent, step.Kind, Outcome(step))
	section := func(heading string, parts ...string) {
		body := strings.TrimRight(strings.ReplaceAll(strings.Join(parts, "\n"), "\r\n", "\n"), "\n")
		if body != "" {
			fmt.Fprintf(&text, "%s:\n  %s\n", heading, strings.ReplaceAll(body, "\n", "\n  "))
		}
	}
	section("Details", details(step)...)
	section("Input", step.Input)
	section("Stdout", step.Stdout)
	section("Stderr", step.Stderr)
	section("Results", step.Results...)
	section("Error", step.Error)
	section("Files", files(step)...)
	section("Connections", connections(step)...)
	section("Also running when it ended", step.Running...)
	return text.String()
}

func details(step api.TimelineStep) (lines []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
	}
	add(true, "started at %s", step.StartedAt.Format(time.RFC3339))
	add(!step.EndedAt.IsZero(), "took %s", Took(step))
	add(step.Language != "", "language %s", step.Language)
	add(step.User != "", "user %s", step.User)
	add(step.Cwd != "", "in %s", step.Cwd)
	add(len(step.Variables) > 0, "set the variables %s", strings.Join(step.Variables, ", "))
	add(step.StartedIn != 0, "belongs to the command of step %d", step.StartedIn)
	add(len(step.Overlaps) > 0, "overlaps the steps %v, which may have some of its changes", step.Overlaps)
	add(len(step.Truncated) > 0, "cut at a bound: %s", strings.Join(step.Truncated, ", "))
	add(!step.OnBranch, "undone: the sandbox's state does not come from it")
	add(!step.Checkpoint, "no checkpoint: %s", step.CheckpointNote)
	return lines
}

func files(step api.TimelineStep) (lines []string) {
	for _, file := range step.Files {
		line := fmt.Sprintf("%-8s %q", file.Change, file.Path)
		if file.From != "" {
			line += fmt.Sprintf(" from %q", file.From)
		}
		if file.Omitted != "" {
			line += fmt.Sprintf(" (not in the diff: %s)", file.Omitted)
		}
		lines = append(lines, line)
	}
	if more := int(step.FileCount) - len(step.Files); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	if step.FilesError != "" {
		lines = append(lines, "not known: "+step.FilesError)
	}
	return lines
}

func connections(step api.TimelineStep) (lines []string) {
	for _, contact := range step.Connections {
		host := cmp.Or(contact.Name, contact.Address)
		if contact.Port != 0 {
			host = net.JoinHostPort(host, fmt.Sprint(contact.Port))
		}
		outcome := "allowed"
		if !contact.Allowed {
			outcome = "refused: " + contact.Rule
		} else if contact.Problem != "" {
			outcome = "failed: " + contact.Problem
		}
		lines = append(lines, fmt.Sprintf("%s %s, %s", contact.Protocol, host, outcome))
	}
	return lines
}
