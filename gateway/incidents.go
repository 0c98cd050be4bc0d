package gateway

import (
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

func describeLosses(status *schedulerpb.StatusResponse) api.Losses {
	losses := api.Losses{Unprotected: status.GetUnprotected(), UnprotectedWhy: status.GetUnprotectedWhy()}
	for _, incident := range status.GetIncidents() {
		shown := api.Incident{
			Kind: incident.KindName(), Time: time.UnixMilli(incident.UnixMs).UTC(),
			SandboxID: incident.SandboxId, Tenant: incident.Tenant, Cause: incident.Cause,
		}
		if incident.StateUnixMs != 0 {
			shown.StateAt = new(time.UnixMilli(incident.StateUnixMs).UTC())
		}
		losses.Incidents = append(losses.Incidents, shown)
	}
	return losses
}

// describeHold says why a region is held, and what ends that.
func describeHold(orders *schedulerpb.OperatorState) string {
	if orders.Behind == "" {
		return api.ProblemHeld
	}
	return "its scheduler was started from an old copy of its directory: " + orders.Behind +
		". Nothing is deleted, and nothing is served until `skerry restore finish` has adopted what is newer"
}
