package openapi

import (
	"slices"

	"skerry.dev/skerry/proto/api"
)

// Parameters and headers that several areas share.
var (
	paging = []Param{
		integer("limit", "The most items on the page."),
		text("nextToken", "The "+api.HeaderNextToken+" of the page before."),
	}
	// paged are the headers of a page.
	paged = []Param{text(api.HeaderNextToken, "Set if there is another page."), missingRegions}

	missingRegions = text(api.HeaderMissingRegions, "Regions that did not answer, with commas between them.")
	location       = text(api.HeaderLocation, "The client's position as LAT,LON, in place of its address's.")
	bypassPool     = text(api.HeaderPool,
		"With "+api.PoolBypass+", the sandbox is restored even if a warm or frozen one is ready.")
	placed  = []Param{text(api.HeaderRegion, "Where it runs."), text(api.HeaderRuntime, "What isolates it.")}
	started = append(slices.Clip(placed),
		text(api.HeaderPool, "If one was started: "+api.PoolHit+" or "+api.PoolMiss+"."))
)

func init() {
	filters := append([]Param{
		text("metadata", "A query string of the entries that a sandbox must have."),
		text("state", "running, paused, or both with a comma between them."),
		text("template", "The template or snapshot that a sandbox was made from."),
		text("startedAfter", "An RFC 3339 time."),
		text("order", "By start: asc, or desc if left out."),
	}, paging...)
	create := func(route, summary string) Operation {
		return Operation{
			Route:   route,
			Summary: summary,
			Body:    api.NewSandbox{},
			Headers: []Param{
				location,
				bypassPool,
				text(api.HeaderIdempotencyKey, "A repeat returns the first sandbox, while that lives."),
			},
			Replies: Replies{201: api.Sandbox{}},
			ReplyHeaders: append(slices.Clip(started),
				text(api.HeaderExisted, "true if this sandbox had the "+api.MetadataName+" already.")),
		}
	}
	connect := func(route string) Operation {
		return Operation{
			Route:        route,
			Summary:      "Give a sandbox at least timeout more seconds, and resume it (201) if it is paused",
			Body:         api.Connect{},
			Headers:      []Param{bypassPool},
			Replies:      Replies{200: api.Sandbox{}, 201: api.Sandbox{}},
			ReplyHeaders: started,
		}
	}
	area("Sandboxes", "Making, finding and ending sandboxes. A key sees only its tenant's.",
		create("POST /v2/sandboxes", "Make a sandbox in the nearest region that has room"),
		create("POST /sandboxes", "Make a sandbox, as older clients do"),
		Operation{
			Route:        "GET /v2/sandboxes",
			Summary:      "List sandboxes",
			Query:        filters,
			Replies:      Replies{200: []api.Sandbox{}},
			ReplyHeaders: paged,
		},
		Operation{
			Route:        "GET /sandboxes",
			Summary:      "List the sandboxes that run, as older clients do",
			Query:        filters,
			Replies:      Replies{200: []api.Sandbox{}},
			ReplyHeaders: paged,
		},
		Operation{
			Route:        "GET /sandboxes/:id",
			Summary:      "Describe a sandbox, with its tokens",
			Replies:      Replies{200: api.Sandbox{}},
			ReplyHeaders: placed,
		},
		Operation{Route: "DELETE /sandboxes/:id", Summary: "Kill a sandbox, running or paused", Replies: Replies{204: nil}},
		connect("POST /v2/sandboxes/:id/connect"),
		connect("POST /sandboxes/:id/connect"),
		Operation{
			Route:    "POST /sandboxes/:id/timeout",
			Summary:  "End a sandbox timeout seconds from now",
			Body:     api.Timeout{},
			Required: []string{"timeout"},
			Replies:  Replies{204: nil},
		},
		Operation{
			Route:   "POST /sandboxes/:id/refreshes",
			Summary: "Give a running sandbox at least duration more seconds",
			Body:    api.Refresh{},
			Replies: Replies{204: nil},
		},
		Operation{
			Route:   "GET /regions",
			Summary: "List the regions, nearest first",
			Headers: []Param{location},
			Replies: Replies{200: []api.Region{}},
		},
	)
	explain[api.NewSandbox]("templateID",
		"A template or a snapshot, by ID or name. It is required unless the metadata has "+api.MetadataImage+".")
	explain[api.NewSandbox]("timeout", "Seconds to live: 300 if left out, or 15 on the older route.")
	explain[api.NewSandbox]("metadata", "Labels. "+api.MetadataRegions+" limits where it may be, and "+
		api.MetadataDurable+" is the time between its checkpoints. "+api.MetadataImage+
		" names a public image to start from. "+api.MetadataCPUCount+" and "+api.MetadataMemoryMB+
		" stand for the fields of those names. "+api.MetadataGPUs+" asks for a number of whole GPUs.")
	explain[api.NewSandbox]("autoPause", "Pause it at its timeout, instead of killing it.")
	explain[api.NewSandbox]("autoPauseMemory", "If false, that pause keeps only its files.")
	explain[api.NewSandbox]("autoResume", "Whether a call into it resumes it.")
	explain[api.NewSandbox]("secure", "Calls into a sandbox need its token, whatever this is.")
	explain[api.NewSandbox]("cpuCount", "The template's if left out. A snapshot's clone cannot have another.")
	explain[api.NewSandbox]("memoryMB", "Likewise.")
	explain[api.NewSandbox]("mcp",
		"E2B's SDKs act on it themselves, given a template with the program mcp-gateway. From other clients it gets 501.")
	explain[api.Sandbox]("clientID", "Its region.")
	explain[api.Sandbox]("state", "One that is being moved counts as running.", api.StateRunning, api.StatePaused)
	explain[api.Sandbox]("expiresAt", "When it is deleted, if it is paused.")
	explain[api.Sandbox]("envdAccessToken", "For commands, files and code. Lists leave it out.")
	explain[api.Sandbox]("trafficAccessToken", "For contexts and private ports. Lists leave it out.")
	explain[api.Lifecycle]("onTimeout", "What its timeout does.", api.OnTimeoutKill, api.OnTimeoutPause)
	explain[api.Error]("code", "The HTTP status.")
}
