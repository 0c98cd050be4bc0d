package federation

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/raftlog"
)

const (
	maxVoters = 5
	// steerRetry is between tries at a step that has to wait, such as for a newcomer to catch up.
	steerRetry = 500 * time.Millisecond
)

// steer keeps the group as the directory calls for, and the directory's list of it true.
func (v *Voter) steer(ctx context.Context) {
	for failed := ""; ctx.Err() == nil; {
		d, changed := v.state.get()
		peers := v.log.Peers()
		step, err := "listing the voters", error(nil)
		if listed := (&directorypb.Members{Members: membersOf(d, peers)}); !proto.Equal(listed, &directorypb.Members{Members: d.Voters}) {
			_, err = v.log.Apply(&directorypb.Change{Format: directorypb.Format, Kind: &directorypb.Change_SetVoters{SetVoters: listed}})
		} else if step, err = v.log.Steer(wanted(d, peers, v.state.getRegistry() != nil)); err == nil && step != "" {
			v.logger.Info("changing the federation's voters", "step", step)
		}
		if err == nil && step != "" {
			continue
		}
		if err != nil && step != failed && ctx.Err() == nil {
			failed = step
			v.logger.Warn("changing the federation's voters", "step", step, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(steerRetry):
		}
	}
}

func membersOf(d *directorypb.Directory, peers []raftlog.Peer) (members []*directorypb.Member) {
	for _, p := range peers {
		// The directory no longer has the schedulers of a region that has been removed.
		known := cmp.Or(d.Scheduler(p.Name), directorypb.Find(d.Voters, p.Name))
		members = append(members, &directorypb.Member{Name: p.Name, Address: p.Address, Region: known.GetRegion()})
	}
	return members
}

// wanted leaves an operator's own choice of voters alone, but for those who are removed.
// Otherwise old voters keep their seats until the chosen ones have taken theirs.
func wanted(d *directorypb.Directory, peers []raftlog.Peer, choose bool) (want []*directorypb.Member) {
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
	isVoter := func(m *directorypb.Member) int {
		if directorypb.Find(d.Voters, m.Name) != nil {
			return 1
		}
		return 0
	}
	type bench struct {
		schedulers []*directorypb.Member
		voters     int
	}
	var open, reserved []bench
	for _, name := range slices.Sorted(maps.Keys(d.Regions)) {
		var b bench
		for _, m := range staying(d, name) {
			b.schedulers, b.voters = append(b.schedulers, &directorypb.Member{Name: m.Name, Address: m.Address, Region: name}), b.voters+isVoter(m)
		}
		slices.SortStableFunc(b.schedulers, func(a, b *directorypb.Member) int { return cmp.Compare(isVoter(b), isVoter(a)) })
		if len(d.Regions[name].Tenants) == 0 {
			open = append(open, b)
		} else if b.voters > 0 {
			reserved = append(reserved, b)
		}
	}
	// A voter holds every tenant's keys, so a reserved region has one only if no other can.
	if len(open) == 0 {
		open = reserved
	}
	slices.SortStableFunc(open, func(a, b bench) int { return cmp.Compare(b.voters, a.voters) })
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
	return voters[:max(0, len(voters)-1+len(voters)%2)]
}
