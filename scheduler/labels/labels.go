// Package labels keeps copies of a region's record in its store.
//
// A label is the record of one snapshot, or of one sandbox that has something in the store.
// The store thus says whose each pause and snapshot is, and how far the record had come. A
// record that has gone back in time takes up what is newer from there.
//
// Labels follow the record within a moment, but for periodic checkpoints. Nothing but such a recovery reads them.
package labels

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/scheduler/state"
)

// Format is the version of the labels that this build writes.
const Format = 1

const (
	// A batch of labels fits in one command to a node.
	maxBatch      = 256
	maxBatchBytes = 512 << 10
	maxReads      = 32
)

// watermarkKey is that of a label with nothing but the latest watermark. No sandbox or
// snapshot has so short an ID.
var watermarkKey = key{"skerry", "watermark"}

type key struct{ tenant, id string }

func (k key) ref() *nodepb.StoredRef { return &nodepb.StoredRef{Tenant: k.tenant, Id: k.id} }

// A Worker has some node of the region do a job, and fails unless that is done.
type Worker func(context.Context, *nodepb.Job) (*nodepb.Reply, error)

// A Writer is one leader's. It is safe for concurrent use.
type Writer struct {
	record *state.Store
	work   Worker
	// flushing has a token while labels are written, so that no older one overtakes a newer.
	flushing chan struct{}

	mu       sync.Mutex
	changed  map[key]bool // since their labels were written
	deferred map[key]bool // the same, in ways that can wait
}

// NewWriter returns one that knows of no change yet.
func NewWriter(record *state.Store, work Worker) *Writer {
	return &Writer{
		record:   record,
		work:     work,
		flushing: make(chan struct{}, 1),
		changed:  map[key]bool{},
		deferred: map[key]bool{},
	}
}

// Note says that a sandbox or a snapshot has been changed or removed.
func (w *Writer) Note(tenant, id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed[key{tenant, id}] = true
	delete(w.deferred, key{tenant, id})
}

// Defer is Note, for a change that can wait for NoteDeferred.
func (w *Writer) Defer(tenant, id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.deferred[key{tenant, id}] = true
}

// NoteDeferred notes all that has been deferred.
func (w *Writer) NoteDeferred() {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.Copy(w.changed, w.deferred)
	clear(w.deferred)
}

// Flush returns once the store has all that was noted before. It overwrites the store's
// watermark, so the caller has to have checked that.
func (w *Writer) Flush(ctx context.Context) error {
	select {
	case w.flushing <- struct{}{}:
		defer func() { <-w.flushing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	w.mu.Lock()
	due := w.changed
	w.changed = map[key]bool{}
	w.mu.Unlock()

	for len(due) > 0 {
		batch := w.nextBatch(due)
		job := &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_WriteLabels{WriteLabels: batch}}
		if _, err := w.work(ctx, job); err != nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			maps.Copy(w.changed, due)
			return err
		}
		for _, label := range batch.Labels {
			delete(due, key{label.Ref.Tenant, label.Ref.Id})
		}
	}
	return nil
}

func (w *Writer) nextBatch(due map[key]bool) *nodepb.WriteLabels {
	watermark := w.record.History().Watermark
	batch, size := &nodepb.WriteLabels{}, 0
	add := func(k key, data []byte) {
		batch.Labels = append(batch.Labels, &nodepb.WriteLabels_Label{Ref: k.ref(), Data: data})
		size += len(data)
	}
	add(watermarkKey, encode(&schedulerpb.Label{Watermark: watermark}))
	for k := range due {
		if len(batch.Labels) == maxBatch || size > maxBatchBytes {
			break
		}
		add(k, w.labelOf(k, watermark))
	}
	return batch
}

// labelOf returns nil if there should be none.
func (w *Writer) labelOf(k key, watermark int64) []byte {
	if s := w.record.Get(k.id); s.LastSaved() != nil {
		return OfSandbox(s, watermark)
	}
	if s := w.record.GetSnapshot(k.tenant, k.id); s.GetId() == k.id {
		return encode(&schedulerpb.Label{Watermark: watermark, Kind: &schedulerpb.Label_Snapshot{Snapshot: s}})
	}
	return nil
}

// Audit notes the labels that the store lacks, and those that it should not have. An earlier
// leader may have left such, and an earlier release wrote none.
func (w *Writer) Audit(ctx context.Context) error {
	listed, err := list(ctx, w.work)
	if err != nil {
		return err
	}
	expect := func(k key) {
		if !listed[k] {
			w.Note(k.tenant, k.id)
		}
		delete(listed, k)
	}
	for _, s := range w.record.All() {
		if s.LastSaved() != nil {
			expect(key{s.Tenant, s.Id})
		}
	}
	for _, s := range w.record.Snapshots(state.Any) {
		expect(key{s.Tenant, s.Id})
	}
	for k := range listed {
		w.Note(k.tenant, k.id)
	}
	return nil
}

// OfSandbox returns a sandbox's label, encoded.
func OfSandbox(s *state.Sandbox, watermark int64) []byte {
	return encode(&schedulerpb.Label{Watermark: watermark, Kind: &schedulerpb.Label_Sandbox{Sandbox: s}})
}

func encode(label *schedulerpb.Label) []byte {
	label.Format = Format
	data, _ := proto.Marshal(label) // its strings have been read as UTF-8
	return data
}

// Decode takes no data for a label that has nothing in it.
func Decode(data []byte) (*schedulerpb.Label, error) {
	label := &schedulerpb.Label{}
	if len(data) == 0 {
		return label, nil
	}
	return label, stored.DecodeWhole(data, label, Format)
}

// Watermark returns the latest that the store has been given, or zero.
func Watermark(ctx context.Context, work Worker) (int64, error) {
	label, err := read(ctx, work, watermarkKey)
	return label.GetWatermark(), err
}

// ReadAll returns those of all sandboxes and snapshots, in no order.
func ReadAll(ctx context.Context, work Worker) ([]*schedulerpb.Label, error) {
	listed, err := list(ctx, work)
	if err != nil {
		return nil, err
	}
	all := make([]*schedulerpb.Label, len(listed))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxReads)
	next := 0
	for k := range listed {
		i := next
		next++
		reads.Go(func() (err error) {
			all[i], err = read(ctx, work, k)
			return err
		})
	}
	return all, reads.Wait()
}

func read(ctx context.Context, work Worker, k key) (*schedulerpb.Label, error) {
	reply, err := work(ctx, &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_ReadLabel{ReadLabel: k.ref()}})
	if err != nil {
		return nil, err
	}
	label, err := Decode(reply.Label)
	if err != nil {
		return nil, fmt.Errorf("the label of %s/%s: %w", k.tenant, k.id, err)
	}
	return label, nil
}

// list leaves out the watermark's.
func list(ctx context.Context, work Worker) (map[key]bool, error) {
	listed := map[key]bool{}
	var after *nodepb.StoredRef
	for {
		job := &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_ListLabels{ListLabels: &nodepb.ListLabels{After: after}}}
		page, err := work(ctx, job)
		if err != nil {
			return nil, err
		}
		for _, ref := range page.Stored {
			listed[key{ref.Tenant, ref.Id}] = true
			after = ref
		}
		if !page.More || len(page.Stored) == 0 {
			delete(listed, watermarkKey)
			return listed, nil
		}
	}
}
