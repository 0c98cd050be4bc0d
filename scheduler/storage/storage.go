// Package storage looks after a region's store of snapshots and images. The leader never reads
// the store itself; it has nodes do so.
//
//   - Pins keep what a call is using from being taken for garbage.
//   - Images sees to it that the store has the root images that the region needs of tenants' templates.
//   - Parts and the PartKeeper do the same for the stock image, the guest image and the runtime.
//   - Labels keeps copies of records in the store, for a region that has gone back in time.
//   - The Collector frees what none of these needs.
package storage

import (
	"context"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/term"
)

// A Store is one term's view of the region's store.
type Store struct {
	Pins       *Pins
	Images     *Images
	Parts      *Parts
	PartKeeper *PartKeeper
	Labels     *Labels
	Collector  *Collector

	term  *term.Term
	nodes *nodes.Client
}

// New returns a Store that follows the term's commits.
func New(t *term.Term, client *nodes.Client, others *peers.Peers) *Store {
	s := &Store{term: t, nodes: client, Pins: newPins(t.Record)}
	s.Images = &Images{term: t, nodes: client, peers: others, pins: s.Pins, copies: make(chan struct{}, maxImageCopies)}
	s.Parts = &Parts{term: t, nodes: client, images: s.Images}
	s.PartKeeper = &PartKeeper{term: t, nodes: client, pins: s.Pins, images: s.Images, parts: s.Parts}
	s.Labels = newLabels(t, client)
	s.Collector = &Collector{
		term: t, nodes: client, pins: s.Pins, images: s.Images, parts: s.PartKeeper, labels: s.Labels,
	}
	t.Observe(s.Labels.observe)
	t.Observe(s.Collector.observe)
	return s
}

// Capture runs a job that saves a copy. The node puts the snapshot's parts in the store with it,
// and this records them, since another node can fetch them only once the record has their digests.
func (s *Store) Capture(ctx context.Context, node string, job *nodepb.Job) (*nodepb.Reply, error) {
	reply, err := s.nodes.RunJob(ctx, node, job)
	if err != nil {
		return nil, err
	}
	if job.GetCapture().GetPurpose() == nodepb.Capture_PURPOSE_FORK || !storesParts(reply.Report) {
		return reply, nil
	}
	needs := reply.Saved.GetNeeds()
	if s.Parts.hasAll(parts.Of(needs)) {
		return reply, nil
	}
	return reply, s.Parts.storeFrom(ctx, node, &nodepb.StoreParts{Needs: []*nodepb.Needs{needs}})
}

// Unpack makes a stored snapshot ready to restore on a node. baseID may name an earlier one of
// the same sandbox that is there already.
func (s *Store) Unpack(ctx context.Context, node string, ref *nodepb.StoredRef, baseID string) error {
	unpack := &nodepb.Unpack{Ref: ref, BaseId: baseID}
	_, err := s.nodes.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_Unpack{Unpack: unpack}})
	return err
}

