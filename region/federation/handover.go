package federation

import "skerry.dev/skerry/region/replog"

// HandOver has another voter lead, ahead of a stop.
func (v *Voter) HandOver() { v.log.HandOver() }

// Position says how far this voter has got.
func (v *Voter) Position() replog.Position { return v.log.Position() }
