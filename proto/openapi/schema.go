package openapi

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"skerry.dev/skerry/proto/api"
)

// A direction is what a type's schema has after its name. A reply has every field that
// is not optional, while a request may leave out any or make it null.
type direction string

const (
	reply   direction = ""
	request direction = "Input"
)

// A note says what a field's name and type do not.
type note struct {
	description string
	values      []string // all that it can have, if they are few
}

type noteKey struct {
	of    reflect.Type
	field string
}

var notes = map[noteKey]note{}

// explain describes a field of T, and of the types that embed it. Call it from init.
func explain[T any](field, description string, values ...string) {
	for _, f := range api.FieldsOf(reflect.TypeFor[T]()) {
		if f.Name == field {
			notes[noteKey{reflect.TypeFor[T](), field}] = note{description, values}
			return
		}
	}
	panic("openapi: " + reflect.TypeFor[T]().Name() + " has no field " + field)
}

func noteOn(t reflect.Type, field string) note {
	found := notes[noteKey{t, field}]
	for f := range t.Fields() {
		if found.description == "" && f.Anonymous && f.Type.Kind() == reflect.Struct {
			found = noteOn(f.Type, field)
		}
	}
	return found
}

func (d *document) schemaOf(body any, way direction) object {
	if message, ok := body.(protoreflect.MessageDescriptor); ok {
		return d.message(message)
	}
	return d.goType(reflect.TypeOf(body), way)
}

// named returns a reference to a schema, which it builds the first time.
func (d *document) named(name string, build func() object) object {
	if _, ok := d.schemas[name]; !ok {
		d.schemas[name] = nil // it may refer to itself
		d.schemas[name] = build()
	}
	return object{"$ref": "#/components/schemas/" + name}
}

func (d *document) goType(t reflect.Type, way direction) object {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}
	case t == reflect.TypeFor[json.RawMessage](), kind == reflect.Interface:
		return object{"nullable": true}
	case kind == reflect.Pointer:
		return d.goType(t.Elem(), way)
	case kind == reflect.Bool:
		return object{"type": "boolean"}
	case kind == reflect.String:
		return object{"type": "string"}
	case kind >= reflect.Int && kind <= reflect.Int64:
		return object{"type": "integer", "format": "int64"}
	case kind >= reflect.Uint && kind <= reflect.Uint64:
		return object{"type": "integer", "format": "int64", "minimum": 0}
	case kind == reflect.Float32, kind == reflect.Float64:
		return object{"type": "number"}
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return object{"type": "string", "format": "byte"}
	case kind == reflect.Slice:
		return object{"type": "array", "items": d.goType(t.Elem(), way)}
	case kind == reflect.Map:
		return object{"type": "object", "additionalProperties": d.goType(t.Elem(), way)}
	case t.Name() == "":
		return d.structure(t, way)
	default:
		return d.named(strings.ToUpper(t.Name()[:1])+t.Name()[1:]+string(way), func() object { return d.structure(t, way) })
	}
}

func (d *document) structure(t reflect.Type, way direction) object {
	properties, required := object{}, []string{}
	for _, f := range api.FieldsOf(t) {
		schema, note := d.goType(f.Type, way), noteOn(t, f.Name)
		nullable := way == request || f.Type.Kind() == reflect.Pointer && !f.Optional
		if schema["$ref"] != nil && (nullable || note.description != "") {
			schema = object{"allOf": []object{schema}} // a reference can have nothing beside it
		}
		if nullable {
			schema["nullable"] = true
		}
		if note.description != "" {
			schema["description"] = note.description
		}
		if note.values != nil {
			schema["enum"] = note.values
		}
		properties[f.Name] = schema
		if way == reply && !f.Optional {
			required = append(required, f.Name)
		}
	}
	if len(required) == 0 {
		return object{"type": "object", "properties": properties}
	}
	return object{"type": "object", "properties": properties, "required": required}
}

// message follows protobuf's JSON form, in which any field may be left out.
func (d *document) message(m protoreflect.MessageDescriptor) object {
	if m.FullName() == "google.protobuf.Timestamp" {
		return d.goType(reflect.TypeFor[time.Time](), reply)
	}
	return d.named(string(m.FullName()), func() object {
		properties := object{}
		for i := range m.Fields().Len() {
			switch f := m.Fields().Get(i); {
			case f.IsMap():
				properties[f.JSONName()] = object{"type": "object", "additionalProperties": d.protoValue(f.MapValue())}
			case f.IsList():
				properties[f.JSONName()] = object{"type": "array", "items": d.protoValue(f)}
			default:
				properties[f.JSONName()] = d.protoValue(f)
			}
		}
		return object{"type": "object", "properties": properties}
	})
}

func (d *document) protoValue(f protoreflect.FieldDescriptor) object {
	switch f.Kind() {
	case protoreflect.MessageKind:
		return d.message(f.Message())
	case protoreflect.EnumKind:
		var names []protoreflect.Name
		for i := range f.Enum().Values().Len() {
			names = append(names, f.Enum().Values().Get(i).Name())
		}
		return object{"type": "string", "enum": names}
	case protoreflect.Int64Kind, protoreflect.Uint64Kind:
		return object{"type": "string", "pattern": "^-?[0-9]+$"}
	case protoreflect.BytesKind:
		return d.goType(reflect.TypeFor[[]byte](), reply)
	case protoreflect.StringKind:
		return object{"type": "string"}
	case protoreflect.BoolKind:
		return object{"type": "boolean"}
	default: // our messages have no floats
		return object{"type": "integer"}
	}
}
