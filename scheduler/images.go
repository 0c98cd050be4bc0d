package scheduler

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

// A region's store has the image of every build that its tenant may use there, and of
// every sandbox and snapshot on its record. So deleting a template harms none of those.

const (
	// imageRetry is how often a region tries again to fetch what it lacks.
	imageRetry = 5 * time.Second
	// imageWait is how long a create that could go to another region waits for its image.
	imageWait = 500 * time.Millisecond
	// maxImageFetches leaves the link between regions to checkpoints.
	maxImageFetches = 2
)

var errStillFetching = errors.New("it is on its way")

// An imageMemo is what a leader knows of an image in its region's store.
type imageMemo struct {
	storeID string        // of the store that it was found in, or empty
	attempt *imageAttempt // nil unless one is under way
}

// An imageAttempt looks for an image, and fetches it if need be.
type imageAttempt struct {
	done chan struct{} // closed once err is set
	err  error
}

func (l *leader) hasImage(m imageMemo) bool {
	return m.storeID != "" && m.storeID == l.record.StoreID()
}

// listedImages returns, by their IDs, all that the directory names. A region keeps those
// even if their tenant may no longer use it, as it may have the only copy.
func (l *leader) listedImages() map[string]bool {
	directory, listed := l.directory.Current(), map[string]bool{}
	for _, state := range []directorypb.Build_State{directorypb.Build_STATE_READY, directorypb.Build_STATE_BUILDING} {
		for _, b := range directory.Builds(state) {
			listed[b.Spec.GetImage().GetId()], listed[b.Base.GetId()] = true, true
		}
	}
	delete(listed, "")
	return listed
}

// gatherImages fetches what other regions have built, ahead of the first create.
func (l *leader) gatherImages() {
	fetches := l.newChores(maxImageFetches)
	defer fetches.finish()
	var listed map[string]bool
	for l.ctx.Err() == nil {
		changed, directory, before, wait := l.directory.Changed(), l.directory.Current(), listed, imageRetry
		listed = l.listedImages()
		for id := range before {
			if !listed[id] {
				l.garbage.notice()
			}
		}
		for t, b := range directory.Builds(directorypb.Build_STATE_READY) {
			image := b.Spec.GetImage()
			if id := image.GetId(); id != "" && directory.Allows(t.Tenant, nil, l.cfg.Region.Name) && !l.hasImage(l.images.get(id)) {
				wait = tick
				fetches.try("fetching "+id, func() {
					if err := l.awaitImage(l.ctx, image); err != nil && l.ctx.Err() == nil {
						l.cfg.Logger.Warn("fetching a template's image; it is tried again", "image", id, "error", err)
						l.sleep(imageRetry)
					}
				})
			}
		}
		select {
		case <-l.ctx.Done():
		case <-changed:
		case <-time.After(wait):
		}
	}
}

// holdImage returns once the store has a new sandbox's image, and keeps it there until release.
func (c *creation) holdImage(ctx context.Context) (release func(), _ error) {
	image := c.shape.GetImage()
	release = c.pinImage(image)
	if !c.lastResort && image != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, imageWait)
		defer cancel()
	}
	if err := c.awaitImage(ctx, image); err != nil {
		release()
		return nil, unavailable("template %s has not reached this region yet: %v", c.req.TemplateId, err)
	}
	return release, nil
}

// pinImage takes nil too.
func (l *leader) pinImage(image *directorypb.Image) (unpin func()) {
	if image == nil {
		return func() {}
	}
	l.garbage.pin(image.Id)
	return func() { l.garbage.unpin(image.Id) }
}

// awaitImage returns nil once the store has an image, or if there is none. A fetch
// outlasts ctx.
func (l *leader) awaitImage(ctx context.Context, image *directorypb.Image) error {
	if image == nil {
		return nil
	}
	var attempt *imageAttempt
	l.images.edit(image.Id, func(m *imageMemo) {
		if !l.hasImage(*m) && m.attempt == nil {
			m.attempt = &imageAttempt{done: make(chan struct{})}
			go l.attemptImage(image, m.attempt)
		}
		attempt = m.attempt
	})
	if attempt == nil {
		return nil
	}
	select {
	case <-attempt.done:
		return attempt.err
	case <-ctx.Done():
		return errStillFetching
	}
}

