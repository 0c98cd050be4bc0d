package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/timelinepb"
)

// timelinesPrefix is followed by TENANT/KEY/, and then by NUMBER-PARENT.step or NUMBER.diff. So one
// listing shows all of a log's branches.
const timelinesPrefix = "timelines/"

// Timelines has the steps of sandboxes' timelines, in logs. Their checkpoints are snapshots like any other.
type Timelines struct{ objects *objectStore }

// A Log names one sandbox's steps in this store.
type Log struct{ Tenant, Key string }

func (l Log) folder() string { return timelinesPrefix + l.Tenant + "/" + l.Key + "/" }

func (l Log) check() error { return checkRef(&nodepb.StoredRef{Tenant: l.Tenant, Id: l.Key}) }

// Checkpoint names the snapshot that was taken after a step.
func (l Log) Checkpoint(step uint64) *nodepb.StoredRef {
	return &nodepb.StoredRef{Tenant: l.Tenant, Id: timelinepb.CheckpointID(l.Key, step)}
}

// A StepRef names a step in the store.
type StepRef struct {
	Log
	Number, Parent uint64
}

func (s StepRef) entryName() string {
	return fmt.Sprintf("%s%d-%d.step", s.folder(), s.Number, s.Parent)
}

func (s StepRef) diffName() string { return fmt.Sprintf("%s%d.diff", s.folder(), s.Number) }

// Damaged returns what stands for a step whose entry is corrupt.
func (s StepRef) Damaged() *timelinepb.Entry {
	const why = "the store's copy of this step is corrupt"
	return &timelinepb.Entry{Step: &timelinepb.Step{Number: s.Number, Parent: s.Parent, Error: why}, NoCheckpoint: why}
}

// stepIn returns the step that an object belongs to, and whether the object is its entry. Only then is the
// parent known. ok is false for a name that is not ours.
func stepIn(name string) (step StepRef, isEntry, ok bool) {
	path := strings.Split(strings.TrimPrefix(name, timelinesPrefix), "/")
	if len(path) != 3 {
		return step, false, false
	}
	step.Log = Log{Tenant: path[0], Key: path[1]}
	_, _ = fmt.Sscanf(path[2], "%d-%d", &step.Number, &step.Parent) // the comparisons below tell
	isEntry = name == step.entryName()
	return step, isEntry, step.check() == nil && (isEntry || name == step.diffName())
}

func byNumber(a, b StepRef) int { return cmp.Compare(a.Number, b.Number) }

// Put stores a step, and returns once that outlasts a power cut. diff may be nil.
func (t Timelines) Put(ctx context.Context, log Log, entry *timelinepb.Entry, diff *timelinepb.Diff) error {
	if err := errors.Join(log.check(), t.objects.identity.verifyLately(ctx)); err != nil {
		return t.objects.explain(err)
	}
	return t.objects.explain(t.write(ctx, log, entry, diff))
}

func (t Timelines) write(ctx context.Context, log Log, entry *timelinepb.Entry, diff *timelinepb.Diff) error {
	ref := StepRef{Log: log, Number: entry.GetStep().GetNumber(), Parent: entry.GetStep().GetParent()}
	entry = &timelinepb.Entry{
		Format: timelinepb.Format, Step: entry.GetStep(), NoCheckpoint: entry.GetNoCheckpoint(),
		HasDiff: len(diff.GetPatch()) > 0,
	}
	if entry.HasDiff {
		stored := &timelinepb.StoredDiff{Format: timelinepb.Format, Diff: diff}
		if _, err := t.objects.writeMessage(ctx, ref.diffName(), stored); err != nil {
			return err
		}
	}
	_, err := t.objects.writeMessage(ctx, ref.entryName(), entry)
	return err
}

// List returns the steps of a timeline, from all of its logs, in order. Step 0 is among them.
func (t Timelines) List(ctx context.Context, tenant string, of *timelinepb.Timeline) (steps []StepRef, _ error) {
	if err := t.objects.identity.verifyLately(ctx); err != nil {
		return nil, t.objects.explain(err)
	}
	for _, part := range of.GetLogs() {
		log := Log{Tenant: tenant, Key: part.Key}
		if err := log.check(); err != nil {
			return nil, err
		}
		err := t.objects.bucket.List(ctx, log.folder(), func(name string) error {
			if step, isEntry, ok := stepIn(name); ok && isEntry && of.KeyOf(step.Number) == log.Key {
				steps = append(steps, step)
			}
			return nil
		})
		if err != nil {
			return nil, t.objects.explain(err)
		}
	}
	slices.SortFunc(steps, byNumber)
	return steps, nil
}

