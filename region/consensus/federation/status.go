package federation

import (
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/telemetry"
)

// HandOver transfers the lead to another voter. Call it before a planned stop.
func (v *Voter) HandOver() { v.log.HandOver() }

// Position says how far this voter has got.
func (v *Voter) Position() raftlog.Position { return v.log.Position() }

// Leads reports whether this voter serves as the federation's leader. v may be nil.
func (v *Voter) Leads() bool { return v != nil && v.grantor.Load() != nil }

// Measure gives nothing for a scheduler that is not in the group. v may be nil.
func (v *Voter) Measure(s telemetry.Scrape, group string) {
	if v != nil && v.IsVoter() {
		v.log.Measure(s, group)
	}
}
