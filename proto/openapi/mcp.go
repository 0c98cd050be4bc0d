package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	auth := []Credential{tenantKey, {"bearerKey", "", "Any of a tenant's keys."}}
	query := []Param{
		text("session", "A name under which later connections find the same sandboxes."),
		text("template", "What the session's sandboxes start from."),
		text("timeline", "off gives its sandboxes no timeline. The default is on."),
		text("idle", "How long they outlive their last use, such as 15m."),
	}
	session := []Param{text("Mcp-Session-Id", "Set by the reply to initialize.")}
	area("MCP", "The Model Context Protocol, over streamable HTTP.",
		Operation{
			Route:        "POST /mcp",
			Summary:      "Send one JSON-RPC message",
			Auth:         auth,
			Query:        query,
			Headers:      session,
			Body:         object{},
			Replies:      Replies{200: raw("text/event-stream"), 202: nil},
			ReplyHeaders: session,
		},
		Operation{
			Route:   "DELETE /mcp",
			Summary: "End a session, and its sandboxes unless it has a name",
			Auth:    auth,
			Query:   query,
			Headers: session,
			Replies: Replies{204: nil},
		},
		Operation{
			Route:   "GET /mcp",
			Summary: "Learn that the server has no stream of its own",
			Auth:    auth,
			Query:   query,
			Headers: session,
			Replies: Replies{405: api.Error{}},
		},
	)
}
