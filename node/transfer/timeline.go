package transfer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/timelinepb"
)

// A timeline goes to another region with its sandbox's snapshot. The steps that it has inherited go too, and
// all of them make one log there. Only the steps that this log lacks are sent.

// stepsAtOnce makes up for the time that a request takes between regions.
const stepsAtOnce = 8

// stepOnOffer returns the step that a request names, or false if it names none.
func stepOnOffer(o *nodepb.Offer, r *http.Request) (store.StepRef, bool) {
	query := r.URL.Query()
	number, err := strconv.ParseUint(query.Get(nodepb.StepQuery), 10, 64)
	parent, _ := strconv.ParseUint(query.Get(nodepb.ParentQuery), 10, 64) // a wrong one finds no step
	log := store.Log{Tenant: o.Ref.GetTenant(), Key: o.Timeline.KeyOf(number)}
	return store.StepRef{Log: log, Number: number, Parent: parent}, err == nil && o.Timeline != nil
}

// serveSteps answers at nodepb.StepsPath.
func (s *Service) serveSteps(ctx context.Context, w http.ResponseWriter, r *http.Request, o *nodepb.Offer) {
	answer, err := archive.Bounded(ctx, func() (proto.Message, error) {
		if step, ok := stepOnOffer(o, r); ok {
			return s.readStep(ctx, o, step)
		}
		return s.listSteps(ctx, o)
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	data, _ := proto.Marshal(answer) // it has been read as one
	_, _ = w.Write(data)
}

func (s *Service) listSteps(ctx context.Context, o *nodepb.Offer) (*timelinepb.Listing, error) {
	steps, err := s.archive.Store.Timelines().List(ctx, o.Ref.GetTenant(), o.Timeline)
	listing := &timelinepb.Listing{}
	for _, step := range steps {
		listing.Steps = append(listing.Steps, &timelinepb.Step{Number: step.Number, Parent: step.Parent})
	}
	return listing, err
}

// readStep gives what is left of a damaged step, which must not keep its sandbox from a move or a standby.
func (s *Service) readStep(ctx context.Context, o *nodepb.Offer, step store.StepRef) (*timelinepb.Whole, error) {
	whole, err := s.archive.Store.Timelines().ReadWhole(ctx, step)
	if errors.Is(err, store.ErrCorrupt) {
		return &timelinepb.Whole{Entry: step.Damaged()}, nil
	}
	if err == nil && whole.Entry.NoCheckpoint == "" && !o.Timeline.Thinning.Keeps(step.Number) {
		whole.Entry.NoCheckpoint = timelinepb.Thinned
	}
	return whole, err
}

// receiveTimeline gives a log the steps on offer that it lacks.
func (s *Service) receiveTimeline(ctx context.Context, req *nodepb.Receive) error {
	log := store.Log{Tenant: req.Tenant, Key: req.TimelineKey}
	offered := &timelinepb.Listing{}
	if err := s.askForMessage(ctx, req.Source, nodepb.StepsPath, offered); err != nil {
		return err
	}
	stored, err := archive.Bounded(ctx, func() ([]store.StepRef, error) {
		return s.archive.Store.Timelines().List(ctx, log.Tenant, timelinepb.New(log.Key))
	})
	if err != nil {
		return err
	}
	has := map[uint64]bool{}
	for _, step := range stored {
		has[step.Number] = true
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(stepsAtOnce)
	for _, step := range offered.Steps {
		if !has[step.Number] {
			ref := store.StepRef{Log: log, Number: step.Number, Parent: step.Parent}
			group.Go(func() error { return s.receiveStep(ctx, req.Source, ref) })
		}
	}
	return group.Wait()
}

func (s *Service) receiveStep(ctx context.Context, source *nodepb.Source, step store.StepRef) error {
	query := fmt.Sprintf("?%s=%d&%s=%d", nodepb.StepQuery, step.Number, nodepb.ParentQuery, step.Parent)
	whole := &timelinepb.Whole{}
	if err := s.askForMessage(ctx, source, nodepb.StepsPath+query, whole); err != nil {
		return err
	}
	copyCheckpoint := func() error {
		_, _, err := s.copyWithImage(ctx, source, query, step.Checkpoint(step.Number), true)
		return err
	}
	if whole.Entry.GetNoCheckpoint() == "" && copyCheckpoint() != nil {
		// It may be damaged, or have been thinned out meanwhile. It is given up only if the other region answers.
		if err := copyCheckpoint(); err != nil {
			if err := s.askForMessage(ctx, source, nodepb.StepsPath+query, whole); err != nil {
				return err
			}
			why := strings.ToValidUTF8(fmt.Sprintf("it could not be copied from region %s: %.500s", source.Region, err), "")
			whole.Entry = &timelinepb.Entry{Step: whole.Entry.GetStep(), NoCheckpoint: why}
		}
	}
	return archive.BoundedErr(ctx, func() error {
		return s.archive.Store.Timelines().Put(ctx, step.Log, whole.Entry, whole.Diff)
	})
}
