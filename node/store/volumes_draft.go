package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

const (
	// A page that outgrows maxPageBytes is cut into pages of about half that. One that shrinks
	// below minPageBytes joins the next.
	maxPageBytes = 64 << 10
	minPageBytes = 4 << 10

	// A draft's marker is written again after renewAfter. If it has not been for draftTimeout,
	// which is far less than abandonedAfter, the draft is given up.
	renewAfter   = 5 * time.Minute
	draftTimeout = 20 * time.Minute
	// markerBase is that of the epoch in a marker's name.
	markerBase = 36
)

// ErrExpired means that a draft has lain so long that its chunks may have been collected.
var ErrExpired = errors.New("the draft of a volume's copy has expired")

// A Draft is a volume's next copy, which nobody sees until it is committed. Collectors
// spare its chunks until it is closed. It is for one goroutine.
type Draft struct {
	volumes *Volumes
	ref     *nodepb.StoredRef
	epoch   uint64
	marker  string
	marked  time.Time
	pages   []*storepb.PageRef
	folders folderSet // of chunks, to be synced
}

// An Edit deletes the records in Clear, and then adds or replaces those in Put and Chunks.
// The values of Chunks are stored apart, and may have up to MaxValue bytes.
type Edit struct {
	Clear       []Span
	Put, Chunks []*storepb.Record
}

func markerPrefix(ref *nodepb.StoredRef) string { return uploadsPrefix + refPath(ref) + "-" }

// Begin returns an empty draft.
func (v *Volumes) Begin(ctx context.Context, volume *volumepb.Volume) (*Draft, error) {
	if err := v.objects.check(ctx); err != nil {
		return nil, err
	}
	d, err := v.mark(ctx, refOf(volume), volume.GetEpoch())
	return d, v.objects.explain(err)
}

func (v *Volumes) mark(ctx context.Context, ref *nodepb.StoredRef, epoch uint64) (*Draft, error) {
	if err := checkRef(ref); err != nil {
		return nil, err
	}
	// Short, since the last part of the name has to pass for an ID.
	marker := markerPrefix(ref) + strconv.FormatUint(epoch, markerBase) + "-" + ids.Random()[:10]
	d := &Draft{volumes: v, ref: ref, epoch: epoch, marker: marker, marked: time.Now(), folders: folderSet{}}
	if err := v.objects.bucket.Put(ctx, d.marker, nil); err != nil {
		return nil, err
	}
	return d, nil
}

// StartFrom gives the draft the records of a copy that was the latest after Begin, or none for nil.
func (d *Draft) StartFrom(m *storepb.VolumeManifest) { d.pages = m.GetPages() }

// Renew keeps collectors waiting. Apply and Commit call it.
func (d *Draft) Renew(ctx context.Context) error {
	// By the wall clock, which goes on while a host is suspended.
	now := time.Now()
	switch age := now.Round(0).Sub(d.marked); {
	case age > draftTimeout:
		return ErrExpired
	case age < renewAfter:
		return nil
	}
	if err := d.volumes.objects.bucket.Put(ctx, d.marker, nil); err != nil {
		return d.volumes.objects.explain(err)
	}
	d.marked = now
	return nil
}

// Close ends the draft, committed or not.
func (d *Draft) Close(ctx context.Context) {
	_ = d.volumes.objects.bucket.Delete(ctx, d.marker) // or a collector does
}

// CloseEarlier closes the drafts that the volume's earlier agents and homes have left, which would
// keep collectors waiting for an hour. It is for a home whose own copy is in the store.
func (d *Draft) CloseEarlier(ctx context.Context) error {
	return d.volumes.deleteMarkers(ctx, d.ref, func(marker string, epoch uint64) bool {
		return marker != d.marker && epoch <= d.epoch
	})
}

func (v *Volumes) deleteMarkers(
	ctx context.Context, ref *nodepb.StoredRef, match func(marker string, epoch uint64) bool,
) error {
	return v.objects.bucket.List(ctx, uploadsPrefix+ref.Tenant+"/", func(name string) error {
		rest, isOurs := strings.CutPrefix(name, markerPrefix(ref))
		number, _, _ := strings.Cut(rest, "-")
		epoch, _ := strconv.ParseUint(number, markerBase, 64)
		if !isOurs || !match(name, epoch) {
			return nil
		}
		return v.objects.bucket.Delete(ctx, name)
	})
}

// Apply makes all of an edit or none, and returns how many bytes it has added to the store.
func (d *Draft) Apply(ctx context.Context, edit Edit) (added int64, _ error) {
	if err := d.Renew(ctx); err != nil {
		return 0, err
	}
	if err := d.checkRoom(edit); err != nil {
		return 0, d.volumes.objects.explain(err)
	}
	u := d.volumes.chunks.newUpload(d.ref.Tenant, PutOptions{})
	values := make([][]byte, len(edit.Chunks))
	for i, r := range edit.Chunks {
		values[i] = r.Value
	}
	hashes, err := u.putValues(ctx, values)
	if err != nil {
		return u.added, d.volumes.objects.explain(err)
	}
	puts := slices.Clone(edit.Put)
	for i, r := range edit.Chunks {
		puts = append(puts, &storepb.Record{Key: r.Key, Hash: hashes[i]})
	}
	pages, err := d.rewrite(ctx, u, mergeSpans(edit.Clear), puts)
	if err != nil {
		return u.added, d.volumes.objects.explain(err)
	}
	d.pages = pages
	maps.Copy(d.folders, u.folders)
	return u.added, nil
}

