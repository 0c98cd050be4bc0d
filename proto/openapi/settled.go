package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	area("Upgrades", "Restarting one process after another.",
		Operation{
			Route:   "GET /admin/settled",
			Summary: "Say whether every scheduler and node is back at work, so that the next can be restarted",
			Auth:    operator,
			Replies: Replies{200: api.Settled{}},
		},
	)
}
