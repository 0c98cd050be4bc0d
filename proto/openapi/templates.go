package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	const fromLink = "As in the link."
	template, list := Replies{200: api.Template{}}, Replies{200: []api.TemplateInfo{}}
	area("Templates", "What sandboxes start from.",
		Operation{
			Route:        "GET /v2/templates",
			Summary:      "List the tenant's own templates, newest first",
			Query:        paging,
			Replies:      list,
			ReplyHeaders: paged,
		},
		Operation{
			Route:   "GET /image-templates",
			Summary: "List the implicit templates of the images that creates have named, newest first",
			Replies: list,
		},
		Operation{Route: "GET /templates", Summary: "List all of them at once, as older clients do", Replies: list},
		Operation{
			Route:   "GET /default-templates",
			Summary: "List the operator's templates, which every tenant can use",
			Replies: list,
		},
		Operation{Route: "GET /v2/templates/:id", Summary: "Describe a template", Replies: Replies{200: api.TemplateInfo{}}},
		Operation{
			Route:        "GET /templates/:id",
			Summary:      "Describe a template, with its builds",
			Query:        paging,
			Replies:      Replies{200: api.TemplateWithBuilds{}},
			ReplyHeaders: paged,
		},
		Operation{
			Route:   "PATCH /v2/templates/:id",
			Summary: "Keep a template private",
			Body:    api.TemplateUpdate{},
			Replies: Replies{200: api.TemplateNames{}},
		},
		Operation{
			Route:   "DELETE /templates/:id",
			Summary: "Delete a template or a snapshot. Its sandboxes run on",
			Replies: Replies{204: nil},
		},
		Operation{
			Route:   "GET /templates/aliases/:id",
			Summary: "Learn whether a name stands for a build that is ready",
			Replies: Replies{200: api.TemplateAlias{}},
		},

		Operation{Route: "GET /templates/:id/tags", Summary: "List a template's tags", Replies: Replies{200: []api.Tag{}}},
		Operation{
			Route:    "POST /templates/tags",
			Summary:  "Give tags to a build",
			Body:     api.NewTags{},
			Required: []string{"target", "tags"},
			Replies:  Replies{201: api.AssignedTags{}},
		},
		Operation{
			Route:    "DELETE /templates/tags",
			Summary:  "Remove tags",
			Body:     api.RemovedTags{},
			Required: []string{"name", "tags"},
			Replies:  Replies{204: nil},
		},

		Operation{
			Route:   "POST /v3/templates",
			Summary: "Request a build, and make its template if that is new",
			Body:    api.NewBuild{},
			Headers: []Param{location},
			Replies: Replies{202: api.RequestedBuild{}},
		},
		Operation{
			Route:   "GET /templates/:id/files/:hash",
			Summary: "Get a link for uploading a waiting build's files",
			Replies: Replies{201: api.FileUpload{}},
		},
		Operation{
			Route:   "PUT /templates/:id/files/:hash",
			Summary: "Upload a tar archive, plain or with gzip or zstd, by such a link",
			Auth:    public,
			Query: []Param{
				text("tenant", fromLink), text("build", fromLink), integer("expires", fromLink), text("signature", fromLink),
			},
			Body:    raw("application/octet-stream"),
			Replies: Replies{200: nil},
		},
		Operation{
			Route:   "POST /v2/templates/:id/builds/:build",
			Summary: "Start a build",
			Body:    api.Recipe{},
			Replies: Replies{202: raw("application/json")},
		},
		Operation{
			Route:   "POST /templates/:id/cancel",
			Summary: "Cancel a template's builds that have not ended, or one of them",
			Body:    api.Cancellation{},
			Replies: Replies{200: api.CancelledBuilds{}},
		},
		Operation{
			Route:   "GET /templates/:id/builds/:build/status",
			Summary: "Get a build's status, and a page of its log",
			Query: []Param{
				integer("logsOffset", "How many entries to skip."),
				paging[0],
				text("level", "The least of debug, info, warn and error to give."),
			},
			Replies: Replies{200: api.BuildStatus{}},
		},
		Operation{
			Route:   "GET /templates/:id/builds",
			Summary: "List a template's builds, newest first",
			Query: append(
				[]Param{text("statuses", "Only builds with one of these, with commas between them."), text("tags", "Likewise.")},
				paging...),
			Replies:      Replies{200: []api.Build{}},
			ReplyHeaders: paged,
		},

		Operation{
			Route:   "GET /admin/templates",
			Summary: "List the operator's templates",
			Auth:    operator,
			Replies: Replies{200: []api.Template{}},
		},
		Operation{
			Route:   "GET /admin/templates/:id",
			Summary: "Describe a template's size and pool",
			Auth:    operator,
			Replies: template,
		},
		Operation{
			Route:   "PUT /admin/templates/:id",
			Summary: "Set a template's size and pool",
			Auth:    operator,
			Body:    api.Template{},
			Replies: template,
		},
	)
	explain[api.NewBuild]("name", "The template's, which is also its ID. It may end with a colon and a tag.")
	explain[api.NewBuild]("minFreeDiskMb", "The disk that each sandbox can write to.")
	explain[api.NewBuild]("poolSize", "Warm sandboxes on each node. If left out, as the template has now.")
	explain[api.Recipe]("fromArchive", "The hash of an uploaded image archive.")
	explain[api.Recipe]("imageDefaults", "Keep the user and the directory that the image or the archive names.")
	explain[api.Recipe]("dockerfile", "Built by Docker's rules, in place of a source and steps.")
	explain[api.Dockerfile]("target", "The stage that becomes the template. If left out, the last.")
	explain[api.Dockerfile]("files", "The hashes of uploaded tar archives, by the path or pattern in the context "+
		"that each has. The one for `.` serves all that have none of their own.")
	explain[api.Dockerfile]("secrets", "For RUN --mount=type=secret, by ID, in base64. They are never stored.")
	explain[api.Dockerfile]("registry", "The host that fromImageRegistry is for, if the Dockerfile names several.")
	explain[api.Step]("type", "What args are for.", "RUN", "COPY", "ENV", "ARG", "WORKDIR", "USER")
	explain[api.Step]("args",
		"RUN: command, user. COPY: source, destination, owner, mode. ENV and ARG: names and values in turn.")
	explain[api.Step]("quoted", "Its values are words of a Dockerfile, which still have their quotes.")
	const queued = "The status is waiting because the build has not had its turn yet."
	explain[api.BuildStatus]("queued", queued)
	explain[api.Build]("queued", queued)
	explain[api.TemplateInfo]("buildQueued", queued)
	explain[api.BuildStatus]("status", "Read the log on until a page is empty.", api.BuildWaiting, api.BuildBuilding,
		api.BuildReady, api.BuildError)
}
