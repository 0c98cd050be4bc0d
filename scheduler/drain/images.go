package drain

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// maxHandovers leaves the link between regions to the sandboxes that are moving.
	maxHandovers = 2
	// roundTime is how long a round goes on starting handovers. A drain has at most one round in that time.
	roundTime = 5 * time.Second
	// handoverTimeout allows for a large image. The copying outlasts it, and the next round asks again.
	handoverTimeout = 10 * time.Minute
)

// An ImageHandover sees to it that another region has each of templates' images that may be only
// here, before the region is emptied. It is safe for concurrent use.
type ImageHandover struct {
	Term  *term.Term
	Peers *peers.Peers
	Store *storage.Store

	keepers  term.Map[string]              // the region that has said that it has an image, by the image's ID
	progress atomic.Pointer[drainProgress] // nil until a drain has had its first round
}

type drainProgress struct {
	left  int
	stuck map[string]string
}

// A soleImage is in this region's store, and is not known to be in another's.
type soleImage struct {
	image *directorypb.Image
	// These name a build that has it.
	template, buildID string
	// problem says why the last attempt to hand it over has failed, if it has.
	problem string
}

func (s *soleImage) describe() string {
	return fmt.Sprintf("a template, %s, whose image no other region is known to have yet: %s", s.template, s.problem)
}

// Run hands images over whenever an operator drains the region, until the term ends.
func (h *ImageHandover) Run() {
	for h.Term.Sleep(term.Tick) {
		if !h.isDrainedByOperator() {
			h.progress.Store(nil)
			continue
		}
		began := time.Now()
		progress := &drainProgress{stuck: map[string]string{}}
		for _, sole := range h.handOver(h.mayLeave(h.Term.Directory.Templates().All())) {
			progress.left++
			if sole.problem != "" && len(progress.stuck) < api.MaxStuck {
				progress.stuck[sole.buildID] = fmt.Sprintf("tenant %s has %s", sole.image.Tenant, sole.describe())
			}
		}
		h.progress.Store(progress)
		h.Term.Sleep(roundTime - time.Since(began)) // each round lists the store
	}
}

// isDrainedByOperator is false for a drill, after which the region stays.
func (h *ImageHandover) isDrainedByOperator() bool {
	operator := h.Term.Record.OperatorState()
	return operator.Draining && operator.DrainingUntilUnixMs == 0
}

// Left returns how many images a drain has yet to hand over, and why some of them have failed.
func (h *ImageHandover) Left() (left int, stuck map[string]string) {
	if !h.isDrainedByOperator() {
		return 0, nil
	}
	if progress := h.progress.Load(); progress != nil {
		return progress.left, progress.stuck
	}
	return h.Term.Directory.Templates().Usage().Templates, nil
}

// AtRisk returns how many images may be lost with the region's store.
func (h *ImageHandover) AtRisk(ctx context.Context) int {
	return len(h.findSole(ctx, h.Term.Directory.Templates().All()))
}

// mayLeave passes over the templates of tenants that may use no other region.
func (h *ImageHandover) mayLeave(all iter.Seq[*directorypb.OwnTemplate]) iter.Seq[*directorypb.OwnTemplate] {
	return func(yield func(*directorypb.OwnTemplate) bool) {
		for t := range all {
			if len(h.otherRegions(t.Tenant)) > 0 && !yield(t) {
				return
			}
		}
	}
}

// otherRegions returns those that a tenant may use, nearest first.
func (h *ImageHandover) otherRegions(tenant string) []string {
	directory := h.Term.Directory.Current()
	return slices.DeleteFunc(h.Peers.NearestNames(), func(name string) bool {
		return !directory.Allows(tenant, nil, name)
	})
}

// mayKeep reports whether a region is one that a tenant's images are safe in.
func (h *ImageHandover) mayKeep(name, tenant string) bool {
	region := h.Peers.Get(name)
	if region == nil || h.Peers.IsDown(name) || !h.Term.Directory.Current().Allows(tenant, nil, name) {
		return false
	}
	status, _ := region.Status()
	return !status.GetOperatorState().GetDraining()
}

// findSole returns the images of some templates that are not known to be safe in another region.
func (h *ImageHandover) findSole(ctx context.Context, templates iter.Seq[*directorypb.OwnTemplate]) []*soleImage {
	var found []*soleImage
	seen := map[string]bool{}
	for t := range templates {
		for _, b := range t.Builds {
			image := b.Spec.GetImage()
			if b.State != directorypb.Build_STATE_READY || image == nil || seen[image.Id] {
				continue
			}
			seen[image.Id] = true
			if !h.mayKeep(h.keepers.Get(image.Id), t.Tenant) {
				h.keepers.Delete(image.Id)
				found = append(found, &soleImage{image: image, template: t.Name, buildID: b.Id})
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	stored, err := h.Store.List(ctx)
	if err != nil {
		return found // any of them may be here
	}
	return slices.DeleteFunc(found, func(sole *soleImage) bool { return stored[sole.image.Id] == nil })
}

// handOver works for one round on the images of some templates, and returns those that are left.
func (h *ImageHandover) handOver(templates iter.Seq[*directorypb.OwnTemplate]) []*soleImage {
	all := h.findSole(h.Term.Context(), templates)
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] }) // so that failures hold up no other
	var group errgroup.Group
	group.SetLimit(maxHandovers)
	began := time.Now()
	for _, sole := range all {
		if time.Since(began) > roundTime {
			break
		}
		group.Go(func() error {
			sole.problem = h.findKeeper(sole.image)
			return nil
		})
	}
	_ = group.Wait() // none fails
	return slices.DeleteFunc(all, func(sole *soleImage) bool { return h.keepers.Get(sole.image.Id) != "" })
}

// findKeeper looks for a region that has an image, and otherwise has the nearest fetch it.
func (h *ImageHandover) findKeeper(image *directorypb.Image) (problem string) {
	ctx, cancel := context.WithTimeout(h.Term.Context(), handoverTimeout)
	defer cancel()
	regions := slices.DeleteFunc(h.otherRegions(image.Tenant), func(name string) bool {
		return !h.mayKeep(name, image.Tenant)
	})
	problem = "none of the tenant's other regions is in service"
	for _, fetch := range []bool{false, true} {
		for _, region := range regions {
			req := &schedulerpb.KeepImageRequest{Image: image, Fetch: fetch}
			_, err := peers.Call(ctx, h.Peers, region, req, schedulerpb.SchedulerClient.KeepImage)
			if err == nil {
				h.keepers.Set(image.Id, region)
				return ""
			}
			problem = failure.Message(err)
		}
	}
	return problem
}
