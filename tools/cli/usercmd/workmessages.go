package usercmd

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"skerry.dev/skerry/tools/cli/gitsync"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/cli/work"
)

// maxListed is how many files or hosts a message names.
const maxListed = 20

// workMessages are what `skerry work` says around its command's output.
type workMessages struct {
	out           io.Writer
	dir, endpoint string
}

// line escapes what a sandbox may have put in its arguments.
func (m workMessages) line(format string, args ...any) {
	fmt.Fprintln(m.out, output.Printable(fmt.Sprintf(format, args...)))
}

var plainWord = regexp.MustCompile(`^[\w./:@+=-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// command returns one that the user can paste.
func (m workMessages) command(subcommand string, args ...string) string {
	if m.endpoint != "" {
		args = append([]string{"--endpoint", m.endpoint}, args...)
	}
	words := []string{"skerry", subcommand}
	for _, arg := range args {
		words = append(words, shellWord(arg))
	}
	return strings.Join(words, " ")
}

func (m workMessages) fetchCommand(run *work.Run) string {
	return m.command("work", m.dir, "--fetch", run.Sandbox.SandboxID)
}

// started says how to fetch now, since a process that is killed outright cannot.
func (m workMessages) started(run *work.Run, project gitsync.Project) {
	m.line("Sent %s of %s. If this is cut off, get the work with: %s",
		progress.Size(run.SentBytes), project.Root, m.fetchCommand(run))
}

func (m workMessages) finished(run *work.Run, report work.Report, err error) {
	if err != nil {
		output.Complain(m.out, fmt.Sprint("bringing the work back: ", err))
	} else {
		m.result(report)
	}
	if errors.Is(err, gitsync.ErrTooLarge) {
		m.line("To take it all the same, raise --max-result-mb.")
	}
	if report.StillRunning {
		m.line("The command is still running. Its sandbox pauses after %.0f minutes.", work.Life.Minutes())
	}
	if report.Kept {
		id := run.Sandbox.SandboxID
		m.line("Sandbox %s is kept, with the work in ~/%s.", id, gitsync.Dir)
		m.line("  Bring it back:  %s", m.fetchCommand(run))
		m.line("  Look at it:     %s", m.command("sandbox shell", id))
		m.line("  Throw it away:  %s", m.command("sandbox kill", id))
	}
}

func (m workMessages) result(report work.Report) {
	if len(report.Refused) > 0 {
		m.list("The sandbox was refused these hosts, which --allow-out can name:", report.Refused)
	}
	if report.Branch == "" {
		m.line("The command changed nothing, so there is no new branch.")
	} else {
		m.line("The work is on the branch %s, with %s and %s.",
			report.Branch, counted(report.Commits, "commit")+" of the command's", counted(report.Files, "changed file"))
	}
	if report.Branch != "" && report.Uncommitted {
		m.line("Your own uncommitted changes are its commit %.12s. To see the command's alone: git diff %.12[1]s %s",
			report.Base, shellWord(report.Branch))
	}
	m.list("These submodules have a branch of that name too:", report.Submodules)
	var held []string
	for _, file := range report.Held {
		held = append(held, fmt.Sprintf("%.200q: %s", file.Path, file.Reason))
	}
	m.list("These files are in "+gitsync.HeldDir+" on the branch, and not in their places. Read them first:", held)
	m.list("This was not brought back:", report.LeftBehind)
}

func (m workMessages) list(heading string, items []string) {
	if len(items) > 0 {
		m.line("%s", heading)
	}
	for _, item := range items[:min(len(items), maxListed)] {
		m.line("  %s", output.OneLine(item))
	}
	if len(items) > maxListed {
		m.line("  and %d more", len(items)-maxListed)
	}
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func (m workMessages) timeline(run *work.Run) {
	m.line("Its steps: %s", m.command("timeline", run.Sandbox.SandboxID))
}

func (m workMessages) forgotten(count int) { m.line("Deleted %s.", counted(count, "snapshot")) }
