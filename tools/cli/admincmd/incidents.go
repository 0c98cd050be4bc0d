package admincmd

import (
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/cli/output"
)

// maxIncidentRows keeps the status to a screen. --json has all.
const maxIncidentRows = 20

// countRecent counts the incidents of one kind that are still problems.
func countRecent(incidents []api.Incident, kind string) (count int) {
	for _, incident := range incidents {
		if incident.Kind == kind && time.Since(incident.Time) < api.IncidentsAreProblemsFor {
			count++
		}
	}
	return count
}

// showLosses names the sandboxes that have lost something, and those that could.
func showLosses(t *output.Table, regions []api.RegionStatus) {
	var incidents []api.Incident
	unprotected := map[string]string{}
	for _, r := range regions {
		incidents = append(incidents, r.Incidents...)
		maps.Copy(unprotected, r.UnprotectedWhy)
	}
	if len(unprotected) > 0 {
		t.Row()
		t.Row("UNPROTECTED", "WHY")
	}
	for _, id := range slices.Sorted(maps.Keys(unprotected)) {
		t.Row(id, output.OneLine(unprotected[id]))
	}

	if len(incidents) > 0 {
		t.Row()
		t.Row("INCIDENTS", "SANDBOX", "TENANT", "WHAT", "WHY")
	}
	slices.SortStableFunc(incidents, func(a, b api.Incident) int { return b.Time.Compare(a.Time) })
	for _, incident := range incidents[:min(len(incidents), maxIncidentRows)] {
		what := incident.Kind
		if incident.StateAt != nil {
			what += " to " + incident.StateAt.Format(time.RFC3339)
		}
		t.Row(incident.Time.Format(time.RFC3339), incident.SandboxID, incident.Tenant, what, output.OneLine(incident.Cause))
	}
	if len(incidents) > maxIncidentRows {
		t.Row("There are more; --json lists them.")
	}
}
