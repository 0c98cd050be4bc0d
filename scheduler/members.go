package scheduler

import (
	"context"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/join"
)

// The directory says who a region's schedulers are. Each enlists itself there, and the
// leader brings the Raft group into line.

const registerEvery = time.Second

// belong does what each scheduler has to for that, until ctx ends.
func (s *scheduler) belong(ctx context.Context, member *gossip.Member) {
	for isFounding := s.cfg.Place != nil; ; {
		changed := s.directory.Changed()
		member.SetSeeds(s.gossipSeeds())
		if s.cfg.Place != nil {
			if err := s.enlist(ctx); err != nil && ctx.Err() == nil {
				s.cfg.Logger.Warn("joining the region", "error", err)
			}
		}
		if isFounding && s.voter.HasRegistry() {
			isFounding = join.RemoveFounding(s.cfg.Dir) != nil
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(registerEvery):
		}
	}
}

func (s *scheduler) enlist(ctx context.Context) error {
	self := &directorypb.Member{Name: s.cfg.Credentials.Name, Address: s.cfg.Place.Address}
	if s.addressOfPeer(self.Name) != self.Address && !s.isRemoved(self.Name) {
		enlist := &directorypb.AddScheduler{Region: s.cfg.Region.Name, Scheduler: self}
		if err := s.directory.Apply(ctx, &directorypb.Change{Kind: &directorypb.Change_AddScheduler{AddScheduler: enlist}}); err != nil {
			return err
		}
	}
	if s.listedRegion().GetFounder() == self.Name {
		return s.log.Found()
	}
	return nil
}

// register keeps this region's entry in the directory true, which is how gateways learn of it.
func (l *leader) register() {
	for more := true; more; more = l.sleep(registerEvery) {
		if change := l.correction(); change != nil {
			if err := l.directory.Apply(l.ctx, change); err != nil && l.ctx.Err() == nil {
				l.cfg.Logger.Warn("registering the region", "error", err)
			}
		}
	}
}

// correction returns nil if the entry needs none.
func (l *leader) correction() *directorypb.Change {
	own, listed := l.cfg.Region, l.listedRegion()
	if l.cfg.Place == nil || l.cfg.Place.Relocate && listed != nil {
		if listed == nil || listed.Latitude != own.Latitude || listed.Longitude != own.Longitude ||
			slices.ContainsFunc(own.Schedulers, func(m *directorypb.Member) bool { return !l.isRemoved(m.Name) && l.addressOfPeer(m.Name) != m.Address }) {
			return &directorypb.Change{Kind: &directorypb.Change_PutRegion{PutRegion: own}}
		}
	}
	settle, peers := &directorypb.Settle{Region: own.Name}, l.log.Peers()
	for _, m := range listed.GetSchedulers() {
		if l.isRemoved(m.Name) && !slices.ContainsFunc(peers, func(p raftlog.Peer) bool { return p.Name == m.Name }) {
			settle.Left = append(settle.Left, m.Name)
		}
	}
	// A voter that has left the leader's configuration may not have left the committed one.
	if (listed.GetFounder() != "" || len(settle.Left) > 0) && l.log.Prove() == nil {
		return &directorypb.Change{Kind: &directorypb.Change_Settle{Settle: settle}}
	}
	return nil
}

// steer adds the schedulers that the directory lists, and drops those that it says are
// removed. One that it only lacks stays, since this copy may be old.
func (l *leader) steer() {
	for failed := ""; l.sleep(2 * tick); {
		want := slices.Clone(l.listedRegion().GetSchedulers())
		for _, p := range l.log.Peers() {
			if directorypb.Find(want, p.Name) == nil {
				want = append(want, &directorypb.Member{Name: p.Name, Address: p.Address})
			}
		}
		step, err := l.log.Steer(slices.DeleteFunc(want, func(m *directorypb.Member) bool { return l.isRemoved(m.Name) }))
		if err == nil && step != "" {
			l.cfg.Logger.Info("changing the region's schedulers", "step", step)
		} else if err != nil && step != failed && l.ctx.Err() == nil {
			failed = step
			l.cfg.Logger.Warn("changing the region's schedulers", "step", step, "error", err)
		}
	}
}
