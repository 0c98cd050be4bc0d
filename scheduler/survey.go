package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/state"
)

// A survey is what a region really has, whatever its record says.
type survey struct {
	// stored is by ID. It is nil if the store could not be listed.
	stored map[string]*nodepb.StoredRef
	// copies are by sandbox.
	copies   map[string][]foundCopy
	answered map[string]bool // nodes
	doubts   []string
	// labels are from the store and from the copies.
	labels []*schedulerpb.Label
	// networks are those that the copies run under, by sandbox.
	networks map[string]*networkpb.Network
	volumes  *volumeSurvey
}

type foundCopy struct {
	node  string
	epoch uint64
}

// has gives a store that could not be listed the benefit of the doubt.
func (v *survey) has(saved *nodepb.Saved) bool {
	return saved != nil && (v.stored == nil || v.stored[saved.Id] != nil)
}

// hasShutdownSave reports whether a sandbox's copy was saved when its host shut down.
func (v *survey) hasShutdownSave(s *state.Sandbox) bool {
	return !s.Paused() && v.stored[nodepb.ShutdownID(s.Id, s.Epoch)] != nil
}

// copyOf returns a sandbox's latest copy, unless the record knows that to be over.
func (v *survey) copyOf(s *state.Sandbox) (latest foundCopy, ok bool) {
	for _, c := range v.copies[s.Id] {
		if c.epoch > latest.epoch {
			latest = c
		}
	}
	return latest, latest.epoch > s.Epoch || latest.epoch == s.Epoch && !s.Paused()
}

// survey changes nothing on any node.
func (l *leader) survey(ctx context.Context) (*survey, error) {
	// By then the nodes have been heard and admitted, and no lease that an earlier leader lent is left.
	if wait := time.Until(l.began.Add(lease.Wait)); !l.sleep(wait) {
		return nil, rpcError(state.ErrConflict)
	}
	v := &survey{copies: map[string][]foundCopy{}, answered: map[string]bool{}}
	expected := l.record.Fingerprints()
	var mu sync.Mutex
	var asks errgroup.Group
	asks.SetLimit(maxCommands)
	for _, node := range l.fleet.Nodes() {
		name := node.Report.Node
		expected[name] = 0
		if !node.Reachable {
			continue
		}
		asks.Go(func() error {
			// With no version, it only asks for the inventory.
			reply, _ := l.send(name, &nodepb.Command{Kind: &nodepb.Command_Sync{Sync: &nodepb.Sync{}}}, startingTimeout)
			mu.Lock()
			defer mu.Unlock()
			v.answered[name] = reply.GetOutcome() == nodepb.Outcome_OUTCOME_DONE
			for _, held := range reply.GetCopies() {
				v.copies[held.SandboxId] = append(v.copies[held.SandboxId], foundCopy{name, held.Epoch})
			}
			return nil
		})
	}
	_ = asks.Wait()
	for _, name := range slices.Sorted(maps.Keys(expected)) {
		if !v.answered[name] {
			v.doubts = append(v.doubts, fmt.Sprintf("node %s did not answer; if it returns, whatever it runs that is not on record is ended", name))
		}
	}
	var err error
	if v.stored, err = l.listStore(ctx); err != nil && l.record.StoreID() != "" {
		v.doubts = append(v.doubts, fmt.Sprintf("its store could not be listed (%s); whatever is in it that is not on record will be deleted", failure.Message(err)))
	}
	l.findLabels(ctx, v)
	if v.stored != nil {
		v.doubts = append(v.doubts, l.parts().lost(ctx)...)
	}
	v.volumes = l.surveyVolumes(ctx)
	if l.ctx.Err() != nil {
		return nil, rpcError(state.ErrConflict)
	}
	return v, ctx.Err()
}

// listStore returns its snapshots and images, by ID.
func (l *leader) listStore(ctx context.Context) (map[string]*nodepb.StoredRef, error) {
	node, err := l.storeReader("")
	if err != nil {
		for _, refused := range l.fleet.Nodes() {
			if problem := refused.Report.StoreProblem; problem != "" {
				return nil, unavailable("node %s: %s", refused.Report.Node, problem)
			}
		}
		return nil, err
	}
	stored := map[string]*nodepb.StoredRef{}
	for after, more := (&nodepb.StoredRef{}), true; more; {
		page, err := l.complete(ctx, node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_ListAfter{ListAfter: after}})
		if err != nil {
			return nil, err
		}
		for _, ref := range page.Stored {
			stored[ref.Id], after = ref, ref
		}
		more = page.More && len(page.Stored) > 0
	}
	return stored, nil
}

func (b *backups) Review(ctx context.Context, req *backuppb.ReviewRequest) (*backuppb.ReviewResponse, error) {
	l, err := b.fresh()
	if err != nil {
		return nil, err
	}
	record, orders, v := l.record, l.record.OperatorState(), &survey{}
	if orders.Quarantined {
		if v, err = l.survey(ctx); err != nil {
			return nil, err
		}
		adopted, err := adoptionOf(record, v)
		if err != nil {
			return nil, err
		}
		record = adopted.record
	} else if req.WithStore {
		v.stored, _ = l.listStore(ctx) // the reply says so
	}
	reply := &backuppb.ReviewResponse{Quarantined: orders.Quarantined, Forced: orders.Forced, Listed: v.stored != nil}
	used := record.Images()
	for id, ref := range v.stored {
		if image := (&directorypb.Image{Tenant: ref.Tenant, Id: id}); directorypb.IsImageID(id) && !parts.IsID(id) {
			reply.Images = append(reply.Images, image)
			if !used[id] {
				reply.UnusedImages = append(reply.UnusedImages, image)
			}
		}
	}
	if !orders.Quarantined {
		v = &survey{} // the record is right, and a listing is behind it
	}
	reply.Claims = claimsOf(record, l.cfg.Credentials.Region, v)
	return reply, nil
}

func claimsOf(record *state.Store, region string, v *survey) (claims []*backuppb.Claim) {
	held := record.OperatorState().Quarantined
	for _, s := range record.All() {
		if s.Ownership == nil && !held {
			continue
		}
		claim := &backuppb.Claim{
			Kind: backuppb.Claim_KIND_OWNED, Id: s.Id, Tenant: s.Tenant, Serial: s.Ownership.GetSerial(), Owner: region, Standby: s.Ownership.GetStandby(),
			SafeUnixMs: s.Durability.GetSafe().GetTakenUnixMs(),
		}
		_, claim.Runs = v.copyOf(s)
		if v.has(s.Durability.GetLast().GetSaved()) {
			claim.CheckpointUnixMs = s.Durability.Last.TakenUnixMs
		}
		claims = append(claims, claim)
	}
	for _, r := range record.Replicas() {
		if v.has(r.Checkpoint.Saved) {
			claims = append(claims, &backuppb.Claim{
				Kind: backuppb.Claim_KIND_REPLICA, Id: r.Sandbox.Id, Tenant: r.Sandbox.Tenant, Serial: state.SerialOf(r), Owner: r.Owner, Standby: region,
				CheckpointUnixMs: r.Checkpoint.TakenUnixMs,
			})
		}
	}
	for _, trace := range record.Tombstones() {
		claim := &backuppb.Claim{Kind: backuppb.Claim_KIND_ENDED, Id: trace.Id, Tenant: trace.Tenant, Serial: trace.Serial}
		if trace.Left {
			claim.Kind = backuppb.Claim_KIND_LEFT
		}
		claims = append(claims, claim)
	}
	return claims
}
