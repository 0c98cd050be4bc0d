package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	stored := []Param{integer(api.HeaderStoredBytes, "What this added to the store.")}
	sandbox := Replies{200: api.Sandbox{}}
	area("State", "Pauses, forks, snapshots, checkpoints and moves.",
		Operation{
			Route:        "POST /sandboxes/:id/pause",
			Summary:      "Save a sandbox in the store, and stop it",
			Body:         api.Pause{},
			Replies:      Replies{204: nil},
			ReplyHeaders: stored,
		},
		Operation{
			Route:        "POST /sandboxes/:id/resume",
			Summary:      "Resume a paused sandbox, as older clients do",
			Body:         api.Connect{},
			Headers:      []Param{bypassPool},
			Replies:      Replies{201: api.Sandbox{}},
			ReplyHeaders: started,
		},
		Operation{
			Route:   "PUT /sandboxes/:id/paused-retention",
			Summary: "Set how long a sandbox is kept while it is paused",
			Body:    api.Retention{},
			Replies: Replies{204: nil},
		},
		Operation{
			Route:        "POST /sandboxes/:id/fork",
			Summary:      "Make copies of a running sandbox, each of which may fail alone",
			Body:         api.Fork{},
			Replies:      Replies{201: []api.Forked{}},
			ReplyHeaders: placed,
		},
		Operation{
			Route:        "POST /sandboxes/:id/snapshots",
			Summary:      "Save a sandbox, which runs on",
			Body:         api.NewSnapshot{},
			Replies:      Replies{201: api.Snapshot{}},
			ReplyHeaders: stored,
		},
		Operation{
			Route:        "GET /snapshots",
			Summary:      "List snapshots, newest first",
			Replies:      Replies{200: []api.Snapshot{}},
			ReplyHeaders: paged,
			Query: append(
				[]Param{text("sandboxID", "The sandbox that they are of."), text("name", "A snapshot's name or ID.")}, paging...),
		},
		Operation{
			Route:        "POST /sandboxes/:id/rollback",
			Summary:      "Put a sandbox back to a snapshot, under the same ID",
			Body:         api.Rollback{},
			Required:     []string{"snapshotID"},
			Replies:      sandbox,
			ReplyHeaders: placed,
		},
		Operation{
			Route:   "GET /sandboxes/:id/diff",
			Summary: "List the files that have changed",
			Replies: Replies{200: api.Diff{}},
			Query: []Param{
				text("since", "A snapshot, or "+api.SinceFork+". Its start if left out."),
				text("path", "The directory to look under."),
			},
		},
		Operation{
			Route:        "POST /sandboxes/:id/checkpoint",
			Summary:      "Checkpoint a durable sandbox now",
			Replies:      sandbox,
			ReplyHeaders: placed,
		},
		Operation{
			Route:        "POST /sandboxes/:id/migrate",
			Summary:      "Move a sandbox to another region",
			Body:         api.Migrate{},
			Required:     []string{"region"},
			Replies:      sandbox,
			ReplyHeaders: placed,
		},
		Operation{
			Route:   "GET /sandboxes/:id/events",
			Summary: "List a sandbox's latest moves and recoveries",
			Replies: Replies{200: []api.Event{}},
		},
	)
	explain[api.Pause]("memory", "If false, only its files are kept.")
	explain[api.NewSnapshot]("memory", "If false, only its files are kept.")
	explain[api.Connect]("memory", "If false, a paused sandbox boots anew from its files.")
	explain[api.Connect]("timeout", "Seconds from now: 300 if left out, or 15 for a resume.")
	for _, field := range []string{"cpuCount", "memoryMB", "autoPause"} {
		explain[api.Connect](field, "Refused with 501.")
	}
	explain[api.Retention]("pausedRetentionSeconds", "Null means for ever.")
	explain[api.Fork]("count", "From 1 to 100, and 1 if left out.")
	explain[api.Fork]("timeout", "Seconds for each copy to live: 15 if left out.")
	explain[api.Snapshot]("mode", "Whether it has memory as well as files.", api.ModeFull, api.ModeFilesystem)
	explain[api.Change]("change", "What became of the path.", api.Added, api.Changed, api.Removed)
	explain[api.Event]("type", "After all but a move, it went back to a checkpoint.", api.EventMoved, api.EventRegionLost,
		api.EventNodeLost, api.EventCrashed)
}
