package skerry

import (
	"context"
	"net/http"
	"net/url"

	"skerry.dev/skerry/proto/api"
)

func reservationPath(region string) string {
	return "/admin/regions/" + url.PathEscape(region) + "/reservation"
}

// ReserveRegion makes these the only tenants that a region serves. Reservations shows the others leave.
func (a *Admin) ReserveRegion(ctx context.Context, region string, tenants ...string) (api.Reservation, error) {
	return call[api.Reservation](ctx, a.client, http.MethodPut, reservationPath(region),
		api.NewReservation{Tenants: tenants})
}

// ReleaseRegion opens a region to all tenants.
func (a *Admin) ReleaseRegion(ctx context.Context, region string) error {
	_, err := call[struct{}](ctx, a.client, http.MethodDelete, reservationPath(region), nil)
	return err
}

// Reservations lists the regions that are reserved.
func (a *Admin) Reservations(ctx context.Context) ([]api.Reservation, error) {
	return call[[]api.Reservation](ctx, a.client, http.MethodGet, "/admin/reservations", nil)
}
