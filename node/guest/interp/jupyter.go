package interp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/guest/interp/jupyter"
)

// jupyterLeadIn is how long a kernel is given to get from its own code into a
// cell's. Many take an interrupt badly there.
const jupyterLeadIn = 250 * time.Millisecond

// jupyterPublishDelay is how long a kernel may gather output before it publishes that.
const jupyterPublishDelay = 300 * time.Millisecond

var errAskedToExit = errors.New("the interpreter was told to exit")

// jupyterLanguages returns the installed kernels, and by name the errors of
// those that cannot be used. A kernel goes by its language, unless that word
// means another already. Its own name always works.
func jupyterLanguages(env environment) (languages []*language, broken map[string]error) {
	broken = make(map[string]error)
	specs := jupyter.FindSpecs(env.get, env.programDirs())
	for _, spec := range specs {
		if spec.Err != nil {
			broken[spec.Name] = spec.Err
			continue
		}
		isFree := func(name string) bool {
			return languageNamed(builtInLanguages, name) == nil && languageNamed(languages, name) == nil &&
				!slices.ContainsFunc(specs, func(s jupyter.Spec) bool { return s.Name == name && s.Dir != spec.Dir })
		}
		names := slices.DeleteFunc([]string{spec.Language, spec.Name}, func(name string) bool { return !isFree(name) })
		if len(names) == 0 {
			continue
		}
		l := &language{name: names[0], aliases: names[1:], displayName: "the Jupyter kernel " + spec.Name}
		l.prepare = func(l *launch) (driver, error) { return prepareJupyter(l, spec) }
		if dialectOf(spec.Language).setEnv == nil {
			l.checkEnv = func(env map[string]string) error {
				if len(env) == 0 {
					return nil
				}
				return fmt.Errorf("%s cannot take variables for one cell; set them in the cell, or for the sandbox", l.displayName)
			}
		}
		languages = append(languages, l)
	}
	return languages, broken
}

// jupyterDriver drives any Jupyter kernel.
type jupyterDriver struct {
	kernel  *kernel
	launch  *launch
	client  *jupyter.Client
	spec    jupyter.Spec
	dialect dialect
	seeded  bool // a cell has chosen its own random seed
}

func prepareJupyter(l *launch, spec jupyter.Spec) (driver, error) {
	if err := spec.Load(); err != nil { // it may have been mended since the context was made
		return nil, err
	}
	client, err := jupyter.NewClient(maxMessageBytes)
	if err != nil {
		return nil, err
	}
	l.kernel.links = append(l.kernel.links, client)
	path, err := writeConnectionFile(l, client)
	if err != nil {
		return nil, fmt.Errorf("write its connection file: %w", err)
	}
	// As if its environment were active: conda's kernels name their programs without a path.
	if prefix, ok := spec.Prefix(); ok && !slices.Contains(l.env().programDirs(), prefix+"/bin") {
		l.cmd.Env = append(l.cmd.Env, "PATH="+prefix+"/bin:"+l.env().get("PATH"))
	}
	l.cmd.Env = append(l.cmd.Env, spec.Environ(l.env().get)...)
	argv := spec.Command(path)
	d := &jupyterDriver{kernel: l.kernel, launch: l, client: client, spec: spec, dialect: dialectOf(spec.Language)}
	return d, l.run("install it, or correct "+spec.Dir+"/kernel.json", argv[0], argv[1:]...)
}

// removeOnClose is the path of a file.
type removeOnClose string

func (path removeOnClose) Close() error { return os.Remove(string(path)) }

func writeConnectionFile(l *launch, client *jupyter.Client) (string, error) {
	content, err := client.ConnectionFile()
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("/dev/shm", "kernel-*.json") // the disk may be full
	if err != nil {
		return "", err
	}
	l.kernel.links = append(l.kernel.links, removeOnClose(file.Name()))
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Chown(int(l.config.User.UID), -1), file.Close())
}

func (d *jupyterDriver) greet(sink) error {
	d.kernel.pid = d.launch.cmd.Process.Pid
	if err := d.client.Connect(d.relayStray); err != nil {
		return err
	}
	if d.dialect.setup != "" {
		if err := d.runSilently(context.Background(), []string{d.dialect.setup}); err != nil {
			return err
		}
	}
	d.kernel.output.drain() // what it printed as it started is no cell's
	if !d.dialect.showsOwnOutput {
		d.kernel.output.mute()
	}
	return nil
}

func (d *jupyterDriver) exchange(ctx context.Context, req request, out sink) error {
	var before, after []string
	if d.dialect.setEnv != nil && len(req.SetEnv) > 0 {
		before = append(before, d.dialect.setEnv(req.SetEnv))
	}
	if req.Reseed && d.dialect.reseed != "" && !d.seeded {
		before = append(before, d.dialect.reseed)
	}
	if req.Cell != nil && len(req.Cell.Env) > 0 && d.dialect.setEnv != nil {
		before = append(before, d.dialect.saveEnv(req.Cell.Env), d.dialect.setEnv(req.Cell.Env))
		after = append(after, d.dialect.restoreEnv)
	}
	if err := d.runSilently(ctx, before); err != nil {
		return err
	}
	if req.Cell != nil {
		req.Cell.before, req.Cell.maySpawn = listProcesses(), true
		hasNewThreads := d.watchThreads(req.Cell)
		if err := d.runCell(ctx, req.Cell, out); err != nil {
			return err
		}
		d.kernel.lingerWhile(ctx, req.Cell, hasNewThreads)
	}
	return d.runSilently(ctx, after)
}

