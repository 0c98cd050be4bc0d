package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	viewer := []Credential{operator[0], tenantKey}
	owner := text("tenant", "The sandbox's owner. Only the operator has to name it.")
	const sandbox = "GET /console/api/sandboxes/:id"
	about := func(route, summary string, reply any, query ...Param) Operation {
		return Operation{
			Route:   route,
			Summary: summary,
			Auth:    viewer,
			Query:   append(query, owner),
			Replies: Replies{200: reply},
		}
	}
	area("Console", "The web console, and what its page reads. These routes may change in any release.",
		Operation{
			Route:   "GET /console",
			Summary: "Give the console's page",
			Auth:    public,
			Replies: Replies{200: raw("text/html")},
		},
		Operation{
			Route:   "GET /console/",
			Summary: "Give the same page",
			Auth:    public,
			Replies: Replies{200: raw("text/html")},
		},
		Operation{
			Route:   "GET /console/static/:file",
			Summary: "Give one of the page's files",
			Auth:    public,
			Replies: Replies{200: raw("*/*")},
		},
		Operation{
			Route:   "GET /console/api/overview",
			Summary: "Describe the regions that the key may see",
			Auth:    viewer,
			Replies: Replies{200: api.Overview{}},
		},
		Operation{
			Route:   "GET /console/api/trends",
			Summary: "Give what this gateway has lately seen of them",
			Auth:    viewer,
			Query:   []Param{integer("minutes", "How far back, up to 60.")},
			Replies: Replies{200: api.Trends{}},
		},
		Operation{
			Route:   "GET /console/api/sandboxes",
			Summary: "Find sandboxes, newest first",
			Auth:    viewer,
			Replies: Replies{200: api.SandboxPage{}},
			Query: []Param{
				text("search", "Words, each a part of the ID, the tenant, the template or a KEY=VALUE of metadata."),
				text("tenant", "The one tenant to show."),
				text("region", "The one region to show."),
				text("state", "running or paused."),
				boolean("durable", "Show only durable ones."),
				text("founder", "Show only this sandbox, and those that descend from it by forks."),
				integer("limit", "The most to give, up to 500."), text("nextToken", "From the page before."),
			},
		},
		about(sandbox, "Describe a sandbox, without its tokens", api.ShownSandbox{}),
		about(sandbox+"/metrics", "List its use of CPU, memory and disk", []api.Metric{}),
		about(sandbox+"/egress", "Give its egress log", api.EgressLog{}),
		about(sandbox+"/events", "List its moves and recoveries", []api.Event{}),
		about(sandbox+"/logs", "Read its log", api.Logs{}, integer("limit", "The most entries to give."),
			text("direction", "forward, or backward from the newest.")),
		about(sandbox+"/timeline", "List its steps, oldest first", []api.TimelineStep{},
			integer("limit", "The most steps to give."), text("nextToken", "From the page before."),
			boolean("brief", "Leave out their output, files and connections.")),
		about(sandbox+"/timeline/:step", "Describe one step", api.TimelineStep{}),
		about(sandbox+"/timeline/:step/diff", "Give a step's unified diff", raw("text/plain")),
		Operation{
			Route:    "POST /console/api/sandboxes/:id/fork",
			Summary:  "Start a copy of it as it was just after a step, and give its ID",
			Auth:     viewer,
			Query:    []Param{owner},
			Body:     api.StepFork{},
			Required: []string{"step"},
			Replies:  Replies{201: api.ForkedSandbox{}},
		},
		Operation{
			Route:   "POST /console/api/isolates",
			Summary: "Start an isolate with no network from a portable snapshot, and give its ID",
			Auth:    viewer,
			Query:   []Param{owner},
			Body:    portableSnapshot,
			Replies: Replies{201: api.ForkedSandbox{}},
		},
		about("POST /console/api/sandboxes/:id/export", "Give an isolate's portable snapshot, which is audited",
			portableSnapshot),
		Operation{
			Route:   sandbox + "/terminal",
			Summary: "Open a shell in it over a WebSocket, which is audited",
			Auth:    viewer,
			Query:   []Param{owner},
			Headers: []Param{
				text("Sec-WebSocket-Protocol",
					api.TerminalProtocol+", and "+api.TerminalKeyPrefix+"KEY if the key is in no other header."),
			},
			Replies: Replies{101: nil},
		},
	)
	area("Drills", "The reports of the latest drills.",
		Operation{
			Route:   "GET /admin/drills",
			Summary: "List the reports, latest first",
			Auth:    operator,
			Replies: Replies{200: []api.Drill{}},
		},
		Operation{
			Route:    "POST /admin/drills",
			Summary:  "Keep a report, in place of the oldest",
			Auth:     operator,
			Body:     api.Drill{},
			Required: []string{"format", "name", "began"},
			Replies:  Replies{201: api.Drill{}},
		},
		Operation{
			Route:   "GET /admin/drills/:id",
			Summary: "Give a whole report",
			Auth:    operator,
			Replies: Replies{200: api.Drill{}},
		},
	)
}
