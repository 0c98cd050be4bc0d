package quarantine

import (
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/state/statetest"
	"skerry.dev/skerry/scheduler/volumes"
)

func TestARestoreAccountsForEveryVolume(t *testing.T) {
	record := state.New()
	for _, id := range []string{"served", "copied", "outdated", "uncopied"} {
		statetest.Apply(t, record, fmt.Sprintf(`put_volume {id: %q name: %[1]q tenant: "t" node: "n" live: true}`, id))
	}
	found := &volumes.Inventory{Copies: map[string]*volumepb.Copy{}, Epochs: map[string]uint64{"served": 0, "outdated": 0}}
	stored := []*state.Volume{{Id: "served"}, {Id: "copied"}, {Id: "outdated", Epoch: 5}, {Id: "newer", Name: "copied"}}
	for _, v := range stored {
		v.Tenant = "t"
		found.Copies[v.Id] = &volumepb.Copy{Volume: v}
	}

	var a amendment
	a.repairVolumes(record, found)
	got := map[string]string{}
	for _, effect := range a.effects {
		got[effect.Name] = strings.TrimPrefix(effect.Action.String(), "ACTION_")
	}
	const want = "map[t/copied:REVERTS t/copied-found:RETURNS t/outdated:REVERTS t/uncopied:GONE]"
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if len(a.steps) != 1 || a.steps[0].PutVolumes[0].Id != "newer" || a.steps[0].PutVolumes[0].Node != homes.NoNode {
		t.Errorf("got %v, want only the newer volume adopted", a.steps)
	}
}
