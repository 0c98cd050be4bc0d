package restore

import (
	"cmp"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// An ownership record is all that keeps two copies of a sandbox from acting, and after a restore
// either it or a region's idea of it is out of date. Serials only rise, so whoever knows the
// highest is right. While anything is quarantined, the records that concern it do not change.

// An ownershipRepair works out which region each sandbox belongs to.
type ownershipRepair struct {
	// rewound says that the federation's records have themselves gone back in time.
	rewound bool
	records map[string]*directorypb.Ownership
	// reviews lacks the regions that did not answer.
	reviews map[string]*backuppb.ReviewResponse
	claims  map[string][]regionClaim // by sandbox
	effects []api.Effect
}

// A regionClaim is what one region believes about a sandbox's ownership.
type regionClaim struct {
	*backuppb.Claim
	region string
}

func newOwnershipRepair(federation *backuppb.Ownerships, reviews map[string]*backuppb.ReviewResponse) *ownershipRepair {
	r := &ownershipRepair{
		rewound: federation.Directory.GetQuarantined(),
		records: map[string]*directorypb.Ownership{},
		reviews: reviews,
		claims:  map[string][]regionClaim{},
	}
	maps.Copy(r.records, federation.Ownerships)
	for _, region := range slices.Sorted(maps.Keys(reviews)) {
		for _, claim := range reviews[region].Claims {
			r.claims[claim.Id] = append(r.claims[claim.Id], regionClaim{claim, region})
		}
	}
	return r
}

// claim returns nil if the region has none of that kind.
func (r *ownershipRepair) claim(id, region string, kind backuppb.Claim_Kind) *backuppb.Claim {
	for _, c := range r.claims[id] {
		if c.region == region && c.Kind == kind {
			return c.Claim
		}
	}
	return nil
}

// set takes nil for none.
func (r *ownershipRepair) set(id string, record *directorypb.Ownership) {
	if record == nil {
		delete(r.records, id)
	} else {
		r.records[id] = record
	}
}

// changes makes the records what they should be, and returns what the federation has to be told.
func (r *ownershipRepair) changes() map[string]*directorypb.Ownership {
	changes := map[string]*directorypb.Ownership{}
	all := slices.AppendSeq(slices.Collect(maps.Keys(r.records)), maps.Keys(r.claims))
	slices.Sort(all)
	for _, id := range slices.Compact(all) {
		old := r.records[id]
		owner, standby := r.decide(id, r.latest(id))
		isRight := owner == old.GetOwner() && standby == old.GetStandby()
		// After a rewind even one that is right needs a serial above any that a region has seen.
		needsSerial := old != nil && r.rewound
		if isRight && !needsSerial {
			continue
		}
		changes[id] = &directorypb.Ownership{Owner: owner, Standby: standby, Serial: old.GetSerial()}
		if owner == "" {
			r.set(id, nil)
		} else {
			r.set(id, changes[id])
		}
	}
	if r.rewound {
		r.noteStaleCopies()
	}
	return changes
}

// latest returns the last record that anybody knows of, or nil.
func (r *ownershipRepair) latest(id string) *directorypb.Ownership {
	record := r.records[id]
	for _, c := range r.claims[id] {
		if r.rewound && r.speaksForOwner(c) && c.Serial > record.GetSerial() {
			record = &directorypb.Ownership{Owner: c.Owner, Standby: c.Standby, Serial: c.Serial}
		}
	}
	if record == nil {
		return nil
	}
	// A forced failover changes no serial until the federation has heard of it.
	for _, c := range r.claims[id] {
		hasForced := c.Kind == backuppb.Claim_KIND_OWNED && slices.Contains(r.reviews[c.region].Forced, record.Owner)
		if hasForced && (c.region == record.Standby || c.Serial >= record.Serial) {
			return &directorypb.Ownership{Owner: c.region, Serial: record.Serial}
		}
	}
	return record
}

// speaksForOwner is also true of a replica, if its owner is absent or has gone back in time too.
func (r *ownershipRepair) speaksForOwner(c regionClaim) bool {
	if c.Kind == backuppb.Claim_KIND_REPLICA {
		owner := r.reviews[c.Owner]
		return owner == nil || owner.Quarantined
	}
	return c.Kind == backuppb.Claim_KIND_OWNED
}

// A fate is where a sandbox goes on.
type fate int

const (
	withOwner fate = iota
	withStandby
	ended // as the user has asked, or its timeout
	lost
)

// decide returns no owner for a sandbox that no region can run.
func (r *ownershipRepair) decide(id string, record *directorypb.Ownership) (owner, standby string) {
	owner = record.GetOwner()
	standby = record.GetStandby()
	switch r.fateOf(id, record) {
	case ended:
		return "", ""
	case lost:
		r.note(owner, api.EffectGone, id, "it is newer than the record, and no standby has it")
		return "", ""
	case withStandby:
		r.note(owner, api.EffectNoted, id, "it goes on in region "+standby+", from the checkpoint that is there")
		return standby, ""
	}
	if r.standbyIsBehind(id, owner, standby) {
		return owner, "" // the owner finds another
	}
	return owner, standby
}

func (r *ownershipRepair) fateOf(id string, record *directorypb.Ownership) fate {
	home := r.reviews[record.GetOwner()]
	if record == nil || home == nil {
		return withOwner // nothing is known against it
	}
	if !home.Quarantined && !r.rewound {
		return withOwner
	}
	spare := r.claim(id, record.Standby, backuppb.Claim_KIND_REPLICA)
	standbyIsSilent := record.Standby != "" && r.reviews[record.Standby] == nil

	if own := r.claim(id, record.Owner, backuppb.Claim_KIND_OWNED); own != nil {
		standbyIsAhead := spare.GetCheckpointUnixMs() > own.CheckpointUnixMs
		onlyStandbyMayHaveIt := own.CheckpointUnixMs == 0 && standbyIsSilent
		if home.Quarantined && !own.Runs && (standbyIsAhead || onlyStandbyMayHaveIt) {
			return withStandby
		}
		return withOwner
	}

	// The owner has no record of the sandbox.
	arriving := r.claim(id, record.Owner, backuppb.Claim_KIND_REPLICA)
	switch {
	case r.claim(id, record.Owner, backuppb.Claim_KIND_ENDED) != nil:
		return ended
	case arriving != nil && (spare == nil || arriving.CheckpointUnixMs >= spare.CheckpointUnixMs):
		return withOwner // it adopts the replica that was being handed to it
	case !home.Quarantined:
		return ended
	case spare == nil && !standbyIsSilent:
		return lost
	default:
		return withStandby
	}
}

// standbyIsBehind reports whether a standby has gone back in time, and lacks what the owner counts on.
func (r *ownershipRepair) standbyIsBehind(id, owner, standby string) bool {
	away := r.reviews[standby]
	if away == nil || !away.Quarantined && !r.rewound {
		return false
	}
	own := r.claim(id, owner, backuppb.Claim_KIND_OWNED)
	spare := r.claim(id, standby, backuppb.Claim_KIND_REPLICA)
	return spare == nil || own != nil && spare.CheckpointUnixMs < own.SafeUnixMs
}

// noteStaleCopies tells of what regions will discard. A quarantined one tells of its own.
func (r *ownershipRepair) noteStaleCopies() {
	for id, claims := range r.claims {
		owner := r.records[id].GetOwner()
		for _, c := range claims {
			isStale := c.Kind == backuppb.Claim_KIND_OWNED && c.Serial != 0 && owner != c.region
			if isStale && !r.reviews[c.region].Quarantined {
				why := "its copy is stale, and the sandbox is now " + cmp.Or(owner, "nobody") + "'s"
				r.note(c.region, api.EffectDestroyed, id, why)
			}
		}
	}
}

func (r *ownershipRepair) note(region, action, id, why string) {
	r.effects = append(r.effects, api.Effect{Region: region, Action: action, Kind: "sandbox", Name: id, Why: why})
}

// settleRequest gives a region the records of the sandboxes that it has, or that were born there.
func (r *ownershipRepair) settleRequest(region string, dryRun bool) *backuppb.SettleRequest {
	req := &backuppb.SettleRequest{
		Ownerships: map[string]*directorypb.Ownership{},
		Tenants:    map[string]string{},
		DryRun:     dryRun,
	}
	for id, record := range r.records {
		born, _ := ids.BirthRegion(id)
		if born != region && r.claim(id, region, backuppb.Claim_KIND_OWNED) == nil {
			continue
		}
		req.Ownerships[id] = record
		if record.Owner != region && len(r.claims[id]) > 0 {
			req.Tenants[id] = r.claims[id][0].Tenant
		}
	}
	return req
}