// List returns the store's snapshots and images, whole or not, by ID.
func (s *Store) List(ctx context.Context) (map[string]*nodepb.StoredRef, error) {
	node, err := s.nodes.StoreReader("")
	if err != nil {
		for _, refused := range s.nodes.Fleet.Nodes() {
			if problem := refused.Report.StoreProblem; problem != "" {
				return nil, failure.Errorf(failure.Unavailable, "node %s: %s", refused.Report.Node, problem)
			}
		}
		return nil, err
	}
	stored := map[string]*nodepb.StoredRef{}
	err = eachPage(ctx, s.nodes, node, func(page []*nodepb.StoredRef) bool {
		for _, ref := range page {
			stored[ref.Id] = ref
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return stored, nil
}

// eachPage has a node list the store, until visit returns false. visit may change its page.
func eachPage(ctx context.Context, client *nodes.Client, node string, visit func([]*nodepb.StoredRef) bool) error {
	after := &nodepb.StoredRef{}
	for {
		page, err := client.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_ListAfter{ListAfter: after}})
		if err != nil || len(page.Stored) == 0 {
			return err
		}
		after = page.Stored[len(page.Stored)-1]
		if !visit(page.Stored) || !page.More {
			return nil
		}
	}
}

// CheckQuota refuses to store more for a tenant that is at its limit. How large a snapshot is
// shows only afterwards, so the one that passes the limit is kept.
func (s *Store) CheckQuota(tenant string) error {
	limit := s.term.Directory.Current().Tenants[tenant].GetMaxStoredBytes()
	used := s.term.Record.StoredBytes(tenant)
	if limit == 0 || used < limit {
		return nil
	}
	return failure.Errorf(failure.Quota, "in region %s, tenant %s has reached its limit of %d stored bytes (it has %d); "+
		"delete a snapshot, a paused sandbox or a timeline, or ask for a higher limit",
		s.term.Region, tenant, limit, used)
}

// Offer has a node, if it can the one named, let another region read one thing from the store.
// It fills in the ticket.
func (s *Store) Offer(ctx context.Context, preferred string, offer *nodepb.Offer) (*nodepb.Source, error) {
	node, err := s.nodes.StoreReader(preferred)
	if err != nil {
		return nil, err
	}
	offer.Ticket = ids.Random()
	reply, err := s.nodes.Send(ctx, node, &nodepb.Command{Kind: &nodepb.Command_Offer{Offer: offer}}, nodes.SlowTimeout)
	if err != nil {
		return nil, nodes.ErrNoAnswer(node)
	}
	return &nodepb.Source{Region: s.term.Region, Node: node, Address: reply.Report.GetAddress(), Ticket: offer.Ticket}, nil
}

// OfferImage is Offer, for an image that another region has asked for. A region that the image's
// tenant is leaving gets no ticket. One of release 33eca20 asks in order to learn that the image is safe here.
func (s *Store) OfferImage(ctx context.Context, image *directorypb.Image, region string) (*nodepb.Source, error) {
	directory := s.term.Directory.Current()
	isLeaving := !parts.IsImage(image) && slices.Contains(directory.Regions[region].GetLeaving(), image.Tenant)
	isServed := directory.Tenants[image.Tenant] != nil &&
		peers.MayHaveDataOf(directory, region, image.Tenant) && directory.Allows(image.Tenant, nil, region)
	mayAsk := parts.IsImage(image) || isServed || isLeaving
	if !mayAsk || !directorypb.IsImageID(image.Id) {
		return nil, failure.Errorf(failure.Unavailable, "the image may not be there")
	}
	if err := s.Images.lookUp(s.term.Context(), image); err != nil {
		return nil, err
	}
	if isLeaving {
		return &nodepb.Source{}, nil
	}
	return s.Offer(ctx, "", &nodepb.Offer{Ref: nodepb.RefOf(image), Region: region})
}

// KeepImage returns nil if the store has an image for good, so that the region which asks need not.
func (s *Store) KeepImage(ctx context.Context, req *schedulerpb.KeepImageRequest, region string) error {
	image, directory := req.Image, s.term.Directory.Revision()
	isListed := directory.Templates.NamesImage(image.GetId())
	switch {
	case !isListed || !peers.MayHaveDataOf(directory.Settings, region, image.Tenant):
		return failure.Errorf(failure.Unavailable, "it does not know of the image")
	case !directory.Settings.Allows(image.Tenant, nil, s.term.Region):
		return failure.Errorf(failure.Unavailable, "the tenant may not use it")
	case s.term.Record.OperatorState().Draining:
		return failure.Errorf(failure.Unavailable, "it is draining")
	}
	// The caller may be removed on the strength of this answer, so the store itself is asked.
	err := s.Images.lookUp(ctx, image)
	if err != nil && req.Fetch {
		s.Images.setSeenIn(image.Id, "")
		err = s.Images.Await(ctx, image)
	}
	if err != nil {
		return failure.Errorf(failure.Unavailable, "%s", failure.Message(err))
	}
	return nil
}
