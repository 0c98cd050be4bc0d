package skerry

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

// A Tool is a function of yours that a cell can call by its name.
type Tool struct {
	Name, Description string
	// InputSchema is the JSON Schema of an object. Its properties are the parameters, in order.
	InputSchema json.RawMessage
	// Timeout is how long a call waits for its result. Zero means 10 minutes.
	Timeout time.Duration
	// Run is given an object, which the sandbox has chosen and nothing has checked. It is called
	// from several goroutines at once, and ctx ends with the cell or at the timeout. The text of an
	// error goes into the sandbox; an *api.ToolError also chooses its name there.
	Run func(ctx context.Context, arguments json.RawMessage) (result any, err error)
}

// NewTool makes a tool whose parameters are the fields of a struct, as encoding/json names them.
// A field is required unless it has omitempty or omitzero. Arguments that do not fit are refused
// before run is called. NewTool panics if Arguments is not a struct.
func NewTool[Arguments, Result any](
	name, description string, run func(context.Context, Arguments) (Result, error),
) Tool {
	parameters := parametersOf(reflect.TypeFor[Arguments]())
	decodeAndRun := func(ctx context.Context, text json.RawMessage) (any, error) {
		var arguments Arguments
		if err := decodeArguments(text, parameters, &arguments); err != nil {
			return nil, &api.ToolError{Name: "TypeError", Message: err.Error()}
		}
		return run(ctx, arguments)
	}
	return Tool{Name: name, Description: description, InputSchema: schemaOf(parameters), Run: decodeAndRun}
}

type parameter struct {
	name     string
	kind     string // in a schema, or empty for any
	required bool
}

func parametersOf(arguments reflect.Type) (all []parameter) {
	for _, field := range reflect.VisibleFields(arguments) {
		tag := field.Tag.Get("json")
		if !field.IsExported() || tag == "-" || field.Anonymous && tag == "" {
			continue
		}
		options := strings.Split(tag, ",")
		p := parameter{name: options[0], kind: jsonKind(field.Type)}
		if p.name == "" {
			p.name = field.Name
		}
		p.required = !slices.Contains(options[1:], "omitempty") && !slices.Contains(options[1:], "omitzero")
		all = append(all, p)
	}
	return all
}

// jsonKind goes by what encoding/json makes of the zero value, which covers types such as time.Time.
func jsonKind(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		return jsonKind(t.Elem())
	}
	var zero any
	text, _ := json.Marshal(reflect.Zero(t).Interface()) // a failure leaves it at any
	_ = json.Unmarshal(text, &zero)
	switch zero.(type) {
	case string:
		return "string"
	case float64:
		return "number"
	case bool:
		return "boolean"
	}
	if t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8 {
		return "array"
	}
	return ""
}

// schemaOf writes the properties itself, since a map would lose their order.
func schemaOf(parameters []parameter) json.RawMessage {
	var properties []string
	required := []string{}
	for _, p := range parameters {
		name, _ := json.Marshal(p.name) // a string cannot fail
		schema := "{}"
		if p.kind != "" {
			schema = `{"type":"` + p.kind + `"}`
		}
		properties = append(properties, string(name)+":"+schema)
		if p.required {
			required = append(required, p.name)
		}
	}
	names, _ := json.Marshal(required)
	return fmt.Appendf(nil, `{"type":"object","properties":{%s},"required":%s}`, strings.Join(properties, ","), names)
}

func decodeArguments(text json.RawMessage, parameters []parameter, into any) error {
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil {
		return err
	}
	for _, p := range parameters {
		if _, ok := given[p.name]; p.required && !ok {
			return fmt.Errorf("%s is required", p.name)
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}
