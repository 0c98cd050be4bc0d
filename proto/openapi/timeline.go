package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	head := []Param{integer(api.HeaderStep, "The step that the sandbox's state follows.")}
	area("Timeline", "The steps of a sandbox with the metadata "+api.MetadataTimeline+"=on, also once it has ended.",
		Operation{
			Route:        "GET /sandboxes/:id/timeline",
			Summary:      "List a sandbox's steps, oldest first",
			Replies:      Replies{200: []api.TimelineStep{}},
			ReplyHeaders: append(head, paged...),
			Query: []Param{
				integer("limit", "The most steps on the page: 2000 if left out."),
				text("nextToken", "From the page before."),
				boolean("brief", "Leave out each step's output, files and connections, and cut its input short."),
			},
		},
		Operation{
			Route:   "DELETE /sandboxes/:id/timeline",
			Summary: "Delete the timeline of a sandbox that has ended",
			Replies: Replies{204: nil},
		},
		Operation{
			Route:        "GET /sandboxes/:id/timeline/:step",
			Summary:      "Describe one step",
			Replies:      Replies{200: api.TimelineStep{}},
			ReplyHeaders: head,
		},
		Operation{
			Route:   "GET /sandboxes/:id/timeline/:step/diff",
			Summary: "Give what a step has changed, as a unified diff",
			Replies: Replies{200: raw("text/plain")},
		},
		Operation{
			Route:        "POST /sandboxes/:id/rewind",
			Summary:      "Give a sandbox the state that it had just after a step",
			Body:         api.Rewind{},
			Required:     []string{"step"},
			Replies:      Replies{200: api.Sandbox{}},
			ReplyHeaders: placed,
		},
	)
	explain[api.TimelineStep]("parent", "The step whose state this one went on from.")
	explain[api.TimelineStep]("kind", "What was called. An exit is the end of a command that a step left running.",
		api.StepCell, api.StepCommand, api.StepTerminal, api.StepInput, api.StepExit,
		api.StepWrite, api.StepMakeDir, api.StepMove, api.StepRemove, api.StepImport)
	explain[api.TimelineStep]("status", "How the call stood when the step ended.",
		api.StepOK, api.StepFailed, api.StepRunning, api.StepInterrupted)
	explain[api.TimelineStep]("input", "A cell's code, a command line, what was typed, or paths. Secrets are masked.")
	explain[api.TimelineStep]("exitCode", "A command's. Any other call has 0, or 1 if it failed.")
	explain[api.TimelineStep]("fileCount", "Also counts the changed files that the list has no room for.")
	explain[api.TimelineStep]("overlaps", "The earlier steps that ended while this call ran.")
	explain[api.TimelineStep]("running", "The start of the input of all else that ran when this step ended.")
	explain[api.TimelineStep]("truncated", "The fields that were cut at a bound, or diff.")
	explain[api.StepFile]("change", "What became of it.", api.Added, api.Changed, api.Removed, api.Renamed)
	explain[api.StepFile]("omitted", "Why the step's diff lacks its contents.",
		api.OmittedBinary, api.OmittedTooLarge, api.OmittedInGit, api.OmittedDiffFull, api.OmittedNotKept)
	explain[api.Rewind]("step", "A step that has a checkpoint, or 0 for the state before the first.")
	explain[api.Fork]("step", "A step of its timeline to start from, as in a rewind. The sandbox may have ended.")
}
