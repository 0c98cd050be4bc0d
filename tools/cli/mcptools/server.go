// Package mcptools gives agents sandboxes over the Model Context Protocol. The same
// tools are served on stdio and over HTTP, and reach Skerry only through the Go client.
package mcptools

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// maxMessageBytes bounds a client's message, and what is held of a sandbox's reply.
	maxMessageBytes = 8 << 20
	// maxCallTime is the longest timeout that a call can ask for.
	maxCallTime = time.Hour
	// overhead is what a call may take beyond that, as for a create or a fork.
	overhead      = 10 * time.Minute
	progressEvery = 10 * time.Second
)

const linuxSandboxes = "isolated Linux machines, where you have sudo and can install packages"

const instructions = "These tools work in sandboxes: " + linuxSandboxes + ".\n" +
	"No set-up is needed. " +
	"A call without sandbox_id goes to your default sandbox, which starts by itself and keeps its\n" +
	"variables and files between calls. " +
	moreInstructions

// moreInstructions are for clients with a session and without.
const moreInstructions = "To try alternatives without losing work, fork it. " +
	"To undo a step, call rewind_sandbox. A sandbox that is left unused ends."

func newServer() *mcp.Server {
	version := "unknown"
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	options := &mcp.ServerOptions{
		Instructions: instructions,
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "skerry", Title: "Skerry sandboxes", Version: version}, options)
	addRunTools(server)
	addFileTools(server)
	addSandboxTools(server)
	addTimelineTools(server)
	return server
}

// A caller is what a transport knows of a call. It travels in the context.
type caller struct {
	*session
	// left ends when nobody waits for the answer. The SDK does not pass that on for all clients.
	left context.Context
	// cancelMark, if not empty, is the file in the sandbox by which another gateway cancels the call.
	cancelMark string
}

type callerKey struct{}

func withCaller(ctx context.Context, c *caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

// addTool adds one whose errors go to the model, after whatever it has answered by then.
func addTool[In any](server *mcp.Server, tool *mcp.Tool, run func(context.Context, *caller, In, *answer) error) {
	handle := func(ctx context.Context, req *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		c := callerOf(ctx)
		ctx, cancel := context.WithTimeout(ctx, maxCallTime+overhead)
		defer cancel()
		defer context.AfterFunc(c.left, cancel)()
		if req.Params.GetProgressToken() != nil {
			go reportProgress(ctx, req)
		}
		var a answer
		if err := run(ctx, c, in, &a); err != nil {
			a.fail(c.advise(err))
		}
		return &a.CallToolResult, nil, nil
	}
	mcp.AddTool(server, tool, handle)
}

// reportProgress keeps clients and proxies from giving up on a long call.
func reportProgress(ctx context.Context, req *mcp.CallToolRequest) {
	for waited := progressEvery; ; waited += progressEvery {
		select {
		case <-ctx.Done():
			return
		case <-time.After(progressEvery):
		}
		_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ // the call finds out if the client has left
			ProgressToken: req.Params.GetProgressToken(),
			Progress:      waited.Seconds(),
			Message:       fmt.Sprintf("running for %s", waited),
		})
	}
}

func (s *session) goneAdvice() string {
	if s.sessionless {
		return "Its variables and files are lost. Call create_sandbox for another."
	}
	return "Its variables and files are lost. Leave out sandbox_id to use your default sandbox, or call create_sandbox."
}

// advise adds what a model can do about an error.
func (s *session) advise(err error) string {
	switch status := skerry.StatusOf(err); {
	case errors.Is(err, context.Canceled):
		return "The call was cancelled."
	case status == http.StatusBadGateway:
		return fmt.Sprintf("%v. %s", err, s.goneAdvice())
	case status == http.StatusTooManyRequests:
		return fmt.Sprintf("%v. Wait and try again, or end sandboxes that you no longer need with kill_sandbox.", err)
	case status == http.StatusServiceUnavailable:
		return fmt.Sprintf("%v. If this lasts, go on in a new sandbox from create_sandbox.", err)
	}
	return err.Error()
}
