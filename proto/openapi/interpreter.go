package openapi

import "skerry.dev/skerry/proto/api"

type execution struct {
	Code      string            `json:"code"`
	ContextID string            `json:"context_id"`
	Language  string            `json:"language"`
	EnvVars   map[string]string `json:"env_vars"`
}

type executionWithTools struct {
	execution
	api.CellTools
}

type outputLine struct {
	Type string `json:"type"`
}

type newCodeContext struct {
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

type codeContext struct {
	ID string `json:"id"`
	newCodeContext
}

var portableSnapshot = raw("application/octet-stream")

func init() {
	either := []Credential{{"trafficToken", api.HeaderTrafficToken, "The sandbox's trafficAccessToken."}, accessToken}
	area("Interpreter", "Code that keeps its state between calls.",
		Operation{
			Route:    "POST /execute",
			Summary:  "Run code, and follow its output. Leaving interrupts it",
			Auth:     []Credential{accessToken},
			Headers:  inSandbox,
			Body:     execution{},
			Required: []string{"code"},
			Replies:  Replies{200: Raw{[]string{"application/x-ndjson"}, outputLine{}}},
		},
		Operation{
			Route:    "POST " + api.ToolCellPath,
			Summary:  "Run code that can call the client's tools. Each call is a line of type tool_call",
			Auth:     []Credential{accessToken},
			Headers:  inSandbox,
			Body:     executionWithTools{},
			Required: []string{"code"},
			Replies:  Replies{200: Raw{[]string{"application/x-ndjson"}, outputLine{}}},
		},
		Operation{
			Route:    "POST " + api.ToolResultPath,
			Summary:  "Answer a tool's call. Gives 410 if no call with that ID is waiting",
			Auth:     []Credential{accessToken},
			Headers:  inSandbox,
			Body:     api.ToolResult{},
			Required: []string{"id"},
			Replies:  Replies{204: nil},
		},
		Operation{
			Route:   "POST /contexts",
			Summary: "Start an interpreter",
			Auth:    either,
			Headers: inSandbox,
			Body:    newCodeContext{},
			Replies: Replies{200: codeContext{}},
		},
		Operation{
			Route:   "GET /contexts",
			Summary: "List the interpreters",
			Auth:    either,
			Headers: inSandbox,
			Replies: Replies{200: []codeContext{}},
		},
		Operation{
			Route:   "DELETE /contexts/:id",
			Summary: "End an interpreter",
			Auth:    either,
			Headers: inSandbox,
			Replies: Replies{200: nil},
		},
		Operation{
			Route:   "POST /contexts/:id/restart",
			Summary: "Replace an interpreter with a new one",
			Auth:    either,
			Headers: inSandbox,
			Replies: Replies{200: nil},
		},
	)
	area("Isolates", "An isolate's variables and files as one portable snapshot, which also runs in a browser.",
		Operation{
			Route:   "GET " + api.IsolateSnapshotPath,
			Summary: "Export a JavaScript isolate, which goes on running",
			Auth:    []Credential{accessToken},
			Headers: inSandbox,
			Replies: Replies{200: portableSnapshot},
		},
		Operation{
			Route:   "PUT " + api.IsolateSnapshotPath,
			Summary: "Replace an isolate's contexts and files. A refusal changes nothing",
			Auth:    []Credential{accessToken},
			Headers: inSandbox,
			Body:    portableSnapshot,
			Replies: Replies{204: nil},
		},
	)
	explain[execution]("language", "Runs it in that language's default context. It cannot be given with context_id.")
	explain[execution]("env_vars", "Variables for this execution alone.")
	explain[outputLine]("type", "Says what else the line has. stdout and stderr: text and timestamp. "+
		"error: name, value and traceback. result: is_main_result, and a field for each format. "+
		"number_of_executions: execution_count. tool_call: id, name and arguments. Other lines can be skipped.")
}
