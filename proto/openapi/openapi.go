// Package openapi describes all that a gateway serves, as an OpenAPI 3 document. Each area
// lists its operations in a file of its own, and schemas are derived from the Go types
// and protobuf messages that those name.
//
// The gateway refuses a query parameter that an operation does not list.
package openapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"skerry.dev/skerry/proto/api"
)

// Path is where a gateway serves the document. It takes no key.
const Path = "/openapi.json"

// An Operation is one method of one path.
type Operation struct {
	// Route is as the gateway has it, such as "GET /sandboxes/:id".
	Route   string
	Summary string
	// Auth lists the credentials of which one is needed: a tenant's key if it is nil.
	Auth           []Credential
	Query, Headers []Param
	// Body and the values of Replies are each a value of the type that is sent as JSON,
	// a protobuf message's descriptor, a Raw, or nil for none. Refusals need no entry.
	Body    any
	Replies Replies
	// Required names the fields that Body has to have.
	Required []string
	// ReplyHeaders are those of a success.
	ReplyHeaders []Param

	area    string
	refusal any // an api.Error if nil
}

// Replies are bodies, by status.
type Replies map[int]any

// A Param is a query parameter or a header.
type Param struct {
	Name string
	// Type is "string", "integer" or "boolean".
	Type        string
	Description string
}

func text(name, description string) Param    { return Param{name, "string", description} }
func integer(name, description string) Param { return Param{name, "integer", description} }
func boolean(name, description string) Param { return Param{name, "boolean", description} }

// A Raw body is not one JSON value.
type Raw struct {
	MediaTypes []string
	// Each, if not nil, is as Operation.Body, for each line or frame of a stream.
	Each any
}

func raw(mediaTypes ...string) Raw { return Raw{MediaTypes: mediaTypes} }

// A Credential is a security scheme.
type Credential struct {
	Name string
	// Header is empty for a bearer token.
	Header      string
	Description string
}

var (
	tenantKey = Credential{"apiKey", api.HeaderAPIKey, "Any of a tenant's keys."}
	// public is an Auth.
	public = []Credential{}
)

type object = map[string]any

var (
	areas      []object
	operations = map[string]*Operation{}
)

// area adds operations under one tag. Call it from init.
func area(name, description string, list ...Operation) {
	areas = append(areas, object{"name": name, "description": description})
	for _, op := range list {
		if operations[op.Route] != nil {
			panic("openapi: " + op.Route + " is described twice")
		}
		if op.Auth == nil {
			op.Auth = []Credential{tenantKey}
		}
		op.area = name
		operations[op.Route] = &op
	}
}

// Find returns nil if the route is not described.
func Find(route string) *Operation { return operations[route] }

// Takes reports whether the operation has a query parameter.
func (op *Operation) Takes(name string) bool {
	return slices.ContainsFunc(op.Query, func(p Param) bool { return p.Name == name })
}

// Document returns the document as JSON, which must not be changed.
var Document = sync.OnceValue(func() []byte {
	d := &document{schemas: object{}, credentials: object{}}
	paths := map[string]object{}
	for route, op := range operations {
		method, path, _ := strings.Cut(route, " ")
		path = pathParam.ReplaceAllString(path, "{$1}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(method)] = d.operation(op)
	}
	data, err := json.Marshal(object{
		"openapi": "3.0.3",
		"info": object{
			"title": "Skerry", "version": "1", "license": object{"name": "Apache-2.0"},
			"description": "Sandboxes for agents. One listener serves the control plane and the calls into sandboxes.",
		},
		"tags": areas, "paths": paths, "components": object{"schemas": d.schemas, "securitySchemes": d.credentials},
	})
	if err != nil {
		panic(err) // it is all maps, lists and strings
	}
	return data
})

var (
	pathParam = regexp.MustCompile(`:(\w+)`)
	notAWord  = regexp.MustCompile(`\W+`)
)

// A document collects what its operations refer to.
type document struct{ schemas, credentials object }

func (d *document) operation(op *Operation) object {
	params := []object{}
	for _, match := range pathParam.FindAllStringSubmatch(op.Route, -1) {
		params = append(params, object{"name": match[1], "in": "path", "required": true, "schema": object{"type": "string"}})
	}
	for i, p := range slices.Concat(op.Query, op.Headers) {
		param := p.describe()
		param["name"], param["in"] = p.Name, "header"
		if i < len(op.Query) {
			param["in"] = "query"
		}
		params = append(params, param)
	}
	headers := object{}
	for _, p := range op.ReplyHeaders {
		headers[p.Name] = p.describe()
	}
	refusal := object{
		"description": "A refusal, whose message names the cause.",
		"content":     d.content(cmp.Or[any](op.refusal, api.Error{}), reply),
	}
	responses := object{"default": refusal}
	for status, body := range op.Replies {
		responses[strconv.Itoa(status)] = object{
			"description": http.StatusText(status),
			"headers":     headers,
			"content":     d.content(body, reply),
		}
	}
	described := object{
		"operationId": strings.ToLower(notAWord.ReplaceAllString(op.Route, "_")), "tags": []string{op.area},
		"summary": op.Summary, "parameters": params, "responses": responses, "security": d.security(op.Auth),
	}
	if op.Body != nil {
		content := d.content(op.Body, request)
		if len(op.Required) > 0 {
			media := content[jsonType].(object)
			media["schema"] = object{"allOf": []any{media["schema"]}, "required": op.Required}
		}
		described["requestBody"] = object{"content": content, "required": len(op.Required) > 0}
	}
	return described
}

func (p Param) describe() object {
	return object{"description": p.Description, "schema": object{"type": p.Type}}
}

func (d *document) security(accepted []Credential) []object {
	choices := []object{}
	for _, c := range accepted {
		d.credentials[c.Name] = object{"type": "apiKey", "in": "header", "name": c.Header, "description": c.Description}
		if c.Header == "" {
			d.credentials[c.Name] = object{"type": "http", "scheme": "bearer", "description": c.Description}
		}
		choices = append(choices, object{c.Name: []string{}})
	}
	return choices
}

const jsonType = "application/json"

func (d *document) content(body any, way direction) object {
	content := object{}
	switch body := body.(type) {
	case nil:
	case Raw:
		for _, mediaType := range body.MediaTypes {
			content[mediaType] = object{"schema": object{"type": "string", "format": "binary"}}
			if body.Each != nil {
				content[mediaType] = object{"schema": d.schemaOf(body.Each, way)}
			}
		}
	default:
		content[jsonType] = object{"schema": d.schemaOf(body, way)}
	}
	return content
}
