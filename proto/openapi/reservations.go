package openapi

import "skerry.dev/skerry/proto/api"

func init() {
	area("Private regions", "Regions that are reserved for some tenants.",
		Operation{
			Route:   "GET /admin/reservations",
			Summary: "List the reserved regions",
			Auth:    operator,
			Replies: Replies{200: []api.Reservation{}},
		},
		Operation{
			Route:    "PUT /admin/regions/:id/reservation",
			Summary:  "Reserve a region for some tenants, and have the others leave",
			Auth:     operator,
			Body:     api.NewReservation{},
			Required: []string{"tenants"},
			Replies:  Replies{200: api.Reservation{}},
		},
		Operation{
			Route:   "DELETE /admin/regions/:id/reservation",
			Summary: "Open a region to all tenants",
			Auth:    operator,
			Replies: Replies{204: nil},
		},
	)
}
