package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
)

// A volumeSurvey is what the store and the nodes have of volumes, whatever the record says.
type volumeSurvey struct {
	copies map[string]*volumepb.Copy // by ID
	// unlisted says why the store could not be listed, if it could not.
	unlisted error
	// held has the highest epoch of each volume that a node has the files of.
	held map[string]uint64
}

// surveyVolumes changes nothing on any node.
func (l *leader) surveyVolumes(ctx context.Context) *volumeSurvey {
	found := &volumeSurvey{held: map[string]uint64{}}
	found.copies, found.unlisted = l.listVolumeCopies(ctx)
	var mu sync.Mutex
	var asks errgroup.Group
	asks.SetLimit(maxCommands)
	for _, node := range l.fleet.Nodes() {
		if !node.Reachable {
			continue
		}
		asks.Go(func() error {
			// Without a ticket, it only asks for a report.
			report, _ := l.order(ctx, node.Report.Node, &volumepb.Order{Assignment: &volumepb.Assignment{}})
			mu.Lock()
			defer mu.Unlock()
			for _, h := range report.GetStatuses() {
				if h.State == volumepb.Status_STATE_SERVING || h.State == volumepb.Status_STATE_HANDED_OVER {
					found.held[h.VolumeId] = max(found.held[h.VolumeId], h.Epoch)
				}
			}
			return nil
		})
	}
	_ = asks.Wait()
	return found
}

func (l *leader) listVolumeCopies(ctx context.Context) (map[string]*volumepb.Copy, error) {
	node, err := l.storeReader("")
	if err != nil {
		return nil, err
	}
	copies := map[string]*volumepb.Copy{}
	for after := ""; ; {
		report, err := l.order(ctx, node, &volumepb.Order{ListAfter: new(after)})
		if err != nil || len(report.GetCopies()) == 0 {
			return copies, err
		}
		for _, c := range report.Copies {
			after = c.Volume.GetId()
			copies[after] = c
		}
	}
}

// settleVolumes says what becomes of each volume once a hold ends, and adopts those that only
// the store knows of. It gives none up. found may be nil.
func (a *amendment) settleVolumes(record *state.Store, found *volumeSurvey) {
	if found == nil {
		return
	}
	names := homes.Names{}
	for _, v := range record.Volumes(func(v *state.Volume) bool { return v.Live }) {
		names.Add(v)
		name, last := v.Tenant+"/"+v.Name, found.copies[v.Id]
		switch {
		case found.isOnNode(v):
		case last != nil:
			a.effects.Add(backuppb.Effect_ACTION_REVERTS, "volume", name, describeReturn(last))
		case found.unlisted != nil:
			why := fmt.Sprintf("no node that answered has its files, and the store could not be listed (%s)", failure.Message(found.unlisted))
			a.effects.Add(backuppb.Effect_ACTION_NOTED, "volume", name, why)
		default:
			why := fmt.Sprintf("the store has no copy of it, so it is lost unless node %s returns with its files", v.Node)
			a.effects.Add(backuppb.Effect_ACTION_GONE, "volume", name, why)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(found.copies)) {
		if record.Volume(id) != nil {
			continue
		}
		// If a node has it, the leader soon finds that out.
		v := proto.CloneOf(found.copies[id].Volume)
		v.Live, v.Node = true, homes.NoNode
		names.Reserve(v, "found")
		why := "it is not on record, and a node has it"
		if !found.isOnNode(v) {
			why = "it is not on record, and " + describeReturn(found.copies[id])
		}
		a.effects.Add(backuppb.Effect_ACTION_RETURNS, "volume", v.Tenant+"/"+v.Name, why)
		a.add(&statepb.Amend{PutVolumes: []*state.Volume{v}})
	}
}

func (s *volumeSurvey) isOnNode(v *state.Volume) bool {
	epoch, held := s.held[v.Id]
	return held && epoch >= max(v.Epoch, s.copies[v.Id].GetVolume().GetEpoch())
}

func describeReturn(last *volumepb.Copy) string {
	return "it comes back from the store's copy of " + time.Unix(0, last.UnixNs).UTC().Format(time.RFC3339)
}
