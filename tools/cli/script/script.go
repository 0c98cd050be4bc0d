// Package script runs a file of this host's as a process in a sandbox, and brings
// back the images that it makes.
package script

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	skerry "skerry.dev/skerry/sdk/go"
)

//go:embed skerry_plots.py
var plotBackend []byte

// backendDir is where the sandbox has plotBackend.
const backendDir = "/tmp/.skerry-run"

var interpreters = map[string]string{
	".py": "python3", ".sh": "bash",
	".js": "node", ".mjs": "node", ".cjs": "node",
	".ts": "tsx", ".mts": "tsx", ".cts": "tsx",
}

// Extensions returns those of the scripts that can be run, with their dots.
func Extensions() []string { return slices.Sorted(maps.Keys(interpreters)) }

// A Script is a file that has been found fit to run.
type Script struct {
	name, interpreter string
	text              []byte
}

// Load reads a script.
func Load(file string) (*Script, error) {
	s := &Script{name: filepath.Base(file), interpreter: interpreters[strings.ToLower(filepath.Ext(file))]}
	if s.interpreter == "" {
		return nil, fmt.Errorf("the name of %q does not say what runs it; it has to end in one of %s",
			file, strings.Join(Extensions(), " "))
	}
	var err error
	s.text, err = os.ReadFile(file)
	return s, err
}

// An Installed script is in the home of a sandbox's user, which is its working directory.
type Installed struct {
	// Command runs it. Arguments may be appended.
	Command skerry.CommandOptions

	sandbox *skerry.Sandbox
	before  []skerry.FileInfo
}

// Install puts the script in a sandbox. Images that are there by then do not count as its own.
func (s *Script) Install(ctx context.Context, sandbox *skerry.Sandbox) (*Installed, error) {
	home, err := sandbox.Stat(ctx, "~")
	if err != nil {
		return nil, err
	}
	if err := sandbox.WriteFile(ctx, path.Join(home.Path, s.name), s.text); err != nil {
		return nil, err
	}
	if err := sandbox.WriteFile(ctx, backendDir+"/skerry_plots.py", plotBackend); err != nil {
		return nil, err
	}
	const launcher = `export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}` + backendDir + `"; exec "$@"`
	installed := &Installed{sandbox: sandbox, Command: skerry.CommandOptions{
		Args: []string{"/bin/sh", "-l", "-c", launcher, "sh", s.interpreter, "./" + s.name},
		Dir:  home.Path,
		Env: map[string]string{
			"PYTHONUNBUFFERED": "1", "MPLBACKEND": "module://skerry_plots",
			"SKERRY_PLOTS": path.Join(home.Path, strings.TrimSuffix(s.name, path.Ext(s.name))),
		},
	}}
	installed.before, err = sandbox.ListDir(ctx, home.Path, 1)
	return installed, err
}
