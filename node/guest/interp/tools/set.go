// Package tools carries a cell's calls to functions that run in its client.
//
// A cell with tools gets a socket of its own, which ends with it. For each call the kernel
// connects, sends a kernelCall as one line, and reads an api.ToolResult up to the end. So any thread
// or forked child can call, and a call can never reach the client of another cell. The daemon
// writes the call to the cell's output once, under a random ID by which the client answers it.
package tools

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

const maxNameLength = 64

// A Set is the tools of one cell, once they have been checked.
type Set struct {
	tools       []tool
	concurrency int
}

// A tool's exported fields are what a kernel is told of it.
type tool struct {
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Parameters  []string `json:"parameters"`
	Required    []string `json:"required"`

	takesObject map[string]bool // by parameter
	timeout     time.Duration
}

// NewSet checks what a client has declared. A cell's language has the reserved words, which
// no tool may have as its name.
func NewSet(declared api.CellTools, reserved []string) (*Set, error) {
	if len(declared.Tools) > api.MaxTools {
		return nil, fmt.Errorf("a cell can have %d tools, and this has %d", api.MaxTools, len(declared.Tools))
	}
	if n := declared.Concurrency; n < 0 || n > api.MaxToolConcurrency {
		return nil, fmt.Errorf("tool_concurrency must be from 1 to %d, and is %d", api.MaxToolConcurrency, n)
	}
	set := &Set{concurrency: cmp.Or(declared.Concurrency, api.DefaultToolConcurrency)}
	for _, given := range declared.Tools {
		t, err := newTool(given, reserved)
		if _, repeated := set.find(given.Name); repeated {
			err = errors.New("another tool has the same name")
		}
		if err != nil {
			return nil, fmt.Errorf("tool %.100q: %w", given.Name, err)
		}
		set.tools = append(set.tools, t)
	}
	return set, nil
}

func (s *Set) find(name string) (tool, bool) {
	i := slices.IndexFunc(s.tools, func(t tool) bool { return t.Name == name })
	if i < 0 {
		return tool{}, false
	}
	return s.tools[i], true
}

func newTool(given api.Tool, reserved []string) (tool, error) {
	if err := checkName(given.Name, reserved); err != nil {
		return tool{}, err
	}
	if limit := api.MaxToolTimeout.Seconds(); given.TimeoutSeconds < 0 || given.TimeoutSeconds > limit {
		return tool{}, fmt.Errorf("its timeout must be above 0, and at most %.0f seconds", limit)
	}
	t := tool{
		Name:        given.Name,
		Description: given.Description,
		Parameters:  []string{},
		Required:    []string{},
		takesObject: make(map[string]bool),
		timeout:     cmp.Or(time.Duration(given.TimeoutSeconds*float64(time.Second)), api.DefaultToolTimeout),
	}
	if len(given.InputSchema) > 0 && t.readSchema(given.InputSchema) != nil {
		return tool{}, errors.New(`its schema must be like {"type": "object", "properties": {...}, "required": [...]}`)
	}
	return t, nil
}

func checkName(name string, reserved []string) error {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	isIdentifier := strings.IndexAny(name, letters) == 0 && strings.Trim(name, letters+"0123456789") == ""
	switch {
	case !isIdentifier || len(name) > maxNameLength:
		return fmt.Errorf("a name has up to %d ASCII letters, digits and underscores, and starts with no digit",
			maxNameLength)
	case name == "ToolError" || name == "_" || strings.HasPrefix(name, "__") || slices.Contains(reserved, name):
		return errors.New("that name is reserved in the cell's language; choose another")
	}
	return nil
}

var errSchema = errors.New("not the schema of an object")

// readSchema finds the parameters. Their order is that of the text, which a map would lose.
func (t *tool) readSchema(text json.RawMessage) error {
	var schema struct {
		Type       string
		Properties json.RawMessage
		Required   []string
	}
	if err := json.Unmarshal(text, &schema); err != nil || cmp.Or(schema.Type, "object") != "object" {
		return errSchema
	}
	t.Required = append(t.Required, schema.Required...)
	if len(schema.Properties) == 0 {
		return nil
	}
	properties := json.NewDecoder(bytes.NewReader(schema.Properties))
	if first, err := properties.Token(); err != nil || first != json.Delim('{') {
		return errSchema
	}
	for properties.More() {
		key, err := properties.Token()
		var property any
		if err != nil || properties.Decode(&property) != nil {
			return errSchema
		}
		name := fmt.Sprint(key)
		if !slices.Contains(t.Parameters, name) {
			t.Parameters = append(t.Parameters, name)
		}
		t.takesObject[name] = allowsObject(property)
	}
	return nil
}

// allowsObject reports whether an object may fit a schema.
func allowsObject(schema any) bool {
	keywords, _ := schema.(map[string]any)
	if choices, ok := keywords["anyOf"].([]any); ok {
		return slices.ContainsFunc(choices, allowsObject)
	}
	switch kind := keywords["type"].(type) {
	case string:
		return kind == "object"
	case []any:
		return slices.Contains(kind, any("object"))
	}
	return keywords["enum"] == nil
}
