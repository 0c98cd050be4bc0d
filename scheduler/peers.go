package scheduler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/scheduler/state"
)

// peerPatience outlasts another region's election, and little more: there may be a next.
var peerPatience = regionclient.Patience{Silence: 2 * time.Second, Election: 3 * time.Second}

func (s *scheduler) otherRegions() *directorypb.Directory {
	others := maps.Clone(s.directory.Current().Regions)
	delete(others, s.cfg.Region.Name)
	return &directorypb.Directory{Regions: others}
}

// callPeer calls another region. Its error is fit for a user, and keeps the code only of a quota.
func callPeer[Req, Reply any](ctx context.Context, l *leader, region string, req *Req,
	method func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	peer := l.peers.Get(region)
	if peer == nil || l.fault.IsCut() {
		return nil, unavailable("region %s cannot be reached", region)
	}
	reply, err := regionclient.Call(ctx, peer, peerPatience, req, method)
	if connect.CodeOf(err) == connect.CodeFailedPrecondition {
		return nil, connect.NewError(connect.CodeFailedPrecondition, errors.New(failure.Message(err)))
	}
	if err != nil {
		return nil, unavailable("region %s: %s", region, failure.Message(err))
	}
	return reply, nil
}

// notify has a region, if there is one, look at a sandbox's title. Its audit would too.
func (l *leader) notify(region, id string) {
	if region != "" {
		go callPeer(l.ctx, l, region, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Review) //nolint:errcheck // see above
	}
}

// allows is false while the tenant's own list is not known.
func (s *scheduler) allows(sandbox *state.Sandbox, region string) bool {
	directory := s.directory.Current()
	return directory.Tenants[sandbox.Tenant] != nil && directory.Allows(sandbox.Tenant, sandbox.Metadata, region) &&
		(len(sandbox.Mounts) == 0 || region == s.cfg.Region.Name)
}

// mayHold is false of a region that this one does not know.
func (s *scheduler) mayHold(region, tenant string) bool {
	listed := s.directory.Current().Regions[region]
	return listed != nil && listed.MayHold(tenant)
}

// nearestOthers returns the other regions, nearest first.
func (l *leader) nearestOthers() []*regionclient.Region {
	return geo.Rank(geo.Point{Lat: l.cfg.Region.Latitude, Lon: l.cfg.Region.Longitude}, l.peers.All())
}

// otherAllowed returns those of nearestOthers that a sandbox may be in.
func (l *leader) otherAllowed(s *state.Sandbox) []*regionclient.Region {
	return slices.DeleteFunc(l.nearestOthers(), func(r *regionclient.Region) bool { return !l.allows(s, r.Name()) })
}

// mayHaveStandby goes by the directory, since a new leader has yet to reach the other regions.
func (l *leader) mayHaveStandby(s *state.Sandbox) bool {
	for name := range l.directory.Current().Regions {
		if name != l.cfg.Region.Name && l.allows(s, name) {
			return true
		}
	}
	return false
}

// destinations returns those of otherAllowed that are worth trying, best first. The
// standby keeps its place through a bad moment, since a new one needs all copied again.
func (l *leader) destinations(s *state.Sandbox) []string {
	var good, doubtful []string
	for _, r := range l.otherAllowed(s) {
		status, _ := r.Status()
		switch name, isStandby := r.Name(), r.Name() == s.Ownership.GetStandby(); {
		case l.standing(name).GetDown(), slices.Contains(l.record.OperatorState().Forced, name):
		case status.GetOperatorState().GetDraining():
			if isStandby {
				doubtful = append(doubtful, name)
			}
		case r.Healthy(), isStandby:
			good = append(good, name)
		default:
			doubtful = append(doubtful, name)
		}
	}
	return append(good, doubtful...)
}

// copyTo has a region fetch a snapshot that is pinned here, and returns what it is there.
func (l *leader) copyTo(ctx context.Context, region string, req *schedulerpb.ReceiveRequest) (_ *nodepb.Saved, err error) {
	if req.Source, err = l.offerStored(ctx, req.Saved.Node, &nodepb.StoredRef{Tenant: req.Sandbox.Tenant, Id: req.Saved.Id}, region); err != nil {
		return nil, err
	}
	req.Parts = l.parts().of(req.Saved)
	req.Sandbox = &state.Sandbox{Id: req.Sandbox.Id, Tenant: req.Sandbox.Tenant, Metadata: req.Sandbox.Metadata}
	return callPeer(ctx, l, region, req, schedulerpb.SchedulerClient.Receive)
}

// offerStored has a node, if it can the one named, let another region read from the store.
func (l *leader) offerStored(ctx context.Context, preferred string, ref *nodepb.StoredRef, region string) (*nodepb.Source, error) {
	node, err := l.storeReader(preferred)
	if err != nil {
		return nil, err
	}
	offer := &nodepb.Offer{Ref: ref, Region: region, Ticket: ids.Random()}
	reply, err := l.sendFor(ctx, node, &nodepb.Command{Kind: &nodepb.Command_Offer{Offer: offer}}, startingTimeout)
	if err != nil {
		return nil, unavailable("node %s did not answer; try again", node)
	}
	return &nodepb.Source{Region: l.cfg.Region.Name, Node: node, Address: reply.Report.GetAddress(), Ticket: offer.Ticket}, nil
}
