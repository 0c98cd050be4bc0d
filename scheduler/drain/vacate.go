package drain

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// A Vacater tells the federation which tenants have left a region that is now reserved for others.
// Until then the directory shows the region each of them, so that nothing of theirs is dropped for
// want of its owner. The Drainer moves their sandboxes, and their other regions choose new standbys.
// A Vacater is safe for concurrent use.
type Vacater struct {
	Term   *term.Term
	Images *ImageHandover

	arriving term.Map[int] // calls under way that may add something, by tenant
	stuck    atomic.Pointer[map[string]string]
}

// BeginArrival is called before a call that may add something of a tenant's is checked against
// the directory. The tenant does not count as gone until end is called.
func (v *Vacater) BeginArrival(tenant string) (end func()) {
	v.arriving.Edit(tenant, func(calls *int) { *calls++ })
	return func() { v.arriving.Edit(tenant, func(calls *int) { *calls-- }) }
}

// Stuck says why some things other than sandboxes have not left, by their IDs.
func (v *Vacater) Stuck() map[string]string {
	if stuck := v.stuck.Load(); stuck != nil {
		return *stuck
	}
	return nil
}

// Run looks for tenants that have left, until the term ends.
func (v *Vacater) Run() {
	for v.Term.Sleep(time.Second) {
		gone, stuck := v.findGone(v.Term.Directory.Current())
		v.stuck.Store(&stuck)
		if len(gone) > 0 && v.Term.Log.Verify() == nil {
			vacate := &directorypb.Change_Vacate{Vacate: &directorypb.Region{Name: v.Term.Region, Leaving: gone}}
			_ = v.Term.Directory.Apply(v.Term.Context(), &directorypb.Change{Kind: vacate}) // or the next round does
		}
	}
}

// A departure is what is known of the leaving tenants in one round.
type departure struct {
	leaving []string
	staying map[string]bool
	stuck   map[string]string
}

// keep notes that a tenant still has something here, which an operator may have to see to.
func (d *departure) keep(tenant, id, what string) {
	d.staying[tenant] = true
	if slices.Contains(d.leaving, tenant) && len(d.stuck) < api.MaxStuck {
		d.stuck[id] = fmt.Sprintf("tenant %s has %s", tenant, what)
	}
}

// findGone returns the leaving tenants of which the region has nothing that they need.
func (v *Vacater) findGone(directory *directorypb.Directory) (gone []string, stuck map[string]string) {
	leaving := directory.Regions[v.Term.Region].GetLeaving()
	if len(leaving) == 0 {
		return nil, nil
	}
	d := &departure{leaving: leaving, staying: map[string]bool{}, stuck: map[string]string{}}
	// Each of these may turn into the next, so they are read in this order.
	for _, tenant := range leaving {
		d.staying[tenant] = v.arriving.Get(tenant) > 0
	}
	v.findOnRecord(d)
	v.findBuilds(d)
	gone = slices.DeleteFunc(slices.Sorted(slices.Values(leaving)), func(tenant string) bool { return d.staying[tenant] })
	return gone, d.stuck
}

func (v *Vacater) findOnRecord(d *departure) {
	record := v.Term.Record
	for _, r := range record.Replicas() {
		d.keep(r.Sandbox.Tenant, r.Sandbox.Id, "a checkpoint here, until region "+r.Owner+" has chosen another standby")
	}
	for _, s := range record.All() {
		d.staying[s.Tenant] = true
	}
	for _, q := range record.Events.Queues() {
		if v.Term.Directory.Current().Webhook(q.Tenant, q.WebhookID) != nil {
			d.keep(q.Tenant, q.WebhookID, "events here that a webhook has not accepted; have it mended or deleted")
		}
	}
	for _, s := range record.Snapshots(state.Any) {
		d.keep(s.Tenant, s.Id, "a snapshot here, which cannot move; have it deleted")
	}
	for _, s := range state.TimelinesOf(record).AllEnded() {
		d.keep(s.Tenant, s.Id, "the timeline of an ended sandbox here, until that expires or is deleted")
	}
	for _, volume := range record.Volumes(state.Any) {
		d.keep(volume.Tenant, volume.Id,
			"a volume here, which cannot leave the region; have its files copied, and it deleted")
	}
}

func (v *Vacater) findBuilds(d *departure) {
	templates := v.Term.Directory.Templates()
	for t, b := range templates.Builds(directorypb.Build_STATE_BUILDING) {
		if b.Region == v.Term.Region {
			d.keep(t.Tenant, b.Id, "a build under way here")
		}
	}
	// A tenant's images go last, since whatever else it has here may still bring one.
	ofOtherwiseGone := func(yield func(*directorypb.OwnTemplate) bool) {
		for _, tenant := range d.leaving {
			for t := range templates.Of(tenant) {
				if !d.staying[tenant] && !yield(t) {
					return
				}
			}
		}
	}
	for _, sole := range v.Images.handOver(ofOtherwiseGone) {
		d.staying[sole.image.Tenant] = true
		if sole.problem != "" {
			d.keep(sole.image.Tenant, sole.buildID, sole.describe())
		}
	}
}
