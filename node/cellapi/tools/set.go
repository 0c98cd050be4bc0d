// Package tools carries a cell's calls to functions that run in its client.
//
// A call is written to the cell's output once, under a random ID by which the client answers it.
package tools

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/proto/api"
)

const maxNameLength = 64

// The words that a tool cannot be called by.
const (
	PythonKeywords = `False None True and as assert async await break class continue def del elif else except
		finally for from global if import in is lambda nonlocal not or pass raise return try while with yield`
	JavaScriptKeywords = `Infinity NaN arguments await break case catch class const continue debugger default delete do
		else enum eval export extends false finally for function globalThis if implements import in instanceof
		interface let new null package private protected public return static super switch this throw true try
		typeof undefined var void while with yield`
)

// A Set is the tools of one cell, once they have been checked.
type Set struct {
	tools       []Tool
	concurrency int
}

// A Tool's exported fields are what a cell is told of it.
type Tool struct {
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Parameters  []string `json:"parameters"`
	Required    []string `json:"required"`

	takesObject map[string]bool // by parameter
	timeout     time.Duration
}

// NewSet checks what a client has declared, and returns a refusal if that is wrong. No tool may
// have one of the language's keywords as its name.
func NewSet(declared api.CellTools, keywords string) (*Set, error) {
	set, err := newSet(declared, strings.Fields(keywords))
	if err != nil {
		return nil, cellapi.Refuse(http.StatusBadRequest, "%v", err)
	}
	return set, nil
}

// Tools returns them in the order in which they were declared.
func (s *Set) Tools() []Tool { return s.tools }

// Concurrency is how many calls the client may have at once.
func (s *Set) Concurrency() int { return s.concurrency }

func newSet(declared api.CellTools, reserved []string) (*Set, error) {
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

func (s *Set) find(name string) (Tool, bool) {
	i := slices.IndexFunc(s.tools, func(t Tool) bool { return t.Name == name })
	if i < 0 {
		return Tool{}, false
	}
	return s.tools[i], true
}

func newTool(given api.Tool, reserved []string) (Tool, error) {
	if err := checkName(given.Name, reserved); err != nil {
		return Tool{}, err
	}
	if limit := api.MaxToolTimeout.Seconds(); given.TimeoutSeconds < 0 || given.TimeoutSeconds > limit {
		return Tool{}, fmt.Errorf("its timeout must be above 0, and at most %.0f seconds", limit)
	}
	t := Tool{
		Name:        given.Name,
		Description: given.Description,
		Parameters:  []string{},
		Required:    []string{},
		takesObject: make(map[string]bool),
		timeout:     cmp.Or(time.Duration(given.TimeoutSeconds*float64(time.Second)), api.DefaultToolTimeout),
	}
	if len(given.InputSchema) > 0 && t.readSchema(given.InputSchema) != nil {
		return Tool{}, errors.New(`its schema must be like {"type": "object", "properties": {...}, "required": [...]}`)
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
func (t *Tool) readSchema(text json.RawMessage) error {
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
