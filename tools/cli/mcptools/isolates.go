package mcptools

import (
	"context"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"skerry.dev/skerry/proto/api"
)

// isolateNotice comes with each new isolate, since the tools' descriptions go only by the session's template.
const isolateNotice = "It is an isolate, with no Linux, commands or packages. " +
	"run_code takes JavaScript (the default in isolate-js), TypeScript, or a subset of Python (in isolate-python)."

const (
	isolateSandboxes = "isolates, which run code and keep files, but have no Linux, commands or packages"
	forLinux         = "For more, call create_sandbox with the template " + api.TemplateInterpreter + "."
)

// An isolateTemplate has what a model has to know before it writes its first cell.
type isolateTemplate struct{ languages, code string }

var isolateTemplates = map[string]isolateTemplate{
	api.TemplateIsolateJS: {
		languages: "javascript (the default) or typescript; each has variables of its own",
		code: "The code is JavaScript, with top-level await, fetch, and the common parts of node:fs, node:path and " +
			"node:crypto. There is no Python, npm or Intl.",
	},
	api.TemplateIsolatePython: {
		languages: "python (the default)",
		code: "The code is a subset of Python, with json, re, datetime, math, collections, itertools, csv, pathlib and " +
			"a few more modules. There are no packages and no network, and no yield, del, super, @property or " +
			"exception classes of your own.",
	},
}

// describeIsolates changes what the server says of itself to a client whose sandboxes are isolates.
func describeIsolates(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		template, isIsolate := isolateTemplates[callerOf(ctx).create.Template]
		if err != nil || !isIsolate {
			return result, err
		}
		switch result := result.(type) {
		case *mcp.InitializeResult:
			result.Instructions = strings.Replace(result.Instructions, linuxSandboxes, isolateSandboxes, 1)
		case *mcp.DiscoverResult:
			result.Instructions = strings.Replace(result.Instructions, linuxSandboxes, isolateSandboxes, 1)
		case *mcp.ListToolsResult:
			result.Tools = template.describe(result.Tools)
		}
		return result, nil
	}
}

// describe leaves the originals as they are.
func (t isolateTemplate) describe(originals []*mcp.Tool) (tools []*mcp.Tool) {
	for _, original := range originals {
		tool := *original
		switch tool.Name {
		case "run_code":
			tool.Description = aboutCells + "It returns what was printed, and the value of the last expression. " +
				t.code + " " + forLinux + cutNotice
			schema := tool.InputSchema.(*jsonschema.Schema).CloneSchemas()
			schema.Properties["language"].Description = t.languages
			tool.InputSchema = schema
		case "run_command":
			tool.Description = "Only for a sandbox that you have created with the template " + api.TemplateInterpreter +
				", since an isolate has no commands. " + tool.Description
		}
		tools = append(tools, &tool)
	}
	return tools
}