// watchThreads returns a function that reports whether threads which the cell has started are
// running. It goes by the cell's text too, since a kernel also starts threads of its own.
func (d *jupyterDriver) watchThreads(c *cell) func() bool {
	if !slices.ContainsFunc(d.dialect.threading, func(word string) bool { return strings.Contains(c.Code, word) }) {
		return func() bool { return false }
	}
	before := listThreads(d.kernel.pid)
	var lastSeen time.Time
	return func() bool {
		if slices.ContainsFunc(listThreads(d.kernel.pid), func(id int) bool { return !slices.Contains(before, id) }) {
			lastSeen = time.Now()
		}
		return time.Since(lastSeen) < jupyterPublishDelay
	}
}

// relayStray passes on what background work publishes. Its error is not that of the running cell.
func (d *jupyterDriver) relayStray(m *jupyter.Message) {
	d.kernel.output.deliver(func(out sink) {
		var failure struct{ Traceback string }
		if json.Unmarshal(relayJupyter(m, out), &failure) == nil {
			printTo(out, cellapi.Stderr, failure.Traceback)
		}
	})
}

// runSilently interrupts nothing, but kills a kernel that keeps a departed client waiting.
func (d *jupyterDriver) runSilently(ctx context.Context, statements []string) error {
	if len(statements) == 0 {
		return nil
	}
	defer d.kernel.interruptWhenDone(ctx, func(int) {})()
	_, err := d.client.Execute(strings.Join(statements, "\n"), true, func(m *jupyter.Message) {
		if m.Type == "stream" { // some kernels give a thread's output to the latest request
			d.relayStray(m)
		}
	})
	return err
}

func (d *jupyterDriver) runCell(ctx context.Context, c *cell, out sink) error {
	d.kernel.count(c, out)
	if d.dialect.seeding != "" && strings.Contains(c.Code, d.dialect.seeding) {
		d.seeded = true
	}
	begin, stop := d.kernel.interruptOnceBegun(ctx, d.interrupt)
	defer stop()
	var leadIn *time.Timer

	var failed []byte // a cell has at most one error, which comes last
	reply, err := d.client.Execute(c.Code, false, func(m *jupyter.Message) {
		if leadIn == nil {
			leadIn = time.AfterFunc(jupyterLeadIn, begin)
		}
		d.kernel.output.drain()
		line := relayJupyter(m, out)
		if failed == nil {
			failed = line
		}
	})
	if err != nil {
		return err
	}
	d.kernel.output.drain()
	for _, payload := range reply.Payload {
		switch payload.Source {
		case "ask_exit":
			return errAskedToExit
		case "page": // help
			var text string
			if json.Unmarshal(payload.Data["text/plain"], &text) == nil {
				out.Text(cellapi.Stdout, []byte(plain(text)+"\n"))
			}
		}
	}
	if failed == nil && reply.Status != "ok" {
		failed = jupyterErrorLine(reply)
	}
	if failed != nil {
		out.Line(failed)
	}
	return nil
}

func (d *jupyterDriver) interrupt(int) {
	// Errors here mean that the kernel has ended, which its reader reports.
	if d.spec.InterruptMode == "message" {
		_ = d.client.Interrupt()
	} else {
		_ = unix.Kill(-d.kernel.pid, unix.SIGINT) // as Jupyter does: the kernel may be a script's child
	}
}

// relayJupyter passes output and results on. It returns the line for an error.
func relayJupyter(m *jupyter.Message, out sink) []byte {
	switch {
	case m.TooLarge:
		const form = "a result or a piece of output is over the limit of %d MiB; write it to a file and download that"
		advice := fmt.Sprintf(form, maxMessageBytes>>20)
		return (&failure{"ResultTooLarge", advice}).line()
	case m.Type == "error":
		return jupyterErrorLine(m)
	case m.Type == "stream":
		from := cellapi.Stdout
		if m.Name == "stderr" {
			from = cellapi.Stderr
		}
		printTo(out, from, m.Text)
	case len(m.Data) > 0 && slices.Contains([]string{"execute_result", "display_data", "update_display_data"}, m.Type):
		line, err := cellapi.ResultLine(m.Data, m.Type == "execute_result", true)
		if err != nil {
			return (&failure{"InvalidResult", err.Error()}).line()
		}
		out.Line(line)
	}
	return nil
}

// plain removes a terminal's colours. An idle sandbox should not keep the compiled pattern.
func plain(text string) string {
	return regexp.MustCompile("\x1b\\[[0-9;]*[A-Za-z]").ReplaceAllString(text, "")
}

func jupyterErrorLine(m *jupyter.Message) []byte {
	name := cmp.Or(plain(m.ErrorName), "Error")
	if strings.HasPrefix(m.Status, "abort") {
		name = "Interrupted"
	}
	value := strings.TrimSpace(plain(m.ErrorValue))
	return cellapi.ErrorLine(name, value, cmp.Or(plain(strings.Join(m.Traceback, "\n")), name+": "+value)+"\n")
}
