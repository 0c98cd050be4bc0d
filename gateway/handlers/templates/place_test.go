package templates

import (
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/nodepb"
)

func TestTemplatesSpreadOverNodesByTheirSize(t *testing.T) {
	nodes := []*nodepb.Report{{Node: "a", CpuMillis: 8000}, {Node: "b", CpuMillis: 8000}, {Node: "big", CpuMillis: 32000}}
	counts := map[string]int{}
	for i := range 6000 {
		template := fmt.Sprint("tenant/task-", i)
		node := spread(nodes, template)
		counts[node.Node]++
		if node.Node != "a" && spread(nodes[1:], template) != node {
			t.Fatalf("%s left node %s when another went", template, node.Node)
		}
	}
	for name, want := range map[string]int{"a": 1000, "b": 1000, "big": 4000} {
		if counts[name] < want*9/10 || counts[name] > want*11/10 {
			t.Errorf("node %s has %d, want about %d", name, counts[name], want)
		}
	}
}
