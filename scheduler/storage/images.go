package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// maxPrefetches and maxImageCopies leave the link between regions to checkpoints.
	maxPrefetches  = 2
	maxImageCopies = 8
)

// ErrStillFetching means that a caller has stopped waiting for an image.
var ErrStillFetching = errors.New("it is on its way")

// Images brings a template's image to the store once the region needs it: for a create, a build or
// a pool. A snapshot that arrives brings its own. The store then keeps the image while a build, a
// sandbox or a snapshot names it, so deleting a template harms none of those. Images is safe for
// concurrent use.
type Images struct {
	term   *term.Term
	nodes  *nodes.Client
	peers  *peers.Peers
	pins   *Pins
	known  term.Map[imageStatus] // by ID
	copies chan struct{}         // a token for each built image that is coming from another region
}

type imageStatus struct {
	storeID string      // of the store that it was found in, or empty
	fetch   *imageFetch // nil unless one is under way
}

// An imageFetch looks for an image, and copies it from another region if need be.
type imageFetch struct {
	done chan struct{} // closed once err is set
	err  error
}

func (im *Images) isInStore(status imageStatus) bool {
	return status.storeID != "" && status.storeID == im.term.Record.StoreID()
}

// has goes by what this leader has seen of the store.
func (im *Images) has(id string) bool { return im.isInStore(im.known.Get(id)) }

// setSeenIn notes which store an image was seen in, or with "" that it was not.
func (im *Images) setSeenIn(id, storeID string) {
	im.known.Edit(id, func(status *imageStatus) { status.storeID = storeID })
}

func (im *Images) forget(id string) { im.known.Delete(id) }

// Run fetches the images of pools, and notices those that are no longer listed, until the term ends.
func (im *Images) Run() {
	fetches := im.term.NewWorkers(maxPrefetches)
	listed := im.term.Directory.Templates()
	for {
		changed := im.term.Directory.Changed()
		before := listed
		listed = im.term.Directory.Templates()
		if !listed.KeepsImagesOf(before) {
			im.pins.NoteGarbage()
		}
		wait := storeRetry
		for _, image := range im.lacking() {
			wait = term.Tick
			fetches.Try(image.Id, func() { im.prefetch(image) })
		}
		if !im.term.SleepUntil(changed, wait) {
			return
		}
	}
}

// lacking returns the images of the pools that nodes are to keep here, which have not been seen in the store.
func (im *Images) lacking() (images []*directorypb.Image) {
	directory := im.term.Directory.Current()
	for template := range im.term.Directory.Templates().Pooled() {
		build := template.Tagged(directorypb.DefaultTag)
		image := build.GetSpec().GetImage()
		hasPoolHere := build.GetPoolSize() > 0 && directory.Allows(template.Tenant, nil, im.term.Region)
		if hasPoolHere && image != nil && !im.has(image.Id) {
			images = append(images, image)
		}
	}
	return images
}

func (im *Images) prefetch(image *directorypb.Image) {
	if err := im.Await(im.term.Context(), image); err != nil && !im.term.IsOver() {
		im.term.Logger.Warn("fetching a template's image; it is tried again", "image", image.Id, "error", err)
		im.term.Sleep(storeRetry)
	}
}

// Await returns nil once the store has an image, which may be nil. A fetch outlasts ctx.
func (im *Images) Await(ctx context.Context, image *directorypb.Image) error {
	if image == nil {
		return nil
	}
	var fetch *imageFetch
	im.known.Edit(image.Id, func(status *imageStatus) {
		if !im.isInStore(*status) && status.fetch == nil {
			status.fetch = &imageFetch{done: make(chan struct{})}
			started := status.fetch
			im.term.Go(func() { im.runFetch(image, started) })
		}
		fetch = status.fetch
	})
	if fetch == nil {
		return nil
	}
	select {
	case <-fetch.done:
		return fetch.err
	case <-ctx.Done():
		return ErrStillFetching
	}
}

// Find is Await, but fetches nothing.
func (im *Images) Find(ctx context.Context, image *directorypb.Image) error {
	if im.has(image.Id) {
		return nil
	}
	defer im.pins.PinImage(image).Release()
	storeID := im.term.Record.StoreID()
	if err := im.lookUp(ctx, image); err != nil {
		return err
	}
	im.setSeenIn(image.Id, storeID)
	return nil
}

func (im *Images) runFetch(image *directorypb.Image, fetch *imageFetch) {
	defer close(fetch.done)
	defer im.pins.PinImage(image).Release()
	storeID := im.term.Record.StoreID()
	fetch.err = im.fetchFromAnywhere(image)
	if fetch.err != nil {
		storeID = ""
	}
	im.known.Set(image.Id, imageStatus{storeID: storeID})
}

