package mcptools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// maxListed bounds the answer of list_sandboxes.
const maxListed = 200

func addSandboxTools(server *mcp.Server) {
	additive := &mcp.ToolAnnotations{DestructiveHint: new(false)}
	addTool(server, &mcp.Tool{
		Name:        "create_sandbox",
		Title:       "Create a sandbox",
		Annotations: additive,
		Description: "Start another sandbox, and return its sandbox_id. " +
			"You need this only to keep work apart from your default sandbox.",
	}, createSandbox)
	addTool(server, &mcp.Tool{
		Name:        "fork_sandbox",
		Title:       "Fork a sandbox",
		Annotations: additive,
		Description: "Copy a sandbox with its variables, files and running processes, and return the copies' sandbox_ids. " +
			"Use it to try several things from the same state, or before a risky step. The original is unchanged.",
	}, forkSandbox)
	addTool(server, &mcp.Tool{
		Name:        "list_sandboxes",
		Title:       "List sandboxes",
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
		Description: "List your running sandboxes, oldest first.",
	}, listSandboxes)
	addTool(server, &mcp.Tool{
		Name:        "kill_sandbox",
		Title:       "Kill a sandbox",
		Annotations: &mcp.ToolAnnotations{IdempotentHint: true},
		Description: "End a sandbox for good, with its variables and files. " +
			"If it is your default one, the next call starts another.",
	}, killSandbox)
}

type createInput struct {
	Template string `json:"template,omitempty" jsonschema:"a template or a snapshot, if you have been told of one"`
	Name     string `json:"name,omitempty" jsonschema:"stands for its sandbox_id; if a sandbox has it, you get that one"`
}

func createSandbox(ctx context.Context, c *caller, in createInput, a *answer) error {
	opts := c.create
	opts.Name = in.Name
	if in.Template != "" {
		opts.Template = in.Template
		opts.Image = ""
	}
	sandbox, err := c.start(ctx, opts)
	if err != nil {
		return err
	}
	result := map[string]string{
		"sandbox_id":           sandbox.SandboxID,
		"region":               sandbox.Region,
		"ends_once_unused_for": c.idle().String(),
	}
	if api.IsIsolate(sandbox.Runtime) {
		result["limits"] = isolateNotice
	}
	if sandbox.Existed {
		result["note"] = "it had this name already, and still has its variables and files"
	}
	return a.data(result)
}

type forkInput struct {
	Count int     `json:"count,omitempty" jsonschema:"how many copies: 1 by default"`
	Step  *uint64 `json:"step,omitempty" jsonschema:"copy it as it was just after this step of its timeline, and not as it is now"` //nolint:lll // a tag cannot be split
	inSandbox
}

func forkSandbox(ctx context.Context, c *caller, in forkInput, a *answer) error {
	if in.Step == nil {
		return within(forkPresent)(ctx, c, in, a)
	}
	id, err := c.idToRead(ctx, in.SandboxID, a)
	if err != nil {
		return err
	}
	children, err := c.client.Timeline(id).Fork(ctx, *in.Step, cmp.Or(in.Count, 1), c.idle())
	if err != nil {
		return err
	}
	return reportForks(ctx, c, id, children, a)
}

func forkPresent(ctx context.Context, c *caller, sandbox *skerry.Sandbox, in forkInput, a *answer) error {
	children, err := sandbox.Fork(ctx, cmp.Or(in.Count, 1), c.idle())
	if err != nil {
		return err
	}
	return reportForks(ctx, c, sandbox.SandboxID, children, a)
}

func reportForks(ctx context.Context, c *caller, parent string, children []skerry.Child, a *answer) (err error) {
	ids := []string{}
	for i, child := range children {
		if child.Err != nil {
			err = fmt.Errorf("%d of %d copies did not start: %w", i+1-len(ids), len(children), child.Err)
			continue
		}
		c.remember(ctx, child.Sandbox)
		ids = append(ids, child.SandboxID)
	}
	result := map[string]any{
		"sandbox_ids":          ids,
		"forked_from":          parent,
		"ends_once_unused_for": c.idle().String(),
	}
	return errors.Join(a.data(result), err)
}

type listedSandbox struct {
	ID       string    `json:"sandbox_id"`
	Name     string    `json:"name,omitempty"`
	Template string    `json:"template"`
	Region   string    `json:"region"`
	Started  time.Time `json:"started"`
}

func listSandboxes(ctx context.Context, c *caller, _ struct{}, a *answer) error {
	if c.sessionless {
		return errNoList
	}
	running, err := c.running(ctx)
	if err != nil {
		return err
	}
	list := []listedSandbox{}
	for _, s := range running[:min(len(running), maxListed)] {
		name := s.Metadata[api.MetadataName]
		list = append(list, listedSandbox{s.SandboxID, name, s.TemplateID, s.ClientID, s.StartedAt})
	}
	return a.data(map[string]any{"sandboxes": list, "total": len(running)})
}

type killInput struct {
	SandboxID string `json:"sandbox_id"`
}

func killSandbox(ctx context.Context, c *caller, in killInput, a *answer) error {
	if in.SandboxID == "" {
		return errors.New("sandbox_id is empty; name the sandbox to end")
	}
	if err := c.client.Kill(ctx, in.SandboxID); err != nil {
		return err
	}
	a.text("It has ended.")
	return nil
}
