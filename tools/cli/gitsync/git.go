package gitsync

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/tools/cli/clip"
)

const (
	// maxListing bounds what one run of git prints. It is enough for two million paths.
	maxListing   = 256 << 20
	maxComplaint = 2 << 10
	// pipeDelay is how long the input of a git that has ended may stay silent.
	pipeDelay = 5 * time.Second
)

// quietSettings keep git from starting the user's hooks and daemons, and from writing beside a scratch index.
var quietSettings = []string{
	"-c", "core.hooksPath=" + os.DevNull,
	"-c", "core.fsmonitor=",
	"-c", "core.splitIndex=false",
	"-c", "core.untrackedCache=false",
	"-c", "core.safecrlf=false",
	"-c", "index.sparse=false",
}

// locatingVariable matches those that would point git at another repository, as they do inside a hook.
var locatingVariable = regexp.MustCompile(`^GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|` +
	`ALTERNATE_OBJECT_DIRECTORIES|NAMESPACE|PREFIX|SHALLOW_FILE|CONFIG|\w+_PATHSPECS)=`)

// A job is a series of runs of git. As with a bufio.Writer, the first failure stays, and later
// runs do nothing. So no step can act on the answer of one that has failed.
type job struct {
	ctx context.Context
	err error
}

// fail takes nil too.
func (j *job) fail(err error) {
	if j.err == nil {
		j.err = err
	}
}

// git runs the program in one repository.
type git struct {
	*job
	dir string
	env []string
}

// usersGit has the user's settings, but sees objects as they are stored, as the sandbox will.
func usersGit(j *job, dir string) git {
	env := slices.DeleteFunc(os.Environ(), locatingVariable.MatchString)
	return git{j, dir, env}.with("GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1", "GIT_GRAFT_FILE=")
}

// plainGit has nobody's settings, so no filter, remote or exception to fsck applies.
func plainGit(j *job, dir string) git {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") })
	return git{j, dir, env}.with("GIT_DIR="+dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull)
}

func (g git) with(variables ...string) git {
	g.env = slices.Concat(g.env, variables)
	return g
}

// A gitError has what git said, which may quote a sandbox.
type gitError struct {
	command, complaint string
	code               int
}

func (e *gitError) Error() string {
	return fmt.Sprintf("git %s failed with exit code %d: %s", e.command, e.code, e.complaint)
}

// stream leaves the job as it is, and so may run beside it.
func (g git) stream(in io.Reader, out io.Writer, args ...string) error {
	complaint := clip.New(maxComplaint)
	cmd := exec.CommandContext(g.ctx, "git", slices.Concat(quietSettings, args)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = g.dir, g.env, pipeDelay
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, complaint
	err := cmd.Run()
	if err != nil && g.ctx.Err() != nil {
		return context.Cause(g.ctx)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &gitError{args[0], strings.TrimSpace(complaint.String()), exit.ExitCode()}
	}
	return err
}

// raw returns all that git prints, or nothing after a failure.
func (g git) raw(input string, args ...string) string {
	if g.err != nil {
		return ""
	}
	var out listing
	err := g.stream(strings.NewReader(input), &out, args...)
	if out.overflowed {
		err = fmt.Errorf("there are too many files or objects: git %s lists over %d MiB", args[0], maxListing>>20)
	}
	if err != nil {
		g.fail(err)
		return ""
	}
	return out.text.String()
}

// feed is raw, without the last line's end.
func (g git) feed(input string, args ...string) string {
	return strings.TrimSuffix(g.raw(input, args...), "\n")
}

func (g git) run(args ...string) string { return g.feed("", args...) }

// ask is for the commands that answer no with exit code 1. It then returns "".
func (g git) ask(args ...string) string {
	if g.err != nil {
		return ""
	}
	answer := g.run(args...)
	if failure, ok := errors.AsType[*gitError](g.err); ok && failure.code == 1 {
		g.err = nil
	}
	return answer
}

// records is for the commands that end each with a NUL.
func (g git) records(args ...string) []string { return split(g.raw("", args...), "\x00") }

// store writes an object, and returns its ID.
func (g git) store(kind, content string) string {
	return g.feed(content, "hash-object", "-w", "--no-filters", "-t", kind, "--stdin")
}

// pipeTo gives what git prints to read, and ends git if that returns early.
func (g git) pipeTo(read func(io.Reader) error, input string, args ...string) {
	if g.err != nil {
		return
	}
	from, to := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := g.stream(strings.NewReader(input), to, args...)
		ended <- err
		to.CloseWithError(err)
	}()
	readErr := read(from)
	select {
	case err := <-ended: // this is the cause, if both have failed
		g.fail(err)
		g.fail(readErr)
	default:
		from.Close()
		g.fail(readErr)
		g.fail(<-ended)
	}
}

// split takes text whose every item ends with end.
func split(text, end string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, end), end)
}

// join is the reverse of split.
func join(items []string, end string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, end) + end
}

// A listing takes up to maxListing bytes.
type listing struct {
	text       strings.Builder
	overflowed bool
}

func (l *listing) Write(p []byte) (int, error) {
	if l.text.Len()+len(p) > maxListing {
		l.overflowed = true
		return 0, io.ErrShortWrite
	}
	return l.text.Write(p)
}
