package restore

import (
	"cmp"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
)

// A title is all that keeps two copies of a sandbox from acting, and after a restore either
// it or a region's idea of it is out of date. Serials only rise, so whoever knows the highest
// is right. While anything is held, the titles that concern it do not change hands.

// A retitling works out whose each sandbox is.
type retitling struct {
	// rewound says that the titles themselves have gone back in time.
	rewound bool
	titles  map[string]*directorypb.Ownership
	// reviews lacks the regions that did not answer.
	reviews map[string]*backuppb.ReviewResponse
	claims  map[string][]regionClaim // by sandbox
	effects []api.Effect
}

type regionClaim struct {
	*backuppb.Claim
	region string
}

func newRetitling(titles *backuppb.Ownerships, reviews map[string]*backuppb.ReviewResponse) *retitling {
	r := &retitling{rewound: titles.Directory.GetQuarantined(), titles: map[string]*directorypb.Ownership{}, reviews: reviews, claims: map[string][]regionClaim{}}
	maps.Copy(r.titles, titles.Ownerships)
	for _, region := range slices.Sorted(maps.Keys(reviews)) {
		for _, claim := range reviews[region].Claims {
			r.claims[claim.Id] = append(r.claims[claim.Id], regionClaim{claim, region})
		}
	}
	return r
}

func (r *retitling) claim(id, region string, kind backuppb.Claim_Kind) *backuppb.Claim {
	for _, c := range r.claims[id] {
		if c.region == region && c.Kind == kind {
			return c.Claim
		}
	}
	return nil
}

// set takes nil for none.
func (r *retitling) set(id string, title *directorypb.Ownership) {
	if title == nil {
		delete(r.titles, id)
	} else {
		r.titles[id] = title
	}
}

// changes makes the titles what they should be, and returns what the federation has to be told.
func (r *retitling) changes() map[string]*directorypb.Ownership {
	changes := map[string]*directorypb.Ownership{}
	all := slices.AppendSeq(slices.Collect(maps.Keys(r.titles)), maps.Keys(r.claims))
	slices.Sort(all)
	for _, id := range slices.Compact(all) {
		old := r.titles[id]
		owner, standby := r.decide(id, r.latest(id))
		// After a rewind even one that is right needs a serial above any that a region has seen.
		if owner == old.GetOwner() && standby == old.GetStandby() && (old == nil || !r.rewound) {
			continue
		}
		changes[id] = &directorypb.Ownership{Owner: owner, Standby: standby, Serial: old.GetSerial()}
		r.set(id, changes[id])
		if owner == "" {
			r.set(id, nil)
		}
	}
	if r.rewound {
		r.noteStaleCopies()
	}
	return changes
}

// latest returns the last title that anybody knows of, or nil.
func (r *retitling) latest(id string) *directorypb.Ownership {
	title := r.titles[id]
	for _, c := range r.claims[id] {
		// A replica speaks for an owner that is absent, or has gone back in time too.
		speaks := c.Kind == backuppb.Claim_KIND_OWNED || c.Kind == backuppb.Claim_KIND_REPLICA && (r.reviews[c.Owner] == nil || r.reviews[c.Owner].Quarantined)
		if r.rewound && speaks && c.Serial > title.GetSerial() {
			title = &directorypb.Ownership{Owner: c.Owner, Standby: c.Standby, Serial: c.Serial}
		}
	}
	// A forced failover changes no serial until the federation has heard of it.
	for _, c := range r.claims[id] {
		if title != nil && c.Kind == backuppb.Claim_KIND_OWNED && slices.Contains(r.reviews[c.region].Forced, title.Owner) &&
			(c.region == title.Standby || c.Serial >= title.Serial) {
			return &directorypb.Ownership{Owner: c.region, Serial: title.Serial}
		}
	}
	return title
}

// decide returns no owner for a sandbox that no region can run.
func (r *retitling) decide(id string, title *directorypb.Ownership) (owner, standby string) {
	owner, standby = title.GetOwner(), title.GetStandby()
	home, away := r.reviews[owner], r.reviews[standby]
	own, spare := r.claim(id, owner, backuppb.Claim_KIND_OWNED), r.claim(id, standby, backuppb.Claim_KIND_REPLICA)
	arriving := r.claim(id, owner, backuppb.Claim_KIND_REPLICA)
	switch {
	case title == nil, home == nil, !home.Quarantined && !r.rewound:
	case own == nil && r.claim(id, owner, backuppb.Claim_KIND_ENDED) != nil:
		return "", ""
	case own == nil && arriving != nil && (spare == nil || arriving.CheckpointUnixMs >= spare.CheckpointUnixMs): // it adopts that
	case own == nil && !home.Quarantined:
		return "", ""
	case own == nil && spare == nil && (standby == "" || away != nil):
		r.note(owner, api.EffectGone, id, "it is newer than the record, and no standby has it")
		return "", ""
	case own == nil, home.Quarantined && !own.Runs && spare.GetCheckpointUnixMs() > own.CheckpointUnixMs,
		home.Quarantined && !own.Runs && own.CheckpointUnixMs == 0 && standby != "" && away == nil:
		r.note(owner, api.EffectNoted, id, "it goes on in region "+standby+", from the checkpoint that is there")
		return standby, ""
	}
	// A standby that has gone back in time may lack what the owner counts on. The owner then finds another.
	if away != nil && (away.Quarantined || r.rewound) && (spare == nil || own != nil && spare.CheckpointUnixMs < own.SafeUnixMs) {
		standby = ""
	}
	return owner, standby
}

// noteStaleCopies tells of what regions that are not held will discard. A held one tells of its own.
func (r *retitling) noteStaleCopies() {
	for id, claims := range r.claims {
		for _, c := range claims {
			if owner := r.titles[id].GetOwner(); c.Kind == backuppb.Claim_KIND_OWNED && c.Serial != 0 && owner != c.region && !r.reviews[c.region].Quarantined {
				r.note(c.region, api.EffectDestroyed, id, "its copy is stale, and the sandbox is now "+cmp.Or(owner, "nobody")+"'s")
			}
		}
	}
}

func (r *retitling) note(region, action, id, why string) {
	r.effects = append(r.effects, api.Effect{Region: region, Action: action, Kind: "sandbox", Name: id, Why: why})
}
