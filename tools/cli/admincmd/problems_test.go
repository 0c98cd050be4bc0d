package admincmd

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/tools/cli/output"
)

func soundRegions() (regions []api.RegionStatus) {
	for _, name := range []string{"sjc", "fra", "sin"} {
		regions = append(regions, api.RegionStatus{
			Region: api.Region{Name: name, Healthy: true, Leader: name + "-1"}, Leased: true,
			Schedulers: []api.SchedulerStatus{{
				Name:       name + "-1",
				Address:    "h:1",
				State:      api.StateLeader,
				Federation: api.StateFollower,
				Release:    "1.0.0",
			}},
			Nodes: []api.NodeStatus{{
				Name: name + "-n", Reachable: true, Release: "1.0.0", Warm: map[string]uint32{"base": 1},
				MemoryMB: 100, FreeMemoryMB: 10, DiskMB: 100, FreeDiskMB: 10,
			}},
		})
	}
	regions[0].Schedulers[0].Federation = api.StateLeader
	return regions
}

func TestProblemsComeWidestFirst(t *testing.T) {
	lose := func(r *api.RegionStatus) {
		r.Problem, r.Healthy, r.Leader, r.Leased, r.Nodes = "its schedulers are silent", false, "", false, nil
		s := &r.Schedulers[0]
		s.State, s.Federation, s.Release = api.StateUnreachable, api.StateUnreachable, ""
	}
	for name, c := range map[string]struct {
		spoil func([]api.RegionStatus)
		want  []string
	}{
		"none": {func([]api.RegionStatus) {}, nil},
		"a lost region": {
			func(r []api.RegionStatus) { lose(&r[1]) },
			[]string{"cannot lose another voter: 2 of 3", "region fra: its schedulers are silent", "fra-1 does not answer"},
		},
		"a lost majority": {func(r []api.RegionStatus) { lose(&r[0]); lose(&r[1]); r[2].Leased = false },
			[]string{"no leader, and 1 of its 3", "region sjc", "region fra", "sin has no lease", "sjc-1", "fra-1"}},
		"a quiet node": {
			func(r []api.RegionStatus) { r[0].Nodes[0].Reachable, r[0].Nodes[0].FreeDiskMB = false, 0 },
			[]string{"sjc-n is unreachable"},
		},
		"a full node": {
			func(r []api.RegionStatus) { r[0].Nodes[0].FreeMemoryMB, r[0].Nodes[0].FreeDiskMB = 9, 9 },
			[]string{"short of memory", "short of disk"},
		},
		"an upgrade": {func(r []api.RegionStatus) { r[2].Nodes[0].Release = "1.1.0" }, []string{"releases 1.0.0, 1.1.0"}},
		"an older gateway": {func(r []api.RegionStatus) {
			for i := range r {
				r[i].Schedulers, r[i].Nodes[0].DiskMB, r[i].Nodes[0].FreeDiskMB = nil, 0, 0
			}
		}, nil},
	} {
		regions := soundRegions()
		c.spoil(regions)
		got := problemsOf(regions)
		if len(got) != len(c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
			continue
		}
		for i := range got {
			if !strings.Contains(got[i], c.want[i]) {
				t.Errorf("%s: got %q, want %q", name, got[i], c.want[i])
			}
		}
	}
}

func TestStatusKeepsANodesTextAsText(t *testing.T) {
	regions := soundRegions()
	regions[0].Nodes[0].Problems = map[string]string{"big": "the console said \x1b[2J\nNo problems."}
	var out strings.Builder
	rows := output.NewTable(&out)
	showStatus(rows, regions)
	err := rows.Flush()
	obeyed := strings.Contains(out.String(), "\x1b") || strings.Contains(out.String(), "\nNo problems")
	if err != nil || obeyed || !strings.HasPrefix(out.String(), "PROBLEMS\n") {
		t.Errorf("got %v:\n%s", err, &out)
	}
}
