package federation

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/raftlog"
)

const (
	maxVoters = 5
	// reconcileRetry is the pause between tries at a step that has to wait, such as for a newcomer to catch up.
	reconcileRetry = 500 * time.Millisecond
)

// A voterReconciler makes the Raft group match the voters that the directory calls for, and keeps
// the directory's list of the group up to date. It runs on the leader.
type voterReconciler struct {
	log    *raftlog.Log
	state  *state
	logger *slog.Logger
}

func (r voterReconciler) run(ctx context.Context) {
	var lastFailed string // a step that keeps failing is logged once
	for ctx.Err() == nil {
		d, changed := r.state.get()
		step, err := r.step(d)
		if err == nil && step != "" {
			continue
		}
		if err != nil && step != lastFailed && ctx.Err() == nil {
			lastFailed = step
			r.logger.Warn("changing the federation's voters", "step", step, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(reconcileRetry):
		}
	}
}

// step makes one change, and describes it. It returns "" if there is none to make now.
func (r voterReconciler) step(d *directorypb.Directory) (string, error) {
	peers := r.log.Peers()
	group := &directorypb.Members{Members: membersOf(d, peers)}
	if !proto.Equal(group, &directorypb.Members{Members: d.Voters}) {
		list := &directorypb.Change{Format: directorypb.Format, Kind: &directorypb.Change_SetVoters{SetVoters: group}}
		_, err := r.log.Apply(list)
		return "listing the voters", err
	}
	step, err := r.log.ReconcileVoters(wantedVoters(d, peers, r.state.getRegistry() != nil))
	if err == nil && step != "" {
		r.logger.Info("changing the federation's voters", "step", step)
	}
	return step, err
}

func membersOf(d *directorypb.Directory, peers []raftlog.Peer) (members []*directorypb.Member) {
	for _, p := range peers {
		// The directory no longer has the schedulers of a region that has been removed.
		known := cmp.Or(d.Scheduler(p.Name), directorypb.Find(d.Voters, p.Name))
		members = append(members, &directorypb.Member{Name: p.Name, Address: p.Address, Region: known.GetRegion()})
	}
	return members
}

// wantedVoters returns who should be in the group now. If choose is false, an operator has chosen
// the voters, and only those that have been removed leave. Otherwise the old voters stay until the
// chosen ones have their votes.
func wantedVoters(d *directorypb.Directory, peers []raftlog.Peer, choose bool) (want []*directorypb.Member) {
	if choose && !d.Quarantined {
		want = chooseVoters(d)
	}
	votes := func(name string) bool {
		return slices.ContainsFunc(peers, func(p raftlog.Peer) bool { return p.Name == name && p.Voting })
	}
	if len(want) == 0 || slices.ContainsFunc(want, func(m *directorypb.Member) bool { return !votes(m.Name) }) {
		for _, m := range d.Voters {
			if votes(m.Name) && !d.Removed(scheduler, m.Region, m.Name) && directorypb.Find(want, m.Name) == nil {
				want = append(want, m)
			}
		}
	}
	return want
}

// chooseVoters returns the schedulers that should be the federation's voters. It keeps
// those that it can, so that a region which joins moves as little as possible.
func chooseVoters(d *directorypb.Directory) (voters []*directorypb.Member) {
	var open, reserved []candidates
	for _, name := range slices.Sorted(maps.Keys(d.Regions)) {
		c := candidatesIn(d, name)
		if !d.Regions[name].IsReserved() {
			open = append(open, c)
		} else if c.voters > 0 {
			reserved = append(reserved, c)
		}
	}
	// A voter has every tenant's keys, so a reserved region has one only if no other can.
	if len(open) == 0 {
		open = reserved
	}
	slices.SortStableFunc(open, func(a, b candidates) int { return cmp.Compare(b.voters, a.voters) })
	if len(open) == 1 {
		return open[0].schedulers[:min(len(open[0].schedulers), maxVoters)]
	}
	// With two seats at most, no region of three or more has a majority.
	for seat := range 2 {
		for _, b := range open {
			if seat < len(b.schedulers) && len(voters) < maxVoters {
				voters = append(voters, b.schedulers[seat])
			}
		}
	}
	// An even number bears no more failures than the odd number below it.
	if len(voters) > 0 && len(voters)%2 == 0 {
		return voters[:len(voters)-1]
	}
	return voters
}

// candidates are one region's schedulers, with those that are voters already in front.
type candidates struct {
	schedulers []*directorypb.Member
	voters     int
}

func candidatesIn(d *directorypb.Directory, region string) candidates {
	var voters, others []*directorypb.Member
	for _, m := range remainingSchedulers(d, region) {
		member := &directorypb.Member{Name: m.Name, Address: m.Address, Region: region}
		if directorypb.Find(d.Voters, m.Name) != nil {
			voters = append(voters, member)
		} else {
			others = append(others, member)
		}
	}
	return candidates{schedulers: slices.Concat(voters, others), voters: len(voters)}
}
