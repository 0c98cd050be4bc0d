package scheduler

import (
	"fmt"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
)

func TestARestoreAccountsForEveryVolume(t *testing.T) {
	record := state.New()
	found := &volumeSurvey{copies: map[string]*volumepb.Copy{}, held: map[string]uint64{"served": 0, "outdated": 0}}
	for _, id := range []string{"served", "copied", "outdated", "uncopied"} {
		v := &state.Volume{Id: id, Tenant: "t", Name: id, Node: "n", Live: true}
		data, err := proto.Marshal(&statepb.Entry{Format: state.Format, Kind: &statepb.Entry_PutVolume{PutVolume: v}})
		if err != nil {
			t.Fatal(err)
		}
		record.Apply(&raft.Log{Data: data})
	}
	for _, v := range []*state.Volume{{Id: "served"}, {Id: "copied"}, {Id: "outdated", Epoch: 5}, {Id: "newer", Name: "copied"}} {
		v.Tenant = "t"
		found.copies[v.Id] = &volumepb.Copy{Volume: v}
	}

	var a amendment
	a.settleVolumes(record, found)
	got := map[string]string{}
	for _, effect := range a.effects {
		got[effect.Name] = effect.Action.String()
	}
	const want = "map[t/copied:ACTION_REVERTS t/copied-found:ACTION_RETURNS t/outdated:ACTION_REVERTS t/uncopied:ACTION_GONE]"
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if len(a.amends) != 1 || a.amends[0].PutVolumes[0].Id != "newer" || a.amends[0].PutVolumes[0].Node != homes.NoNode {
		t.Errorf("got %v, want only the newer volume adopted", a.amends)
	}
}
