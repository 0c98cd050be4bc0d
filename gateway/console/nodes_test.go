package console

import (
	"fmt"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

func TestNodesStayInTheTableWhileNothingIsKnownOfThem(t *testing.T) {
	var known knownNodes
	directory := &directorypb.Directory{}
	now := time.Now()
	want := func(table string, answered bool, listed ...string) {
		t.Helper()
		regions := []api.RegionOverview{{Name: "sjc", Answered: answered}}
		for _, name := range listed {
			regions[0].Nodes = append(regions[0].Nodes, api.NodeOverview{Name: name, Status: api.NodeReachable})
		}
		known.complete(regions, directory, now)
		var rows []string
		for _, node := range regions[0].Nodes {
			rows = append(rows, node.Name+":"+node.Status)
		}
		if got := fmt.Sprint(rows); got != table {
			t.Errorf("got %s, want %s", got, table)
		}
	}
	want("[a:reachable b:reachable c:reachable]", true, "a", "b", "c")
	want("[a:unknown b:reachable c:unknown]", true, "b") // its scheduler has restarted

	directory.Removals = map[string]*directorypb.Removal{directorypb.MemberKey("node", "sjc", "c"): {}}
	now = now.Add(2 * forgetNodeAfter)
	want("[a:unknown b:unknown]", false)
	want("[b:reachable]", true, "b")
}
