package mcptools

import (
	"context"
	"errors"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Nothing tells one client without a session from another that has the same key. So it has no
// default sandbox and no list of its own, and names a sandbox in each call.

// firstSessionless is the first version of the protocol that has no sessions.
const firstSessionless = "2026-07-28"

const sessionlessInstructions = "These tools work in sandboxes: " + linuxSandboxes + ".\n" +
	"Call create_sandbox first, and pass the sandbox_id that it returns to every other tool. " +
	"A sandbox keeps its\n" +
	"variables and files between calls. " +
	moreInstructions

var (
	errNoDefault = errors.New("sandbox_id is required, since this connection has no session and so no default sandbox. " +
		"Call create_sandbox, and pass the sandbox_id that it returns to each call")
	errNoList = errors.New("this connection has no session, so there is no list of its sandboxes. " +
		"Use a sandbox_id that create_sandbox or fork_sandbox has returned")
)

// sessionlessDescriptions replace those that speak of a default sandbox.
var sessionlessDescriptions = map[string]string{
	"create_sandbox": "Start a sandbox, and return its sandbox_id, which every other tool needs.",
	"kill_sandbox":   "End a sandbox for good, with its variables and files.",
}

// describeSessionless changes what the server says of itself to a client without a session.
func describeSessionless(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		if err != nil || !callerOf(ctx).sessionless {
			return result, err
		}
		switch result := result.(type) {
		case *mcp.DiscoverResult:
			result.Instructions = sessionlessInstructions
			// A client that could go either way is better off with a session.
			result.SupportedVersions = slices.DeleteFunc(slices.Clone(result.SupportedVersions), func(version string) bool {
				return version >= firstSessionless
			})
		case *mcp.ListToolsResult:
			result.Tools = sessionlessTools(result.Tools)
		}
		return result, nil
	}
}

// sessionlessTools leaves the originals as they are.
func sessionlessTools(originals []*mcp.Tool) (tools []*mcp.Tool) {
	for _, original := range originals {
		if original.Name == "list_sandboxes" {
			continue
		}
		tool := *original
		if description, ok := sessionlessDescriptions[tool.Name]; ok {
			tool.Description = description
		}
		schema := tool.InputSchema.(*jsonschema.Schema).CloneSchemas()
		if id := schema.Properties["sandbox_id"]; id != nil && !slices.Contains(schema.Required, "sandbox_id") {
			id.Description = "from create_sandbox or fork_sandbox"
			schema.Required = append(slices.Clone(schema.Required), "sandbox_id")
		}
		tool.InputSchema = schema
		tools = append(tools, &tool)
	}
	return tools
}
