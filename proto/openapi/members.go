package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	force, done := boolean("force", "Go ahead even if something is lost."), Replies{204: nil}
	area("Members", "The processes of the deployment, and the tokens with which they join.",
		Operation{
			Route:    "POST /admin/join-tokens",
			Summary:  "Make a token for joining, which is shown only now",
			Auth:     operator,
			Body:     api.NewJoinToken{},
			Required: []string{"roles"},
			Replies:  Replies{201: api.JoinToken{}},
		},
		Operation{
			Route:   "GET /admin/join-tokens",
			Summary: "List the tokens that can still be used",
			Auth:    operator,
			Replies: Replies{200: []api.JoinToken{}},
		},
		Operation{Route: "DELETE /admin/join-tokens/:id", Summary: "Revoke a token", Auth: operator, Replies: done},
		Operation{
			Route:   "POST /admin/credentials/rotate",
			Summary: "Replace the keys of secrets, tokens and gossip",
			Auth:    operator,
			Body:    api.NewRotation{},
			Replies: Replies{200: api.Rotation{}},
		},
		Operation{
			Route:   "GET /admin/members",
			Summary: "List gateways, schedulers and nodes",
			Auth:    operator,
			Replies: Replies{200: []api.Member{}},
		},
		Operation{
			Route:   "DELETE /admin/members/:id",
			Summary: "Remove a member, and lock it out",
			Auth:    operator,
			Query:   []Param{force},
			Replies: done,
		},
		Operation{
			Route:   "DELETE /admin/regions/:id",
			Summary: "Remove a region, and lock out its members",
			Auth:    operator,
			Query:   []Param{force},
			Replies: done,
		},
	)
	explain[api.Member]("state", "Where it stands.", api.MemberJoined, api.MemberActive, api.MemberLeaving,
		api.MemberRemoved)
}
