package interp

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
)

//go:embed skerry_node/*.js
var nodeSource embed.FS

// nodeBootstrap runs main.js from the modules on descriptor 4.
const nodeBootstrap = `{
const fs = require("fs"), builtIn = require, loaded = {}
if (parseInt(process.versions.node) < 18) {
  fs.writeSync(2, process.execPath + " is " + process.version + "; install Node.js 18 or later")
  process.exit(1)
}
const sources = JSON.parse(fs.readFileSync(4, "utf8"))
fs.closeSync(4)
const load = (name) => {
  if (!sources[name]) return builtIn(name)
  if (!loaded[name]) {
    const run = builtIn("vm").compileFunction(sources[name], ["require", "exports"], { filename: "skerry:" + name })
    run(load, loaded[name] = {})
  }
  return loaded[name]
}
load("./main.js").main(process.argv[1])
}`

// nodeDriver drives skerry_node, which runs JavaScript or TypeScript.
type nodeDriver struct {
	*channel
	// watchdog leads to a thread that listens even while a cell is busy. It is
	// sent the count of the cell to interrupt, so that it can reach no other.
	watchdog *channel
}

func prepareNode(extension string) func(*launch) (driver, error) {
	return func(l *launch) (_ driver, err error) {
		// The first flag gives the kernel Node's own parser. Without the second,
		// Node aborts when the watchdog stops a timer's callback.
		err = l.run("install Node.js 18 or later", "node",
			"--expose-internals", "--no-force-async-hooks-checks", "-e", nodeBootstrap, extension)
		if err != nil {
			return nil, err
		}
		var d nodeDriver
		if d.channel, err = l.passChannel(); err != nil {
			return nil, err
		}
		if err := l.passSource(writeNodeSource); err != nil {
			return nil, err
		}
		d.watchdog, err = l.passChannel()
		return d, err
	}
}

func writeNodeSource(w io.Writer) error {
	entries, err := nodeSource.ReadDir("skerry_node")
	if err != nil {
		return err
	}
	sources := make(map[string]string)
	for _, entry := range entries {
		text, err := fs.ReadFile(nodeSource, "skerry_node/"+entry.Name())
		if err != nil {
			return err
		}
		sources["./"+entry.Name()] = string(text)
	}
	return json.NewEncoder(w).Encode(sources)
}

func (d nodeDriver) exchange(ctx context.Context, req request, out sink) error {
	if req.Cell != nil {
		d.kernel.count(req.Cell, out)
		before := listProcesses()
		req.Cell.before = before // which the cell's report may add to, while an interrupt is under way
		defer d.kernel.interruptWhenDone(ctx, func(attempt int) {
			// An error means that the kernel has ended, which its reader reports.
			_ = d.watchdog.send(fmt.Appendln(nil, req.Cell.Count))
			interruptNewChildren(d.kernel.pid, before, attempt)
		})()
	}
	if err := d.sendRequest(req); err != nil {
		return err
	}
	report, err := d.relay(out)
	req.Cell.takeReport(report)
	return err
}
