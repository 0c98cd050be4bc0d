package volumes

import (
	"context"
	"slices"

	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// An Inventory is what the store and the nodes have of volumes, whatever the record says.
type Inventory struct {
	// Copies are the store's, by volume.
	Copies map[string]*volumepb.Copy
	// Unlisted says why the store could not be listed, if it could not.
	Unlisted error
	// Epochs has the highest of each volume that a node has the files of.
	Epochs map[string]uint64
}

// TakeInventory changes nothing on any node.
func TakeInventory(ctx context.Context, client *nodes.Client) *Inventory {
	found := &Inventory{Epochs: map[string]uint64{}}
	found.Copies, found.Unlisted = listCopies(ctx, client)
	reachable := slices.DeleteFunc(client.Fleet.Nodes(), func(node placement.Node) bool { return !node.Reachable })
	reports := make([]*volumepb.Report, len(reachable))
	term.ForEach(reachable, func(i int, node placement.Node) {
		// Without a ticket, an assignment only asks for a report.
		reports[i], _ = order(ctx, client, node.Report.Node, &volumepb.Order{Assignment: &volumepb.Assignment{}})
	})
	for _, report := range reports {
		for _, h := range report.GetStatuses() {
			if h.State == volumepb.Status_STATE_SERVING || h.State == volumepb.Status_STATE_HANDED_OVER {
				found.Epochs[h.VolumeId] = max(found.Epochs[h.VolumeId], h.Epoch)
			}
		}
	}
	return found
}

func listCopies(ctx context.Context, client *nodes.Client) (map[string]*volumepb.Copy, error) {
	node, err := client.StoreReader("")
	if err != nil {
		return nil, err
	}
	copies := map[string]*volumepb.Copy{}
	for after := ""; ; {
		report, err := order(ctx, client, node, &volumepb.Order{ListAfter: new(after)})
		if err != nil || len(report.GetCopies()) == 0 {
			return copies, err
		}
		for _, c := range report.Copies {
			after = c.Volume.GetId()
			copies[after] = c
		}
	}
}

// IsOnNode reports whether a node has a volume's latest files.
func (i *Inventory) IsOnNode(v *state.Volume) bool {
	epoch, found := i.Epochs[v.Id]
	return found && epoch >= max(v.Epoch, i.Copies[v.Id].GetVolume().GetEpoch())
}
