package bench

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
)

func TestAPoolThatDoesNotFillNamesItsNode(t *testing.T) {
	template := api.Template{ID: "base", PoolSize: 4}
	full := api.NodeStatus{Name: "full", Warm: map[string]uint32{"base": 4}}
	short := api.NodeStatus{Name: "short", Warm: map[string]uint32{"base": 1}}
	if err := checkFull([]api.NodeStatus{full}, template); err != nil {
		t.Error(err)
	}
	err := checkFull([]api.NodeStatus{full, short}, template)
	if err == nil || !strings.Contains(err.Error(), "1 of 4 on short") {
		t.Errorf("got %v", err)
	}
	if checkFull(nil, template) == nil {
		t.Error("no nodes count as full pools")
	}
}
