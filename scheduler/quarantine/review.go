package quarantine

import (
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/scheduler/state"
)

// addImages adds the built images of a listing, which is nil if the store could not be listed.
func addImages(reply *backuppb.ReviewResponse, record *state.Store, stored map[string]*nodepb.StoredRef) {
	reply.Listed = stored != nil
	used := record.Images()
	for id, ref := range stored {
		if !directorypb.IsImageID(id) || parts.IsID(id) {
			continue
		}
		image := &directorypb.Image{Tenant: ref.Tenant, Id: id}
		reply.Images = append(reply.Images, image)
		if !used[id] {
			reply.UnusedImages = append(reply.UnusedImages, image)
		}
	}
}

// claimsOf returns what the region knows of who owns each sandbox.
func claimsOf(record *state.Store, region string, found *inventory) (claims []*backuppb.Claim) {
	isQuarantined := record.OperatorState().Quarantined
	for _, s := range record.All() {
		if s.Ownership.GetSerial() != 0 || isQuarantined {
			claims = append(claims, claimOfOwn(s, region, found))
		}
	}
	for _, r := range record.Replicas() {
		if !found.has(r.Checkpoint.Saved) {
			continue
		}
		claims = append(claims, &backuppb.Claim{
			Kind:             backuppb.Claim_KIND_REPLICA,
			Id:               r.Sandbox.Id,
			Tenant:           r.Sandbox.Tenant,
			Serial:           state.SerialOf(r),
			Owner:            r.Owner,
			Standby:          region,
			CheckpointUnixMs: r.Checkpoint.TakenUnixMs,
		})
	}
	for _, t := range record.Tombstones() {
		claim := &backuppb.Claim{Kind: backuppb.Claim_KIND_ENDED, Id: t.Id, Tenant: t.Tenant, Serial: t.Serial}
		if t.Left {
			claim.Kind = backuppb.Claim_KIND_LEFT
		}
		claims = append(claims, claim)
	}
	return claims
}

func claimOfOwn(s *state.Sandbox, region string, found *inventory) *backuppb.Claim {
	claim := &backuppb.Claim{
		Kind:       backuppb.Claim_KIND_OWNED,
		Id:         s.Id,
		Tenant:     s.Tenant,
		Serial:     s.Ownership.GetSerial(),
		Owner:      region,
		Standby:    s.Ownership.GetStandby(),
		SafeUnixMs: s.Durability.GetSafe().GetTakenUnixMs(),
	}
	_, claim.Runs = found.copyOf(s)
	if last := s.Durability.GetLast(); found.has(last.GetSaved()) {
		claim.CheckpointUnixMs = last.TakenUnixMs
	}
	return claim
}
