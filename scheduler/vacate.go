package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/state"
)

// When a region is reserved, its other tenants are leaving: evacuate moves their sandboxes,
// and their other regions choose new standbys. The directory shows the region each of them
// until it has nothing of theirs, so nothing is dropped for want of its owner.

// departures are what a leader knows of that.
type departures struct {
	arriving memos[int] // calls under way that may add something, by tenant
	// stuck says why something has not left, by its ID. Sandboxes have cares for that.
	stuck atomic.Pointer[map[string]string]
}

// vacate tells the federation which tenants have left.
func (l *leader) vacate() {
	for l.sleep(time.Second) {
		if gone := l.departed(l.directory.Current()); len(gone) > 0 && l.log.Verify() == nil {
			region := &directorypb.Region{Name: l.cfg.Region.Name, Leaving: gone}
			_ = l.change(l.ctx, &directorypb.Change{Kind: &directorypb.Change_Vacate{Vacate: region}}) // or the next round does
		}
	}
}

// departed returns the leaving tenants of which the region has nothing that they need.
func (l *leader) departed(directory *directorypb.Directory) []string {
	leaving, stuck := map[string]bool{}, map[string]string{}
	defer l.departures.stuck.Store(&stuck)
	for _, tenant := range directory.Regions[l.cfg.Region.Name].GetLeaving() {
		leaving[tenant] = true
	}
	if len(leaving) == 0 {
		return nil
	}
	gone := maps.Clone(leaving)
	stays := func(tenant, id, what string) {
		delete(gone, tenant)
		if leaving[tenant] && len(stuck) < api.MaxStuck {
			stuck[id] = fmt.Sprintf("tenant %s has %s", tenant, what)
		}
	}
	// In the order in which one may turn into the next.
	maps.DeleteFunc(gone, func(tenant string, _ bool) bool { return l.departures.arriving.get(tenant) > 0 })
	for _, r := range l.record.Replicas() {
		stays(r.Sandbox.Tenant, r.Sandbox.Id, "a checkpoint here, until region "+r.Owner+" has chosen another standby")
	}
	for _, s := range l.record.All() {
		delete(gone, s.Tenant)
	}
	for tenant := range leaving {
		for _, snapshot := range l.record.Snapshots(tenant) {
			stays(tenant, snapshot.Id, "a snapshot here, which cannot move; have it deleted")
		}
	}
	for _, v := range l.record.Volumes(func(*state.Volume) bool { return true }) {
		stays(v.Tenant, v.Id, "a volume here, which cannot leave the region; have its files copied, and it deleted")
	}
	for t, b := range directory.Builds(directorypb.Build_STATE_BUILDING) {
		if b.Region == l.cfg.Region.Name {
			stays(t.Tenant, b.Id, "a build under way here")
		}
	}
	for t, b := range directory.Builds(directorypb.Build_STATE_READY) {
		if image := b.Spec.GetImage(); image != nil && gone[t.Tenant] && !l.isKeptElsewhere(directory, image) {
			stays(t.Tenant, b.Id, "a template, "+t.Name+", whose image no other region is known to have yet")
		}
	}
	return slices.Sorted(maps.Keys(gone))
}

// isKeptElsewhere counts only on regions that the tenant is not leaving too.
func (l *leader) isKeptElsewhere(directory *directorypb.Directory, image *directorypb.Image) bool {
	for _, region := range l.nearestOthers() {
		if !region.Absent() && directory.Regions[region.Name()].Serves(image.Tenant) {
			if _, err := callPeer(l.ctx, l, region.Name(), image, schedulerpb.SchedulerClient.OfferImage); err == nil {
				return true
			}
		}
	}
	return false
}

// addRemains adds what keeps tenants from leaving to what an operator watches.
func (l *leader) addRemains(status *schedulerpb.StatusResponse) {
	if stuck := l.departures.stuck.Load(); stuck != nil {
		maps.Copy(status.Stuck, *stuck)
	}
}
