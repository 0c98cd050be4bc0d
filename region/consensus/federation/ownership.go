package federation

import (
	"cmp"
	"context"
	"errors"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// Titles are kept beside the directory, which every process holds a copy of. Whoever
// changes one last has the sandbox, so a region that returns and a standby that takes
// over cannot both think that they have won.

const maxTitles = 2_000_000

// Retitle implements directorypb.FederationHandler.
func (v *Voter) Retitle(ctx context.Context, change *directorypb.OwnershipChange) (_ *directorypb.Ownership, err error) {
	change.Caller, err = v.callingRegion(ctx)
	if err != nil {
		return nil, err
	}
	if _, ok := ids.BirthRegion(change.Id); !ok {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("that is no sandbox's ID"))
	}
	return commit[*directorypb.Ownership](v, &directorypb.Change{Kind: &directorypb.Change_ChangeOwnership{ChangeOwnership: change}})
}

// GetTitles implements directorypb.FederationHandler. Gateways may ask too.
func (v *Voter) GetTitles(_ context.Context, req *directorypb.GetOwnershipsRequest) (*directorypb.GetOwnershipsResponse, error) {
	if v.state.isHeld() {
		return nil, errHeld
	}
	if v.grantor.Load() == nil || v.log.Prove() != nil {
		return nil, errNotLeader
	}
	v.state.mu.Lock()
	defer v.state.mu.Unlock()
	reply := &directorypb.GetOwnershipsResponse{Ownerships: map[string]*directorypb.Ownership{}}
	for _, id := range req.Ids {
		if title := v.state.titles[id]; title != nil {
			reply.Ownerships[id] = title
		}
	}
	return reply, nil
}

// retitle returns the title as it is afterwards, or an error.
func (s *state) retitle(change *directorypb.OwnershipChange, index uint64) any {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, caller := s.titles[change.Id], change.Caller
	generation := func(region string) uint64 { return s.current.LeaseStatuses[region].GetGeneration() }
	switch {
	case s.current.LeaseStatuses[change.Owner].GetDown(): // it would not lapse again, so nobody could take the sandbox
		return cmp.Or(old, &directorypb.Ownership{})
	case old == nil && (change.Serial != 0 || change.Owner != caller):
		return &directorypb.Ownership{}
	case old == nil && len(s.titles) >= maxTitles:
		return connect.NewError(connect.CodeFailedPrecondition, errors.New("the deployment has its limit of durable and moved sandboxes; kill some"))
	case old == nil:
	case caller == old.Owner && change.Owner == "": // a sandbox that has ended never comes back, so this cannot be late
		delete(s.titles, change.Id)
		return &directorypb.Ownership{}
	case caller == old.Owner && change.Serial == old.Serial:
	case caller == old.Standby && change.Owner == caller && generation(old.Owner) > old.Generation:
	default:
		return old
	}
	s.titles[change.Id] = &directorypb.Ownership{Owner: change.Owner, Standby: change.Standby, Generation: generation(change.Owner), Serial: index}
	return s.titles[change.Id]
}

// seize gives a region all that it was the standby for, as if each had been taken in
// turn. It also drops the lost region as its standby: that has missed changes.
func (s *state) seize(seize *directorypb.ForceTakeover, next *directorypb.Directory) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, title := range s.titles {
		if title.Owner == seize.From && title.Standby == seize.By || title.Owner == seize.By && title.Standby == seize.From {
			s.titles[id] = &directorypb.Ownership{Owner: seize.By, Generation: next.LeaseStatuses[seize.By].GetGeneration(), Serial: next.Version}
		}
	}
}

// lapse lets standbys take over only where there is a third region to break the tie.
// Of two, the one with more voters would always win, whichever was cut off.
func lapse(d *directorypb.Directory, region string) {
	standing := &directorypb.LeaseStatus{Generation: d.LeaseStatuses[region].GetGeneration(), Down: true}
	if d.FailsOverFrom(region) {
		standing.Generation++
	}
	d.LeaseStatuses[region] = standing
}
