package pool

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"skerry.dev/skerry/node/instance"
)

const (
	// snapshotTimeout allows for a microVM that loads pandas under nested virtualisation.
	snapshotTimeout = 10 * time.Minute
	snapshotRetry   = 10 * time.Second
	// A tenant's template fails at first if its image is still on its way, and for good
	// if its start command does.
	minSetback, maxSetback = time.Second, 10 * time.Minute
	// maxPreparing is for tenants' templates, whose start commands may mostly wait.
	maxPreparing = 8
)

// prepareNext starts on templates that lack a snapshot. For the operator's, one at a
// time is enough. Templates of the same shape share theirs.
func (r *refiller) prepareNext(now time.Time) {
	if r.untidy && !r.pruning && len(r.preparing) == 0 {
		r.prune()
	}
	for _, s := range r.shelves {
		if r.pruning || s.snapshot != nil || s.wanted == nil && now.Before(s.retryAt) {
			continue
		}
		name, alike := r.cfg.Host.SnapshotName(s.template.Spec), 0
		for _, isBuilt := range r.preparing {
			if isBuilt == (s.built != nil) {
				alike++
			}
		}
		if _, busy := r.preparing[name]; !busy && (alike == 0 || s.built != nil && alike < maxPreparing) {
			r.preparing[name] = s.built != nil
			r.jobs.Go(func() { r.prepare(s, name) })
		}
	}
}

func (r *refiller) prune() {
	r.untidy, r.pruning = false, true
	keep := map[string]bool{}
	for _, s := range r.shelves {
		keep[r.cfg.Host.SnapshotName(s.template.Spec)] = true
	}
	r.jobs.Go(func() {
		if err := r.cfg.Host.PruneSnapshots(keep); err != nil {
			r.cfg.Logger.Error("removing old snapshots", "error", err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.pruning = false
		r.nudge()
	})
}

func (r *refiller) prepare(s *shelf, name string) {
	r.mu.Lock()
	template, built, output := s.template, s.built, io.Discard
	if s.wanted != nil {
		output = s.wanted.output
	}
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(r.ctx, snapshotTimeout)
	defer cancel()
	began := time.Now()
	var snapshot *instance.Snapshot
	var err error
	if built == nil {
		snapshot, err = r.cfg.Host.Snapshot(ctx, template.Spec)
	} else {
		snapshot, err = r.cfg.Host.SnapshotBuilt(ctx, built, output)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.nudge()
	delete(r.preparing, name)
	s.answer(err)
	if err != nil {
		r.cfg.Logger.Error("preparing a template", "template", template.Id, "error", err)
		s.setback = min(max(2*s.setback, minSetback), maxSetback)
		if built == nil {
			s.setback = snapshotRetry
		}
		s.retryAt = time.Now().Add(s.setback)
		s.problem = strings.ToValidUTF8(fmt.Sprintf("%.300s", err), "")
		return
	}
	r.cfg.Logger.Info("template is ready", "template", template.Id, "memory_mb", snapshot.MemoryMb, "took", time.Since(began))
	s.snapshot, s.problem, s.setback, s.retryAt = snapshot, "", 0, time.Time{}
	r.cfg.Changed()
}
