package quarantine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/volumes"
)

// repairVolumes says what becomes of each volume, and adopts those that only the store knows of.
// It gives none up.
func (a *amendment) repairVolumes(record *state.Store, found *volumes.Inventory) {
	names := homes.Names{}
	for _, v := range record.Volumes(func(v *state.Volume) bool { return v.Live }) {
		names.Add(v)
		name := v.Tenant + "/" + v.Name
		switch {
		case found.IsOnNode(v):
		case found.Copies[v.Id] != nil:
			a.effects.Add(backuppb.Effect_ACTION_REVERTS, "volume", name, describeReturn(found.Copies[v.Id]))
		case found.Unlisted != nil:
			why := fmt.Sprintf("no node that answered has its files, and the store could not be listed (%s)",
				failure.Message(found.Unlisted))
			a.effects.Add(backuppb.Effect_ACTION_NOTED, "volume", name, why)
		default:
			why := fmt.Sprintf("the store has no copy of it, so it is lost unless node %s returns with its files", v.Node)
			a.effects.Add(backuppb.Effect_ACTION_GONE, "volume", name, why)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(found.Copies)) {
		if record.Volume(id) != nil {
			continue
		}
		v := proto.CloneOf(found.Copies[id].Volume)
		v.Live = true
		v.Node = homes.NoNode // if a node has it, the leader soon finds that out
		names.Reserve(v, "found")
		why := "it is not on record, and a node has it"
		if !found.IsOnNode(v) {
			why = "it is not on record, and " + describeReturn(found.Copies[id])
		}
		a.effects.Add(backuppb.Effect_ACTION_RETURNS, "volume", v.Tenant+"/"+v.Name, why)
		a.add(&statepb.Amend{PutVolumes: []*state.Volume{v}})
	}
}

func describeReturn(last *volumepb.Copy) string {
	return "it comes back from the store's copy of " + time.Unix(0, last.UnixNs).UTC().Format(time.RFC3339)
}