// checkRoom leaves most of a disk's reserve to pauses and checkpoints. The rest lets a volume
// that has filled the same disk be copied to its end.
func (d *Draft) checkRoom(edit Edit) error {
	place := d.volumes.objects.bucket
	if place.Remote() || len(edit.Chunks) == 0 {
		return nil
	}
	disk, err := diskspace.Measure(place.String())
	if err != nil {
		return err
	}
	var size int64
	for _, r := range edit.Chunks {
		size += int64(len(r.Value))
	}
	return disk.Check(size, disk.Reserve()-(disk.Reserve()-disk.SaveFloor())/4)
}

// putValues stores each as a chunk, and returns their hashes.
func (u *chunkUpload) putValues(ctx context.Context, values [][]byte) ([][]byte, error) {
	hashes := make([][]byte, len(values))
	err := u.objects.forEach(ctx, len(values), func(ctx context.Context, i int) error {
		chunk := &storepb.Chunk{}
		err := u.putChunk(ctx, chunk, values[i])
		hashes[i] = chunk.Hash
		return err
	})
	return hashes, err
}

func (v *Volumes) hash(tenant string, data []byte) []byte {
	return v.objects.codec.hash(tenant, sha256.Sum256(data))
}

// rewrite returns the draft's pages after an edit. It reads and writes only those that are touched.
func (d *Draft) rewrite(
	ctx context.Context, u *chunkUpload, cleared spans, puts []*storepb.Record,
) (pages []*storepb.PageRef, _ error) {
	puts = sortRecords(puts)
	var carried []*storepb.Record // too few for a page of their own
	for i := range max(len(d.pages), 1) {
		var covers Span // the first page has no lower end, and the last no upper
		if i > 0 {
			covers.First = d.pages[i].FirstKey
		}
		count := len(puts)
		if i+1 < len(d.pages) {
			covers.End = d.pages[i+1].FirstKey
			count = sort.Search(count, func(j int) bool { return bytes.Compare(puts[j].Key, covers.End) >= 0 })
		}
		var records []*storepb.Record
		if i < len(d.pages) {
			if count == 0 && len(carried) == 0 && !cleared.overlap(covers) {
				pages = append(pages, d.pages[i])
				continue
			}
			old, err := d.volumes.readPage(ctx, d.ref.Tenant, d.pages[i])
			if err != nil {
				return nil, err
			}
			records = slices.DeleteFunc(old, func(r *storepb.Record) bool { return cleared.contain(r.Key) })
		}
		records = sortRecords(slices.Concat(carried, records, puts[:count]))
		puts = puts[count:]
		carried = nil
		if covers.End != nil && proto.Size(&storepb.Page{Records: records}) < minPageBytes {
			carried = records
			continue
		}
		written, err := u.putPages(ctx, records)
		if err != nil {
			return nil, err
		}
		pages = append(pages, written...)
	}
	return pages, nil
}

// sortRecords keeps the last of those with the same key.
func sortRecords(records []*storepb.Record) []*storepb.Record {
	slices.Reverse(records)
	slices.SortStableFunc(records, func(a, b *storepb.Record) int { return bytes.Compare(a.Key, b.Key) })
	return slices.CompactFunc(records, func(a, b *storepb.Record) bool { return bytes.Equal(a.Key, b.Key) })
}

func (u *chunkUpload) putPages(ctx context.Context, records []*storepb.Record) (pages []*storepb.PageRef, _ error) {
	var encoded [][]byte
	for left := proto.Size(&storepb.Page{Records: records}); len(records) > 0; {
		count := len(records)
		if left > maxPageBytes {
			count = 0
			for size := 0; size < maxPageBytes/2 && count < len(records); count++ {
				size += proto.Size(records[count])
			}
		}
		data, err := proto.Marshal(&storepb.Page{Format: Format, Records: records[:count]})
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, data)
		pages = append(pages, &storepb.PageRef{FirstKey: records[0].Key})
		records = records[count:]
		left -= len(data)
	}
	hashes, err := u.putValues(ctx, encoded)
	for i, page := range pages {
		page.Hash = hashes[i]
	}
	return pages, err
}

// Commit makes the draft the volume's copy under the epoch in about, and deletes those of
// earlier epochs. Once it has returned nil, the copy outlasts a power cut. It may be repeated.
func (d *Draft) Commit(ctx context.Context, about *volumepb.Copy) (*storepb.VolumeManifest, error) {
	objects := d.volumes.objects
	if err := objects.check(ctx); err != nil {
		return nil, err
	}
	if err := d.writeManifest(ctx, about); err != nil {
		return nil, objects.explain(err)
	}
	return &storepb.VolumeManifest{Format: Format, Copy: about, Pages: d.pages}, objects.check(ctx)
}

func (d *Draft) writeManifest(ctx context.Context, about *volumepb.Copy) error {
	objects := d.volumes.objects
	epoch := about.Volume.GetEpoch()
	if err := objects.sync(ctx, d.folders); err != nil {
		return err
	}
	clear(d.folders)
	if err := d.Renew(ctx); err != nil {
		return err
	}
	m := &storepb.VolumeManifest{Format: Format, Copy: about, Pages: d.pages}
	if _, err := objects.writeMessage(ctx, manifestName(d.ref, epoch), m); err != nil || epoch == 0 {
		return err
	}
	_ = d.volumes.deleteEpochs(ctx, d.ref, func(other uint64) bool { return other < epoch }) // or the next commit does
	return nil
}
