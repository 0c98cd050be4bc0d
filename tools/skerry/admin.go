package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func statusCommand() *cobra.Command {
	return adminReport(&cobra.Command{Use: "status", Short: "Show what is wrong, and then the regions, schedulers and nodes"},
		func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.RegionStatus, error) {
			return admin.Status(ctx)
		}, showStatus)
}

func showStatus(t *table, regions []api.RegionStatus) {
	problems := problemsOf(regions)
	if len(problems) == 0 {
		t.row("No problems.")
	} else {
		t.row("PROBLEMS")
	}
	for _, problem := range problems {
		t.row("- " + oneLine(problem))
	}
	stuck := map[string]string{}
	for _, r := range regions {
		maps.Copy(stuck, r.Stuck)
	}
	showStuck(t, stuck)
	showLosses(t, regions)

	t.row()
	t.row("REGION", "HEALTHY", "LEADER", "LEASED", "SANDBOXES", "DURABLE", "STANDBY FOR", "RESERVED FOR")
	for _, r := range regions {
		t.row(r.Name, r.Healthy, orDash(r.Leader), r.Leased, r.Sandboxes, r.Durable, r.Replicas, orDash(strings.Join(r.ReservedFor, ",")))
	}
	t.row()
	t.row("SCHEDULER", "REGION", "STATE", "FEDERATION", "RELEASE", "ADDRESS")
	for _, r := range regions {
		for _, s := range r.Schedulers {
			t.row(s.Name, r.Name, s.State, orDash(strings.Replace(s.Federation, api.StateFollower, "voter", 1)), orDash(s.Release), s.Address)
		}
	}
	t.row()
	t.row("NODE", "REGION", "STATE", "RUNTIME", "RELEASE", "SANDBOXES", "FROZEN", "FREE MB", "FREE CPUS", "FREE DISK GB", "WARM")
	for _, r := range regions {
		for _, n := range r.Nodes {
			var warm []string
			for _, template := range slices.Sorted(maps.Keys(n.Warm)) {
				warm = append(warm, fmt.Sprintf("%s=%d", template, n.Warm[template]))
			}
			t.row(n.Name, r.Name, stateOfNode(n), n.Runtime, orDash(n.Release), n.Sandboxes, n.Frozen, fmt.Sprintf("%d of %d", n.FreeMemoryMB, n.MemoryMB),
				fmt.Sprintf("%.1f of %.0f", n.FreeCPUs, n.CPUs), fmt.Sprintf("%d of %d", n.FreeDiskMB>>10, n.DiskMB>>10), orDash(strings.Join(warm, " ")))
		}
	}
}

func orDash(text string) string { return cmp.Or(text, "-") }

func stateOfNode(n api.NodeStatus) string {
	switch {
	case !n.Reachable:
		return api.StateUnreachable
	case n.Draining:
		return "draining"
	case n.Refused != "":
		return "refused"
	case n.Pressure != "":
		return "pressed"
	case len(n.Warm) == 0:
		return "starting"
	}
	return "ready"
}
