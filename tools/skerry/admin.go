package main

import (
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
	return adminReport(&cobra.Command{Use: "status", Short: "Show regions, leaders and nodes"},
		func(ctx context.Context, admin *skerry.Client, _ []string) ([]api.RegionStatus, error) {
			return admin.Status(ctx)
		},
		func(t *table, regions []api.RegionStatus) {
			stuck := map[string]string{}
			defer showStuck(t, stuck)
			t.row("REGION", "HEALTHY", "LEADER", "LEASED", "SANDBOXES", "DURABLE", "STANDBY FOR", "PROBLEM")
			for _, r := range regions {
				if maps.Copy(stuck, r.Stuck); len(r.Forced) > 0 {
					r.Problem = strings.TrimPrefix(r.Problem+"; it has taken over by force from "+strings.Join(r.Forced, ", "), "; ")
				}
				t.row(r.Name, r.Healthy, r.Leader, r.Leased, r.Sandboxes, r.Durable, r.Replicas, r.Problem)
			}
			t.row()
			t.row("NODE", "REACHABLE", "RUNTIME", "SANDBOXES", "FROZEN", "FREE MB", "FREE CPUS", "WARM")
			for _, r := range regions {
				for _, n := range r.Nodes {
					var warm []string
					for _, template := range slices.Sorted(maps.Keys(n.Warm)) {
						warm = append(warm, fmt.Sprintf("%s=%d", template, n.Warm[template]))
					}
					for _, template := range slices.Sorted(maps.Keys(n.Problems)) {
						warm = append(warm, fmt.Sprintf("%s failed (%s)", template, n.Problems[template]))
					}
					if n.Draining {
						warm = []string{"draining"}
					} else if n.Refused != "" {
						warm = []string{"refused (" + n.Refused + ")"}
					}
					t.row(n.Name, n.Reachable, n.Runtime, n.Sandboxes, n.Frozen, fmt.Sprintf("%d of %d", n.FreeMemoryMB, n.MemoryMB),
						fmt.Sprintf("%.1f of %.0f", n.FreeCPUs, n.CPUs), strings.Join(warm, " "))
				}
			}
		})
}
