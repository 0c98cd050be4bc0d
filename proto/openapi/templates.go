package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	template := Replies{200: api.Template{}}
	area("Templates", "What sandboxes start from.",
		Operation{Route: "DELETE /templates/:id", Summary: "Delete a snapshot, by ID or name", Replies: Replies{204: nil}},
		Operation{Route: "GET /admin/templates", Summary: "List the operator's templates", Auth: operator, Replies: Replies{200: []api.Template{}}},
		Operation{Route: "GET /admin/templates/:id", Summary: "Describe a template's size and pool", Auth: operator, Replies: template},
		Operation{Route: "PUT /admin/templates/:id", Summary: "Set a template's size and pool", Auth: operator, Body: api.Template{}, Replies: template},
	)
}
