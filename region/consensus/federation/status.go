package federation

import "skerry.dev/skerry/region/consensus/raftlog"

// HandOver has another voter lead, ahead of a stop.
func (v *Voter) HandOver() { v.log.HandOver() }

// Position says how far this voter has got.
func (v *Voter) Position() raftlog.Position { return v.log.Position() }
