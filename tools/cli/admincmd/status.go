package admincmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/output"
	"skerry.dev/skerry/tools/cli/remote"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show what is wrong, and then the regions, schedulers and nodes"}
	run := func(ctx context.Context, admin *skerry.Admin, _ []string) ([]api.RegionStatus, error) {
		return admin.Status(ctx)
	}
	return remote.AdminReport(cmd, run, showStatus)
}

func showStatus(t *output.Table, regions []api.RegionStatus) {
	problems := problemsOf(regions)
	if len(problems) == 0 {
		t.Row("No problems.")
	} else {
		t.Row("PROBLEMS")
	}
	for _, problem := range problems {
		t.Row("- " + output.OneLine(problem))
	}
	stuck := map[string]string{}
	for _, r := range regions {
		maps.Copy(stuck, r.Stuck)
	}
	showStuck(t, stuck)
	showLosses(t, regions)
	showRegions(t, regions)
	showSchedulers(t, regions)
	showNodes(t, regions)
	showGPUs(t, regions)
}

func showRegions(t *output.Table, regions []api.RegionStatus) {
	t.Row()
	t.Row("REGION", "HEALTHY", "LEADER", "LEASED", "SANDBOXES", "DURABLE", "STANDBY FOR", "RESERVED FOR")
	for _, r := range regions {
		t.Row(r.Name, r.Healthy, orDash(r.Leader), r.Leased, r.Sandboxes, r.Durable, r.Replicas,
			orDash(strings.Join(r.ReservedFor, ",")))
	}
}

func showSchedulers(t *output.Table, regions []api.RegionStatus) {
	t.Row()
	t.Row("SCHEDULER", "REGION", "STATE", "FEDERATION", "RELEASE", "ADDRESS")
	for _, r := range regions {
		for _, s := range r.Schedulers {
			federation := strings.Replace(s.Federation, api.StateFollower, "voter", 1)
			t.Row(s.Name, r.Name, s.State, orDash(federation), orDash(s.Release), s.Address)
		}
	}
}

func showNodes(t *output.Table, regions []api.RegionStatus) {
	t.Row()
	t.Row("NODE", "REGION", "STATE", "RUNTIME", "RELEASE", "SANDBOXES", "FROZEN",
		"FREE MB", "FREE CPUS", "FREE DISK GB", "WARM")
	for _, r := range regions {
		for _, n := range r.Nodes {
			var warm []string
			for _, template := range slices.Sorted(maps.Keys(n.Warm)) {
				warm = append(warm, fmt.Sprintf("%s=%d", template, n.Warm[template]))
			}
			t.Row(n.Name, r.Name, stateOfNode(n), n.Runtime, orDash(n.Release), n.Sandboxes, n.Frozen,
				fmt.Sprintf("%d of %d", n.FreeMemoryMB, n.MemoryMB),
				fmt.Sprintf("%.1f of %.0f", n.FreeCPUs, n.CPUs),
				fmt.Sprintf("%d of %d", n.FreeDiskMB>>10, n.DiskMB>>10),
				orDash(strings.Join(warm, " ")))
		}
	}
}

// showGPUs shows nothing if no node has been given any.
func showGPUs(t *output.Table, regions []api.RegionStatus) {
	heading := sync.OnceFunc(func() {
		t.Row()
		t.Row("NODE", "REGION", "FREE GPUS", "OUT OF SERVICE", "DRIVER", "MODEL")
	})
	for _, r := range regions {
		for _, n := range r.Nodes {
			if g := n.GPUs; g != nil {
				heading()
				t.Row(n.Name, r.Name, fmt.Sprintf("%d of %d", g.Free, g.Total), g.Total-g.Usable, orDash(g.Driver),
					orDash(strings.Join(g.Models, ", ")))
			}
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
