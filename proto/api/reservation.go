package api

// NewReservation is the body of PUT /admin/regions/{id}/reservation.
type NewReservation struct {
	Tenants []string `json:"tenants"`
}

// A Reservation says whom a private region serves.
type Reservation struct {
	Region  string   `json:"region"`
	Tenants []string `json:"tenants"`
	// Leaving are the other tenants that it may still have something of.
	Leaving []string `json:"leaving"`
	// Voters are its schedulers that vote in the federation, and so have all of its state.
	Voters []string `json:"voters"`
}
