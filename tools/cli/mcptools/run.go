package mcptools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/clip"
)

const defaultCallTime = 5 * time.Minute

const (
	aboutCells = "Run code in a sandbox, like a notebook cell: variables, functions and imports last from call to call. "
	cutNotice  = " The middle of long output is left out, so write large results to files."
)

func addRunTools(server *mcp.Server) {
	addTool(server, &mcp.Tool{
		Name:  "run_code",
		Title: "Run code",
		Description: aboutCells +
			"It returns what was printed, the value of the last expression, and plots as images. " +
			"Python has numpy, pandas and matplotlib; install more with run_command." + cutNotice,
	}, within(runCode))
	addTool(server, &mcp.Tool{
		Name:  "run_command",
		Title: "Run a command",
		Description: "Run a bash command in a sandbox, and return its output and exit code. " +
			"Each call has a new shell; files last. " +
			"To leave a server running, end with `>log 2>&1 &`." + cutNotice,
	}, within(runCommand))
}

type timed struct {
	TimeoutSeconds int `json:"timeout_seconds,omitempty" jsonschema:"when to stop it: 300 by default, and at most 3600"`
}

func (t timed) timeout() (time.Duration, error) {
	if most := int(maxCallTime.Seconds()); t.TimeoutSeconds < 0 || t.TimeoutSeconds > most {
		return 0, fmt.Errorf("timeout_seconds must be from 1 to %d; run longer work in the background", most)
	}
	return cmp.Or(time.Duration(t.TimeoutSeconds)*time.Second, defaultCallTime), nil
}

type codeInput struct {
	Code     string `json:"code"`
	Language string `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript or bash; each has variables of its own"` //nolint:lll // a tag cannot be split
	timed
	inSandbox
}

// cellOutput gathers a bounded part of a cell's output.
type cellOutput struct {
	stdout, stderr, results *clip.Buffer
	images                  []mcp.Content
	leftOut                 int
	exception               *skerry.Exception
}

func (o *cellOutput) take(out skerry.Output, a *answer) {
	_, _ = io.WriteString(o.stdout, out.Stdout) // these cannot fail
	_, _ = io.WriteString(o.stderr, out.Stderr)
	o.exception = cmp.Or(out.Exception, o.exception)
	switch r := out.Result; {
	case out.Skipped > 0:
		o.leftOut++
	case r == nil:
	case r.PNG != nil || r.JPEG != nil:
		data := r.PNG
		if data == nil {
			data = r.JPEG
		}
		if image := a.image(data); image != nil {
			o.images = append(o.images, image)
		} else {
			o.leftOut++
		}
	default:
		fmt.Fprintln(o.results, cmp.Or(r.Markdown, r.Text, string(r.JSON), r.HTML, r.SVG))
	}
}

func runCode(ctx context.Context, _ *caller, sandbox *skerry.Sandbox, in codeInput, a *answer) error {
	timeout, err := in.timeout()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	o := cellOutput{stdout: clip.New(maxStdoutBytes), stderr: clip.New(maxStderrBytes), results: clip.New(maxResultBytes)}
	var out skerry.Output
	for out, err = range sandbox.StreamCell(ctx, skerry.Cell{Code: in.Code, Language: in.Language}) {
		o.take(out, a)
	}
	before := len(a.Content)
	a.output("", o.stdout)
	a.output("stderr:\n", o.stderr)
	a.output("result:\n", o.results)
	a.Content = append(a.Content, o.images...)
	if o.leftOut > 0 {
		a.textf("[... %d results left out: a call returns up to %d images, of %d KiB together. "+
			"Show fewer or smaller ones, or save them to files. ...]",
			o.leftOut, maxImages, maxImageBytes>>10)
	}
	switch e := o.exception; {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("the code was interrupted after %s; raise timeout_seconds, or do less in one call", timeout)
	case err != nil:
		return cmp.Or(ctx.Err(), err)
	case e != nil && strings.Contains(e.Traceback, e.Name):
		a.fail(e.Traceback)
	case e != nil:
		a.fail(e.Name + ": " + e.Value + "\n" + e.Traceback)
	case len(a.Content) == before:
		a.text("It ran, and had no output.")
	}
	return nil
}

type commandInput struct {
	Command string `json:"command"`
	Cwd     string `json:"cwd,omitempty" jsonschema:"the working directory, by default the home"`
	Stdin   string `json:"stdin,omitempty"`
	timed
	inSandbox
}

func runCommand(ctx context.Context, _ *caller, sandbox *skerry.Sandbox, in commandInput, a *answer) error {
	timeout, err := in.timeout()
	if err != nil {
		return err
	}
	stdout, stderr := clip.New(maxStdoutBytes), clip.New(maxStderrBytes)
	stdio := skerry.Stdio{Out: stdout, Err: stderr}
	if in.Stdin != "" {
		stdio.In = strings.NewReader(in.Stdin)
	}
	opts := skerry.CommandOptions{Args: skerry.Bash(in.Command), Dir: in.Cwd, Timeout: timeout}
	exit, err := sandbox.Exec(ctx, opts, stdio)
	a.output("", stdout)
	a.output("stderr:\n", stderr)
	switch {
	case exit.TimedOut:
		return fmt.Errorf("the command was killed after %s; raise timeout_seconds, or run it in the background", timeout)
	case err != nil:
		return err
	case exit.Signal != "":
		a.fail(strings.TrimSpace(fmt.Sprintf("exit code %d (signal: %s)\n%s", exit.Code, exit.Signal, exit.Problem)))
	case exit.Code != 0:
		a.fail(strings.TrimSpace(fmt.Sprintf("exit code %d\n%s", exit.Code, exit.Problem)))
	default:
		a.text("exit code 0")
	}
	return nil
}
