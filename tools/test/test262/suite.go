package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// hostDefined is as much of what the suite asks of its host as a cell can give: no realms, agents or scripts.
const hostDefined = `
var print = console.log;
var $262 = { global: globalThis, detachArrayBuffer: (buffer) => void buffer.transfer() };
`

var (
	frontMatter = regexp.MustCompile(`(?s)/\*---(.*?)---\*/`)
	neighbour   = regexp.MustCompile(`['"]\./([^'"/]+)['"]`)
)

// A suite is a checkout of test262, whose INTERPRETING.md says how a test is run.
type suite struct {
	files  fs.FS
	client *skerry.Client
}

type test struct {
	name, source string

	Includes []string `yaml:"includes"`
	Flags    []string `yaml:"flags"`
	Negative struct {
		Type string `yaml:"type"`
	} `yaml:"negative"`
}

func (t test) has(flag string) bool { return slices.Contains(t.Flags, flag) }

// cells returns the test's code in each of the modes in which it has to pass.
func (t test) cells() []string {
	code := t.source
	if t.Negative.Type == "" && !t.has("raw") {
		code += "\n;{}" // so that no last value is awaited or shown
	}
	strict := "\"use strict\";\n" + code
	switch {
	case t.has("module"):
		return []string{fmt.Sprintf("void await import(%q)", "./"+path.Base(t.name))}
	case t.has("raw"), t.has("noStrict"):
		return []string{code}
	case t.has("onlyStrict"):
		return []string{strict}
	default:
		return []string{code, strict}
	}
}

// judge returns why a run has failed, or nothing.
func (t test) judge(ran skerry.Execution) string {
	switch {
	case ran.Exception != nil && ran.Exception.Name == t.Negative.Type:
		return ""
	case ran.Exception != nil:
		return ran.Exception.Name + ": " + ran.Exception.Value
	case t.Negative.Type != "":
		return "there was no " + t.Negative.Type
	case t.has("async") && !strings.Contains(ran.Stdout, "Test262:AsyncTestComplete"):
		return "it has not completed: " + ran.Stdout + ran.Stderr
	default:
		return ""
	}
}

// run returns why a test has failed, or nothing. An error is the deployment's or the checkout's.
func (s suite) run(ctx context.Context, name string) (failure string, err error) {
	source, err := fs.ReadFile(s.files, name)
	if err != nil {
		return "", err
	}
	t := test{name: name, source: string(source)}
	match := frontMatter.FindSubmatch(source)
	if match == nil {
		return "", errors.New("it has no front matter")
	}
	if err := yaml.Unmarshal(match[1], &t); err != nil {
		return "", err
	}
	for _, cell := range t.cells() {
		if failure, err := s.runCell(ctx, t, cell); failure != "" || err != nil {
			return failure, err
		}
	}
	return "", nil
}

func (s suite) runCell(ctx context.Context, t test, cell string) (failure string, err error) {
	harness, err := s.harness(t)
	if err != nil {
		return "", err
	}
	box, err := s.client.Create(ctx, skerry.CreateOptions{Template: api.TemplateIsolateJS})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, box.Kill(context.WithoutCancel(ctx))) }()
	for name, data := range s.modules(t) {
		if err := box.WriteFile(ctx, name, data); err != nil {
			return "", err
		}
	}
	ran, err := box.RunCode(ctx, harness)
	if err != nil || ran.Exception != nil {
		return "in the harness: " + ran.Error, err
	}
	ran, err = box.RunCode(ctx, cell)
	return t.judge(ran), err
}

func (s suite) harness(t test) (string, error) {
	if t.has("raw") {
		return ";", nil
	}
	names := []string{"assert.js", "sta.js"}
	if t.has("async") {
		names = append(names, "doneprintHandle.js")
	}
	code := hostDefined
	for _, name := range append(names, t.Includes...) {
		source, err := fs.ReadFile(s.files, "harness/"+name)
		if err != nil {
			return "", err
		}
		code += string(source) + "\n"
	}
	return code + ";{}", nil
}

// modules returns the files that a test may import, by their names.
func (s suite) modules(t test) map[string][]byte {
	files := map[string][]byte{}
	if t.has("module") {
		files[path.Base(t.name)] = []byte(t.source)
	}
	for sources := []string{t.source}; len(sources) > 0; sources = sources[1:] {
		for _, match := range neighbour.FindAllStringSubmatch(sources[0], -1) {
			// Some tests name a file that is not there.
			data, err := fs.ReadFile(s.files, path.Join(path.Dir(t.name), match[1]))
			if _, known := files[match[1]]; err == nil && !known {
				files[match[1]] = data
				sources = append(sources, string(data))
			}
		}
	}
	if len(files) > 0 {
		files["package.json"] = []byte(`{"type": "module"}`)
	}
	return files
}
