package openapi

import "skerry.dev/skerry/proto/api"

// Auths of the routes under /admin.
var (
	operator = []Credential{{"operatorKey", api.HeaderAPIKey, "The deployment's own admin key."}}
	admin    = []Credential{
		operator[0],
		{"adminKey", api.HeaderAPIKey, "A tenant's key of the admin scope, for that tenant alone."},
	}
)

func init() {
	tenant, done := text("tenant", "The one tenant to show."), Replies{204: nil}
	area("Administration", "Keys, tenants, and the state of the deployment.",
		Operation{
			Route:   "GET /healthz",
			Summary: "Succeed once the gateway has a directory",
			Auth:    public,
			Replies: Replies{200: raw("text/plain")},
		},
		Operation{
			Route:   "GET /readyz",
			Summary: "Succeed while clients should be sent to this gateway",
			Auth:    public,
			Query:   []Param{integer("regions", "Also fail unless it finds this many regions healthy.")},
			Replies: Replies{200: raw("text/plain")},
		},
		Operation{Route: "GET " + Path, Summary: "Give this document", Auth: public, Replies: Replies{200: object{}}},

		Operation{Route: "GET /admin/keys", Summary: "List API keys", Auth: admin, Replies: Replies{200: []api.Key{}}},
		Operation{
			Route:   "POST /admin/keys",
			Summary: "Make an API key, which is shown only now",
			Auth:    admin,
			Body:    api.NewKey{},
			Replies: Replies{201: api.Key{}},
		},
		Operation{
			Route:   "DELETE /admin/keys/:id",
			Summary: "Revoke an API key, by its ID or its SHA-256",
			Auth:    admin,
			Query:   []Param{boolean("killSandboxes", "Also kill the sandboxes that it made.")},
			Replies: done,
		},
		Operation{Route: "GET /admin/tenants", Summary: "List tenants", Auth: admin, Replies: Replies{200: []api.Tenant{}}},
		Operation{
			Route:   "PUT /admin/tenants/:id",
			Summary: "Replace a tenant's limits",
			Auth:    operator,
			Body:    api.Tenant{},
			Replies: Replies{200: api.Tenant{}},
		},
		Operation{
			Route:   "GET /admin/usage",
			Summary: "Give each tenant's usage in each region",
			Auth:    admin,
			Query:   []Param{tenant},
			Replies: Replies{200: []api.Usage{}},
		},
		Operation{
			Route:   "GET /admin/audit",
			Summary: "Read the end of this gateway's audit log",
			Auth:    admin,
			Query:   []Param{tenant, integer("limit", "The most events to give.")},
			Replies: Replies{200: []api.AuditEvent{}},
		},

		Operation{
			Route:   "GET /admin/status",
			Summary: "Describe each region and its nodes",
			Auth:    operator,
			Replies: Replies{200: []api.RegionStatus{}},
		},
		Operation{
			Route:   "PUT /admin/regions/:id/drain",
			Summary: "Move a region's sandboxes to others",
			Auth:    operator,
			Replies: done,
		},
		Operation{Route: "DELETE /admin/regions/:id/drain", Summary: "End a region's drain", Auth: operator, Replies: done},
		Operation{
			Route:   "PUT /admin/nodes/:id/drain",
			Summary: "Move a node's sandboxes to others",
			Auth:    operator,
			Replies: done,
		},
		Operation{Route: "DELETE /admin/nodes/:id/drain", Summary: "End a node's drain", Auth: operator, Replies: done},
		Operation{
			Route:   "POST /admin/failover",
			Summary: "Take regions to be down, and restore their durable sandboxes elsewhere",
			Auth:    operator,
			Body:    api.Failover{},
			Replies: Replies{200: api.FailedOver{}},
		},
		Operation{
			Route:    "POST /admin/faults",
			Summary:  "Cause a fault that undoes itself, for a drill",
			Auth:     operator,
			Body:     api.Fault{},
			Required: []string{"kind"},
			Replies:  Replies{200: api.FaultPlan{}},
		},
	)
	explain[api.Key]("scope", "What it may do.", api.ScopeUser, api.ScopeAdmin)
	explain[api.Fault]("kind", "What fails.",
		api.FaultRegionLoss, api.FaultRegionPartition, api.FaultLeaderLoss,
		api.FaultNodeLoss, api.FaultGatewayLoss, api.FaultEvacuate)
}