// Read returns the entries of some steps. One that is corrupt says so, and does not hide the others.
func (t Timelines) Read(ctx context.Context, steps ...StepRef) ([]*timelinepb.Entry, error) {
	entries := make([]*timelinepb.Entry, len(steps))
	err := t.objects.forEach(ctx, len(steps), func(ctx context.Context, i int) error {
		entries[i] = &timelinepb.Entry{}
		err := t.objects.readMessage(ctx, steps[i].entryName(), entries[i], timelinepb.Format)
		if errors.Is(err, ErrCorrupt) {
			entries[i] = steps[i].Damaged()
			return nil
		}
		return err
	})
	return entries, t.objects.explain(err)
}

// ReadWhole returns a step with its diff.
func (t Timelines) ReadWhole(ctx context.Context, step StepRef) (*timelinepb.Whole, error) {
	entry, stored := &timelinepb.Entry{}, &timelinepb.StoredDiff{}
	err := t.objects.readMessage(ctx, step.entryName(), entry, timelinepb.Format)
	if err == nil && entry.HasDiff {
		err = t.objects.readMessage(ctx, step.diffName(), stored, timelinepb.Format)
	}
	if err != nil {
		return nil, t.objects.explain(err)
	}
	return &timelinepb.Whole{Entry: entry, Diff: stored.Diff}, nil
}

// Bytes returns what a timeline's steps and diffs take, by the keys of their logs.
func (t Timelines) Bytes(ctx context.Context, tenant string, of *timelinepb.Timeline) (map[string]int64, error) {
	bytes := map[string]int64{}
	for _, part := range of.GetLogs() {
		entries, err := t.objects.scan(ctx, Log{Tenant: tenant, Key: part.Key}.folder())
		if err != nil {
			return nil, t.objects.explain(err)
		}
		for _, entry := range entries {
			if step, _, ok := stepIn(entry.Name); ok && of.KeyOf(step.Number) == part.Key {
				bytes[part.Key] += entry.Size
			}
		}
	}
	return bytes, nil
}

// each visits every object of the logs under a prefix.
func (t Timelines) each(ctx context.Context, prefix string, visit func(name string, of StepRef, isEntry bool)) error {
	return t.objects.bucket.List(ctx, prefix, func(name string) error {
		if step, isEntry, ok := stepIn(name); ok {
			visit(name, step, isEntry)
		}
		return nil
	})
}

// refs lists each log as if it were a snapshot, so that a leader can have it discarded.
func (t Timelines) refs(ctx context.Context) (refs []*nodepb.StoredRef, _ error) {
	last := map[Log]uint64{}
	err := t.each(ctx, timelinesPrefix, func(_ string, step StepRef, _ bool) {
		last[step.Log] = max(last[step.Log], step.Number)
	})
	for log, step := range last {
		refs = append(refs, &nodepb.StoredRef{Tenant: log.Tenant, Id: timelinepb.LogID(log.Key, 0), LastStep: step})
	}
	return refs, err
}

// discard deletes the steps that a ref names, if it has a timelinepb.LogID.
func (t Timelines) discard(ctx context.Context, ref *nodepb.StoredRef) error {
	key, from, ok := timelinepb.ParseLogID(ref.Id)
	if !ok {
		return nil
	}
	folder := Log{Tenant: ref.Tenant, Key: key}.folder()
	var names []string
	err := t.each(ctx, folder, func(name string, step StepRef, _ bool) {
		if step.Number >= from {
			names = append(names, name)
		}
	})
	if err == nil {
		err = t.objects.bucket.DeleteAll(ctx, names)
	}
	if err == nil && from == 0 {
		t.objects.bucket.Prune(folder)
	}
	return err
}

// all returns the steps of every log.
func (t Timelines) all(ctx context.Context) (map[StepRef]bool, error) {
	steps := map[StepRef]bool{}
	err := t.each(ctx, timelinesPrefix, func(_ string, step StepRef, isEntry bool) {
		if isEntry {
			steps[step] = true
		}
	})
	return steps, t.objects.explain(err)
}

// copySteps gives the target those of some steps that it lacks. They were listed before the snapshots
// were, so their checkpoints have been copied.
func (c *storeCopier) copySteps(ctx context.Context, steps map[StepRef]bool) error {
	from, to := c.from.Timelines(), c.to.Timelines()
	there, err := to.all(ctx)
	if err != nil {
		return err
	}
	for step := range steps {
		if there[step] && !c.opts.Recheck {
			continue
		}
		if _, err := to.ReadWhole(ctx, step); err == nil {
			continue
		}
		whole, err := from.ReadWhole(ctx, step)
		switch {
		case errors.Is(err, fs.ErrNotExist): // it has been deleted meanwhile
		case errors.Is(err, ErrCorrupt):
			c.result.Damaged[step.Tenant+"/"+timelinepb.LogID(step.Key, step.Number)] = err.Error()
		case err != nil:
			return err
		default:
			if err := to.write(ctx, step.Log, whole.Entry, whole.Diff); err != nil {
				return to.objects.explain(err)
			}
		}
	}
	return nil
}
