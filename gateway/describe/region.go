package describe

import (
	"math"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Region describes one as it is seen from a client's position.
func Region(r *router.Region, from geo.Point) api.Region {
	distance := math.Round(from.DistanceKm(r.Position())*10) / 10
	return api.Region{Name: r.Name(), Healthy: r.Healthy(), DistanceKm: distance, Leader: r.Leader()}
}

// Losses tells what a region has lost, or could lose. The status may be nil.
func Losses(status *schedulerpb.StatusResponse) api.Losses {
	losses := api.Losses{Unprotected: status.GetUnprotected(), UnprotectedWhy: status.GetUnprotectedWhy()}
	for _, incident := range status.GetIncidents() {
		shown := api.Incident{
			Kind: incident.KindName(), Time: Time(incident.UnixMs),
			SandboxID: incident.SandboxId, Tenant: incident.Tenant, Cause: incident.Cause,
		}
		if incident.StateUnixMs != 0 {
			shown.StateAt = new(Time(incident.StateUnixMs))
		}
		losses.Incidents = append(losses.Incidents, shown)
	}
	return losses
}

// Quarantine says why a region is quarantined, and what ends that.
func Quarantine(state *schedulerpb.OperatorState) string {
	if state.Behind == "" {
		return api.ProblemHeld
	}
	return "its scheduler was started from an old copy of its directory: " + state.Behind +
		". Nothing is deleted, and nothing is served until `skerry restore finish` has adopted what is newer"
}