func (l *leader) attemptImage(image *directorypb.Image, attempt *imageAttempt) {
	defer l.pinImage(image)()
	found := imageMemo{storeID: l.record.StoreID()}
	attempt.err = l.fetchImage(l.ctx, image, nil)
	for _, region := range l.nearestOthers() {
		if attempt.err == nil {
			break
		}
		if region.Absent() || !l.mayHold(region.Name(), image.Tenant) {
			continue
		}
		if source, err := callPeer(l.ctx, l, region.Name(), image, schedulerpb.SchedulerClient.OfferImage); err == nil && source.Ticket != "" {
			attempt.err = l.fetchImage(l.ctx, image, source)
		}
	}
	if attempt.err != nil {
		found.storeID = ""
	}
	l.images.edit(image.Id, func(m *imageMemo) { *m = found })
	close(attempt.done)
}

// fetchImage only looks, if source is nil.
func (l *leader) fetchImage(ctx context.Context, image *directorypb.Image, source *nodepb.Source) error {
	node, err := l.storeReader("")
	if err == nil {
		_, err = l.complete(ctx, node, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_FetchImage{FetchImage: &nodepb.FetchImage{Image: image, Source: source}}})
	}
	return err
}

// storeReader returns a node that can read the store: the one named, if it can.
func (l *leader) storeReader(preferred string) (string, error) {
	members := l.members()
	if len(members) == 0 {
		return "", unavailable("no node of region %s can read its store", l.cfg.Region.Name)
	}
	if slices.Contains(members, preferred) && l.loans.get(preferred).failing.IsZero() {
		return preferred, nil
	}
	return members[rand.IntN(len(members))], nil
}

func (s *scheduler) OfferImage(ctx context.Context, image *directorypb.Image) (*nodepb.Source, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	region, directory := identity.Caller(ctx).Region, l.directory.Current()
	// A region that the tenant is leaving learns that the image is safe here, and gets no ticket.
	isLeaving := slices.Contains(directory.Regions[region].GetLeaving(), image.Tenant)
	mayHave := directory.Tenants[image.Tenant] != nil && l.mayHold(region, image.Tenant) && directory.Allows(image.Tenant, nil, region)
	if parts.IsImage(image) {
		mayHave, isLeaving = true, false
	}
	if !mayHave && !isLeaving || !directorypb.IsImageID(image.Id) {
		return nil, unavailable("the image may not be there")
	}
	if err := l.fetchImage(l.ctx, image, nil); err != nil {
		return nil, err
	}
	if isLeaving {
		return &nodepb.Source{}, nil
	}
	return l.offerStored(ctx, "", nodepb.RefOf(image), region)
}

// spareImages takes the images and the parts that are needed out of what is to be discarded.
func (l *leader) spareImages(discard []*nodepb.StoredRef) []*nodepb.StoredRef {
	discard = l.parts().spare(l.spareBuilt(discard))
	for _, ref := range discard {
		l.images.take(ref.Id)
	}
	return discard
}

// spareBuilt is spareImages, for those of tenants' templates.
func (l *leader) spareBuilt(discard []*nodepb.StoredRef) []*nodepb.StoredRef {
	isImage := func(ref *nodepb.StoredRef) bool { return directorypb.IsImageID(ref.Id) && !parts.IsID(ref.Id) }
	spare := func() {
		l.garbage.mu.Lock() // as in isNeeded
		defer l.garbage.mu.Unlock()
		listed, used := l.listedImages(), l.record.Images()
		discard = slices.DeleteFunc(discard, func(ref *nodepb.StoredRef) bool {
			return isImage(ref) && (listed[ref.Id] || used[ref.Id] || l.garbage.pinned[ref.Id] > 0)
		})
	}
	if !slices.ContainsFunc(discard, isImage) {
		return discard
	}
	spare()
	if !slices.ContainsFunc(discard, isImage) {
		return discard
	}
	// A directory that is behind may not know of a build whose only image this is.
	if l.hasNodeAhead() || l.change(l.ctx, &directorypb.Change{Kind: &directorypb.Change_Barrier{Barrier: true}}) != nil {
		return slices.DeleteFunc(discard, isImage)
	}
	spare()
	return discard
}

// hasNodeAhead reports whether a node has had a later directory than this scheduler has.
// The federation itself may then have gone back in time.
func (l *leader) hasNodeAhead() bool {
	version := l.directory.Current().Version
	return slices.ContainsFunc(l.fleet.Nodes(), func(node placement.Node) bool { return node.Report.CatalogueVersion > version })
}

// holdsLastImage reports whether a sandbox's end may leave its image unused.
func (l *leader) holdsLastImage(s *state.Sandbox) bool {
	if s.Image == "" {
		return false
	}
	builds := l.directory.Current().OwnTemplate(s.Tenant, s.TemplateId).GetBuilds()
	return !slices.ContainsFunc(builds, func(b *directorypb.Build) bool {
		return b.State == directorypb.Build_STATE_READY && b.Spec.GetImage().GetId() == s.Image
	})
}
