package scheduler

import (
	"context"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/scheduler/term"
)

const registerEvery = time.Second

// membership keeps the directory and the region's Raft group in agreement about who the region's
// schedulers are. Each adds itself to the directory, and the leader brings the group into line.
type membership struct {
	cfg       Config
	roster    roster
	directory *directory.Cache
	log       *raftlog.Log
	voter     *federation.Voter
}

// follow does what every scheduler has to, leading or not, until ctx ends.
func (m *membership) follow(ctx context.Context, member *gossip.Member) {
	mayHaveFoundingFile := m.cfg.Place != nil
	for {
		changed := m.directory.SettingsChanged()
		member.SetSeeds(m.roster.gossipSeeds())
		if m.cfg.Place != nil {
			if err := m.addSelf(ctx); err != nil && ctx.Err() == nil {
				m.cfg.Logger.Warn("joining the region", "error", err)
			}
		}
		if mayHaveFoundingFile && m.voter.HasRegistry() {
			mayHaveFoundingFile = join.RemoveFounding(m.cfg.Dir) != nil
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(registerEvery):
		}
	}
}

func (m *membership) addSelf(ctx context.Context) error {
	self := &directorypb.Member{Name: m.cfg.Credentials.Name, Address: m.cfg.Place.Address}
	if m.isUnlisted(self) {
		add := &directorypb.AddScheduler{Region: m.cfg.Region.Name, Scheduler: self}
		change := &directorypb.Change{Kind: &directorypb.Change_AddScheduler{AddScheduler: add}}
		if err := m.directory.Apply(ctx, change); err != nil {
			return err
		}
	}
	if m.roster.listed().GetFounder() == self.Name {
		return m.log.Found()
	}
	return nil
}

// isUnlisted reports whether the directory should have a scheduler at its address, and does not.
func (m *membership) isUnlisted(member *directorypb.Member) bool {
	return m.roster.addressOfPeer(member.Name) != member.Address && !m.roster.isRemoved(member.Name)
}

// Register keeps this region's entry in the directory true, which is how gateways learn of it.
func (m *membership) Register(t *term.Term) {
	for {
		if change := m.correction(); change != nil {
			if err := m.directory.Apply(t.Context(), change); err != nil && !t.IsOver() {
				m.cfg.Logger.Warn("registering the region", "error", err)
			}
		}
		if !t.Sleep(registerEvery) {
			return
		}
	}
}

// correction returns nil if the entry needs none.
func (m *membership) correction() *directorypb.Change {
	listed := m.roster.listed()
	settingsDecide := m.cfg.Place == nil || m.cfg.Place.Relocate && listed != nil
	if settingsDecide && m.differsFromSettings(listed) {
		return &directorypb.Change{Kind: &directorypb.Change_PutRegion{PutRegion: m.cfg.Region}}
	}
	report := &directorypb.Settle{Region: m.cfg.Region.Name}
	group := m.log.Peers()
	for _, member := range listed.GetSchedulers() {
		isInGroup := slices.ContainsFunc(group, func(p raftlog.Peer) bool { return p.Name == member.Name })
		if m.roster.isRemoved(member.Name) && !isInGroup {
			report.Left = append(report.Left, member.Name)
		}
	}
	hasNews := listed.GetFounder() != "" || len(report.Left) > 0
	// A voter that has left the leader's configuration may not have left the committed one.
	if hasNews && m.log.Prove() == nil {
		return &directorypb.Change{Kind: &directorypb.Change_Settle{Settle: report}}
	}
	return nil
}

func (m *membership) differsFromSettings(listed *directorypb.Region) bool {
	own := m.cfg.Region
	if listed == nil || listed.Latitude != own.Latitude || listed.Longitude != own.Longitude {
		return true
	}
	return slices.ContainsFunc(own.Schedulers, m.isUnlisted)
}

// ReconcileVoters adds the schedulers that the directory lists to the Raft group, and drops those
// that it says are removed. One that it only lacks stays, since this copy of it may be old.
func (m *membership) ReconcileVoters(t *term.Term) {
	var lastFailed string
	for t.Sleep(2 * term.Tick) {
		step, err := m.log.ReconcileVoters(m.wantedVoters())
		switch {
		case err == nil && step != "":
			m.cfg.Logger.Info("changing the region's schedulers", "step", step)
		case err != nil && step != lastFailed && !t.IsOver():
			lastFailed = step
			m.cfg.Logger.Warn("changing the region's schedulers", "step", step, "error", err)
		}
	}
}

func (m *membership) wantedVoters() []*directorypb.Member {
	wanted := slices.Clone(m.roster.listed().GetSchedulers())
	for _, p := range m.log.Peers() {
		if directorypb.Find(wanted, p.Name) == nil {
			wanted = append(wanted, &directorypb.Member{Name: p.Name, Address: p.Address})
		}
	}
	return slices.DeleteFunc(wanted, func(member *directorypb.Member) bool { return m.roster.isRemoved(member.Name) })
}
