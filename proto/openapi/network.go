package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	changed := []Param{missingRegions}
	area("Network", "What sandboxes may reach, and the secrets that are added to their requests on the way.",
		Operation{
			Route:   "PUT /sandboxes/:id/network",
			Summary: "Replace what a sandbox may reach",
			Body:    api.NetworkUpdate{},
			Replies: Replies{204: nil},
		},
		Operation{
			Route:   "GET /sandboxes/:id/egress",
			Summary: "List what a sandbox has tried to reach",
			Replies: Replies{200: api.EgressLog{}},
		},
		Operation{
			Route:        "POST /secrets",
			Summary:      "Store a secret, whose value is never given out",
			Body:         api.NewSecret{},
			Required:     []string{"name", "value"},
			Replies:      Replies{201: api.Secret{}},
			ReplyHeaders: changed,
		},
		Operation{
			Route:        "GET /secrets",
			Summary:      "List secrets, oldest first",
			Query:        paging,
			Replies:      Replies{200: []api.Secret{}},
			ReplyHeaders: paged,
		},
		Operation{
			Route:   "GET /secrets/:id",
			Summary: "Describe a secret, by ID or name",
			Query:   []Param{boolean("includePlaceholder", "If false, the placeholder is left out.")},
			Replies: Replies{200: api.Secret{}},
		},
		Operation{
			Route:        "POST /secrets/:id",
			Summary:      "Give a secret a new value",
			Body:         api.NewSecret{},
			Required:     []string{"value"},
			Replies:      Replies{200: api.Secret{}},
			ReplyHeaders: changed,
		},
		Operation{
			Route:        "DELETE /secrets/:id",
			Summary:      "Delete a secret",
			Replies:      Replies{204: nil},
			ReplyHeaders: changed,
		},
		Operation{
			Route:   "GET /.well-known/openid-configuration",
			Summary: "Describe the issuer of sandboxes' identity tokens",
			Auth:    public,
			Replies: Replies{200: object{}},
		},
		Operation{
			Route:   "GET /.well-known/jwks.json",
			Summary: "Give the keys that verify those tokens",
			Auth:    public,
			Replies: Replies{200: object{}},
		},
	)
	explain[api.Egress]("allowOut", "Addresses, ranges, domains and wildcards. These win over denyOut.")
	explain[api.Egress]("rules", "Headers to set on HTTPS requests, by domain or wildcard.")
	explain[api.Egress]("dnsServers", "Refused with 501, unless it is empty.")
	explain[api.Network]("allowPublicTraffic", "If false, its ports need its trafficAccessToken.")
	explain[api.NewSecret]("randomizedPlaceholder", "Refused with 501 if it is true.")
	explain[api.Secret]("placeholder", "Stands for it in a rule's header.")
}
