package pool

import (
	"context"
	"fmt"
	"io"
	"slices"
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
	minBackoff = time.Second
	maxBackoff = 10 * time.Minute
	// maxPreparing is for tenants' templates, whose start commands may mostly wait.
	maxPreparing = 8
)

// prepareNext starts on templates that lack a snapshot. For the operator's, one at a
// time is enough. Templates of the same spec share theirs.
func (r *refiller) prepareNext(now time.Time) {
	if r.needsPrune && !r.pruning {
		r.needsPrune = false
		r.pruning = true
		keep := r.snapshotNames()
		r.jobs.Go(func() { r.prune(keep) })
	}
	for _, e := range r.unprepared(now) {
		isTenants := e.built != nil
		if !r.canPrepareAnother(isTenants) {
			continue
		}
		name := r.cfg.Host.SnapshotName(e.template.Spec)
		if _, busy := r.preparing[name]; busy || name == r.removing {
			continue
		}
		r.preparing[name] = isTenants
		if e.wanted != nil {
			e.wanted.isBegun = true
		}
		r.jobs.Go(func() { r.prepare(e, name) })
	}
}

// unprepared returns the entries that are due for a snapshot. Those that were asked for come first, in turn.
func (r *refiller) unprepared(now time.Time) []*entry {
	var wanted, others []*entry
	for _, e := range r.entries {
		switch {
		case e.snapshot != nil:
		case e.wanted != nil:
			wanted = append(wanted, e)
		case !now.Before(e.retryAt):
			others = append(others, e)
		}
	}
	slices.SortFunc(wanted, func(a, b *entry) int { return a.wanted.madeAt.Compare(b.wanted.madeAt) })
	return append(wanted, others...)
}

func (r *refiller) canPrepareAnother(isTenants bool) bool {
	alike := 0
	for _, other := range r.preparing {
		if other == isTenants {
			alike++
		}
	}
	if isTenants {
		return alike < maxPreparing
	}
	return alike == 0
}

func (r *refiller) prepare(e *entry, name string) {
	r.mu.Lock()
	template, built := e.template, e.built
	output := io.Discard
	if e.wanted != nil {
		output = e.wanted.output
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
	defer r.wakeRefiller()
	delete(r.preparing, name)
	if r.entries[template.Id] != e { // it has been removed meanwhile
		r.needsPrune = true
	}
	e.answer(err)
	if err != nil {
		r.cfg.Logger.Error("preparing a template", "template", template.Id, "error", err)
		e.backoff = min(max(2*e.backoff, minBackoff), maxBackoff)
		if built == nil {
			e.backoff = snapshotRetry
		}
		e.retryAt = time.Now().Add(e.backoff)
		e.problem = strings.ToValidUTF8(fmt.Sprintf("%.300s", err), "")
		return
	}
	r.cfg.Logger.Info("template is ready", "template", template.Id,
		"memory_mb", snapshot.MemoryMb, "took", time.Since(began))
	e.snapshot = snapshot
	e.problem = ""
	e.backoff = 0
	e.retryAt = time.Time{}
	r.cfg.Changed()
}
