package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	partial := []Param{missingRegions}
	page := []Param{
		integer("offset", "How many events to skip, up to 10000."),
		integer("limit", "From 1 to 100. The default is 10."),
		boolean("orderAsc", "If true, the oldest come first."),
		text("types", "Only events of these types. It may be repeated, or have commas."),
	}
	area("Events", "What has happened to sandboxes, and the webhooks that are told of it.",
		Operation{
			Route:        "GET /events/sandboxes",
			Summary:      "List the tenant's lifecycle events, newest first",
			Query:        page,
			Replies:      Replies{200: []api.LifecycleEvent{}},
			ReplyHeaders: partial,
		},
		Operation{
			Route:        "GET /events/sandboxes/:id",
			Summary:      "List the lifecycle events of one sandbox, which may have ended",
			Query:        page,
			Replies:      Replies{200: []api.LifecycleEvent{}},
			ReplyHeaders: partial,
		},
		Operation{
			Route:        "POST /events/webhooks",
			Summary:      "Have events posted to a URL",
			Body:         api.WebhookSettings{},
			Required:     []string{"name", "url", "events", "signatureSecret"},
			Replies:      Replies{201: api.Webhook{}},
			ReplyHeaders: partial,
		},
		Operation{
			Route:        "GET /events/webhooks",
			Summary:      "List webhooks, oldest first",
			Replies:      Replies{200: []api.Webhook{}},
			ReplyHeaders: partial,
		},
		Operation{
			Route:        "GET /events/webhooks/:id",
			Summary:      "Describe a webhook, and how its deliveries are going",
			Replies:      Replies{200: api.Webhook{}},
			ReplyHeaders: partial,
		},
		Operation{
			Route:        "PATCH /events/webhooks/:id",
			Summary:      "Change the settings that the body has",
			Body:         api.WebhookSettings{},
			Replies:      Replies{200: api.Webhook{}},
			ReplyHeaders: partial,
		},
		Operation{
			Route:        "DELETE /events/webhooks/:id",
			Summary:      "Delete a webhook, and what it is still waiting for",
			Replies:      Replies{200: api.Webhook{}},
			ReplyHeaders: partial,
		},
	)
	explain[api.LifecycleEvent]("id", "The same each time that the event is delivered or listed.")
	explain[api.LifecycleEvent]("type", "The first six are E2B's.", api.LifecycleTypes()...)
	explain[api.LifecycleEvent]("sandboxTeamId", "The tenant.")
	explain[api.Execution]("execution_time", "In milliseconds.")
	explain[api.WebhookSettings]("signatureSecret", "Signs each request. It is never given out.")
	explain[api.WebhookStatus]("dropped", "Events that a bound has removed before they were delivered.")
}