func (im *Images) fetchFromAnywhere(image *directorypb.Image) error {
	ctx := im.term.Context()
	lacking := im.lookUp(ctx, image)
	if lacking == nil {
		return nil
	}
	if !parts.IsImage(image) { // a failover may be waiting for a part
		select {
		case im.copies <- struct{}{}:
			defer func() { <-im.copies }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var failed error
	var outOfService []string
	for _, region := range im.peers.Nearest() {
		if !peers.MayHaveDataOf(im.term.Directory.Current(), region.Name(), image.Tenant) {
			continue
		}
		var source *nodepb.Source
		if !region.Absent() {
			source, _ = peers.Call(ctx, im.peers, region.Name(), image, schedulerpb.SchedulerClient.OfferImage)
		}
		if source.GetTicket() != "" {
			if failed = im.fetchFrom(ctx, image, source); failed == nil {
				return nil
			}
		} else if !region.Healthy() {
			outOfService = append(outOfService, region.Name())
		}
	}
	switch {
	case failed != nil || parts.IsImage(image):
		return cmp.Or(failed, lacking)
	case len(outOfService) > 0:
		return fmt.Errorf("its image may be only in a region that is out of service (%s); wait for that, or build it again",
			strings.Join(outOfService, ", "))
	default:
		return fmt.Errorf("no region's store gives its image; if that lasts, build it again (%s)", failure.Message(lacking))
	}
}

// lookUp returns nil if the store has an image.
func (im *Images) lookUp(ctx context.Context, image *directorypb.Image) error {
	return im.fetchFrom(ctx, image, nil)
}

func (im *Images) fetchFrom(ctx context.Context, image *directorypb.Image, source *nodepb.Source) error {
	node, err := im.nodes.StoreReader("")
	if err != nil {
		return err
	}
	fetch := &nodepb.FetchImage{Image: image, Source: source}
	_, err = im.nodes.CompleteJob(ctx, node, &nodepb.Job{Kind: &nodepb.Job_FetchImage{FetchImage: fetch}})
	return err
}

func isBuiltImage(ref *nodepb.StoredRef) bool {
	return directorypb.IsImageID(ref.Id) && !parts.IsID(ref.Id)
}

// spare takes the built images that are, or may be, needed out of what is to be discarded.
func (im *Images) spare(discard []*nodepb.StoredRef) []*nodepb.StoredRef {
	discard = im.spareKnown(discard)
	if !slices.ContainsFunc(discard, isBuiltImage) {
		return discard
	}
	// A directory that is behind may not know of a build whose only image this is.
	barrier := &directorypb.Change{Kind: &directorypb.Change_Barrier{Barrier: true}}
	if im.isAnyNodeAhead() || im.term.Directory.Apply(im.term.Context(), barrier) != nil {
		return slices.DeleteFunc(discard, isBuiltImage)
	}
	return im.spareKnown(discard)
}

func (im *Images) spareKnown(discard []*nodepb.StoredRef) []*nodepb.StoredRef {
	if !slices.ContainsFunc(discard, isBuiltImage) {
		return discard
	}
	im.pins.whileUnchanged(func(isPinned func(string) bool) {
		// A region keeps a listed image even if its tenant may no longer use it, as it may have the only copy.
		listed, used := im.term.Directory.Templates(), im.term.Record.Images()
		discard = slices.DeleteFunc(discard, func(ref *nodepb.StoredRef) bool {
			return isBuiltImage(ref) && (listed.NamesImage(ref.Id) || used[ref.Id] || isPinned(ref.Id))
		})
	})
	return discard
}

// isAnyNodeAhead reports whether a node has had a later directory than this scheduler has. The
// federation itself may then have gone back in time.
func (im *Images) isAnyNodeAhead() bool {
	version := im.term.Directory.Current().Version
	return slices.ContainsFunc(im.nodes.Fleet.Nodes(), func(node placement.Node) bool {
		return node.Report.CatalogueVersion > version
	})
}

// mayBeLastUser reports whether a sandbox's end may leave its image unused.
func (im *Images) mayBeLastUser(s *state.Sandbox) bool {
	if s.Image == "" {
		return false
	}
	template := im.term.Directory.Templates().Get(s.Tenant, s.TemplateId)
	return !slices.ContainsFunc(template.GetBuilds(), func(b *directorypb.Build) bool {
		return b.State == directorypb.Build_STATE_READY && b.Spec.GetImage().GetId() == s.Image
	})
}
