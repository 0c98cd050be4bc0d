package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

// Volumes have a part of the store to themselves, with its own chunks, uploads and trash.
// A release that knows nothing of them therefore collects none of it.
const (
	volumesPrefix = "volumes/"
	// manifestsPrefix is followed by TENANT/ID/EPOCH. Each home writes only under its own epoch.
	manifestsPrefix = "manifests/"
	// claimSuffix ends the name of an empty object, with which a new home announces its epoch.
	claimSuffix = ".claim"
)

// MaxValue bounds the value of a volume's record that is kept in a chunk.
const MaxValue = maxChunkBytes

// Volumes keeps a copy of each volume: a sorted set of records, as of one point in time.
type Volumes struct {
	objects *objectStore // under volumesPrefix
	chunks  *chunkStore  // in those
}

func newVolumes(objects *objectStore) *Volumes {
	return &Volumes{objects: objects, chunks: newChunkStore(objects)}
}

func refOf(volume *volumepb.Volume) *nodepb.StoredRef {
	return &nodepb.StoredRef{Tenant: volume.GetTenant(), Id: volume.GetId()}
}

func volumeFolder(ref *nodepb.StoredRef) string { return manifestsPrefix + refPath(ref) + "/" }

func manifestName(ref *nodepb.StoredRef, epoch uint64) string {
	return fmt.Sprintf("%s%020d", volumeFolder(ref), epoch)
}

// epochs are those under which the store has something of a volume, in rising order.
type epochs struct{ copied, claimed []uint64 }

func (e epochs) highest() uint64 { return slices.Max(slices.Concat(e.copied, e.claimed, []uint64{0})) }

func (v *Volumes) epochs(ctx context.Context, ref *nodepb.StoredRef) (found epochs, _ error) {
	if err := checkRef(ref); err != nil {
		return found, err
	}
	folder := volumeFolder(ref)
	err := v.objects.bucket.List(ctx, folder, func(name string) error {
		number, isClaim := strings.CutSuffix(strings.TrimPrefix(name, folder), claimSuffix)
		epoch, err := strconv.ParseUint(number, 10, 64)
		switch {
		case err != nil: // not ours
		case isClaim:
			found.claimed = append(found.claimed, epoch)
		default:
			found.copied = append(found.copied, epoch)
		}
		return nil
	})
	slices.Sort(found.copied)
	slices.Sort(found.claimed)
	return found, err
}

// Epoch returns the highest epoch that any home of a volume has claimed or copied under.
func (v *Volumes) Epoch(ctx context.Context, volume *volumepb.Volume) (uint64, error) {
	found, err := v.epochs(ctx, refOf(volume))
	if err == nil {
		err = v.objects.identity.verify(ctx)
	}
	return found.highest(), v.objects.explain(err)
}

// Claim tells a volume's earlier homes, through Epoch, that it has a new one.
func (v *Volumes) Claim(ctx context.Context, volume *volumepb.Volume) error {
	ref := refOf(volume)
	if err := errors.Join(checkRef(ref), v.objects.identity.verify(ctx)); err != nil {
		return v.objects.explain(err)
	}
	name := manifestName(ref, volume.Epoch) + claimSuffix
	return v.objects.explain(putSynced(ctx, v.objects.bucket, name, nil))
}

// Latest returns the copy with the highest epoch, or fs.ErrNotExist if the store is there and has none.
func (v *Volumes) Latest(ctx context.Context, volume *volumepb.Volume) (*storepb.VolumeManifest, error) {
	m, err := v.latest(ctx, refOf(volume))
	if errors.Is(err, fs.ErrNotExist) {
		if err := v.objects.check(ctx); err != nil {
			return m, err
		}
		err = fmt.Errorf("it has no copy of the volume: %w", fs.ErrNotExist)
	}
	return m, v.objects.explain(err)
}

func (v *Volumes) latest(ctx context.Context, ref *nodepb.StoredRef) (*storepb.VolumeManifest, error) {
	// A new home deletes the manifest before its own, which may happen between our two requests.
	const attempts = 3
	for range attempts {
		found, err := v.epochs(ctx, ref)
		if err != nil {
			return nil, err
		}
		if len(found.copied) == 0 {
			return nil, fs.ErrNotExist
		}
		m := &storepb.VolumeManifest{}
		err = v.objects.readMessage(ctx, manifestName(ref, slices.Max(found.copied)), m, Format)
		if !errors.Is(err, fs.ErrNotExist) {
			return m, err
		}
	}
	return nil, fmt.Errorf("the manifest of volume %s keeps being replaced", ref.Id)
}

// refs returns the volumes that the store has anything of, by ID.
func (v *Volumes) refs(ctx context.Context) ([]*nodepb.StoredRef, error) {
	found := map[string]*nodepb.StoredRef{}
	err := v.objects.bucket.List(ctx, manifestsPrefix, func(name string) error {
		tenant, rest, _ := strings.Cut(strings.TrimPrefix(name, manifestsPrefix), "/")
		id, _, _ := strings.Cut(rest, "/")
		if ref := (&nodepb.StoredRef{Tenant: tenant, Id: id}); checkRef(ref) == nil {
			found[refPath(ref)] = ref
		}
		return nil
	})
	byID := func(a, b *nodepb.StoredRef) int { return strings.Compare(a.Id, b.Id) }
	return slices.SortedFunc(maps.Values(found), byID), err
}

// List describes up to limit volumes, from after an ID. It leaves out those whose manifest is corrupt.
func (v *Volumes) List(ctx context.Context, after string, limit int) (page []*volumepb.Copy, _ error) {
	refs, err := v.refs(ctx)
	if err != nil {
		return nil, v.objects.explain(err)
	}
	for _, ref := range refs {
		if ref.Id <= after || len(page) == limit {
			continue
		}
		m, err := v.latest(ctx, ref)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
			continue
		}
		if err != nil {
			return nil, v.objects.explain(err)
		}
		about := m.Copy
		page = append(page, &volumepb.Copy{Volume: about.GetVolume(), UnixNs: about.GetUnixNs(), Settled: about.GetSettled()})
	}
	return page, v.objects.check(ctx)
}

// Erase deletes a volume's copies. Nothing else does. Collect then frees their chunks.
func (v *Volumes) Erase(ctx context.Context, volume *volumepb.Volume) error {
	ref := refOf(volume)
	if err := v.objects.check(ctx); err != nil {
		return err
	}
	if err := v.deleteEpochs(ctx, ref, func(uint64) bool { return true }); err != nil {
		return v.objects.explain(err)
	}
	v.objects.bucket.Prune(volumeFolder(ref))
	// A home that crashed may have left a marker, which would keep the chunks from being collected.
	return v.objects.explain(v.deleteMarkers(ctx, ref, func(string, uint64) bool { return true }))
}

func (v *Volumes) deleteEpochs(ctx context.Context, ref *nodepb.StoredRef, match func(uint64) bool) error {
	found, err := v.epochs(ctx, ref)
	for suffix, all := range map[string][]uint64{"": found.copied, claimSuffix: found.claimed} {
		for _, epoch := range all {
			if match(epoch) {
				err = errors.Join(err, v.objects.bucket.Delete(ctx, manifestName(ref, epoch)+suffix))
			}
		}
	}
	return err
}

// Read visits a copy's records in order, some at a time.
func (v *Volumes) Read(ctx context.Context, m *storepb.VolumeManifest, visit func([]*storepb.Record) error) error {
	for _, page := range m.Pages {
		records, err := v.readPage(ctx, m.Copy.GetVolume().GetTenant(), page)
		if err != nil {
			return v.objects.explain(err)
		}
		if err := visit(records); err != nil {
			return err
		}
	}
	return nil
}

// ReadValues visits the values of records that have a hash, several at once. It skips a record if
// known, which may return nil, has its value already. data is valid only during the visit.
func (v *Volumes) ReadValues(
	ctx context.Context, tenant string, records []*storepb.Record,
	known func(*storepb.Record) []byte, visit func(r *storepb.Record, data []byte) error,
) error {
	return v.objects.forEach(ctx, len(records), func(ctx context.Context, i int) error {
		r := records[i]
		if data := known(r); data != nil && slices.Equal(v.hash(tenant, data), r.Hash) {
			return nil
		}
		scratch := chunkBuffers.Get().(*chunkBuffer)
		defer chunkBuffers.Put(scratch)
		data, err := v.readChunk(ctx, tenant, r.Hash, scratch)
		if err != nil {
			return v.objects.explain(err)
		}
		return visit(r, data)
	})
}

func (v *Volumes) readChunk(ctx context.Context, tenant string, hash []byte, scratch *chunkBuffer) ([]byte, error) {
	if len(hash) != len(digest{}) {
		return nil, fmt.Errorf("a volume's copy is %w: it names a chunk by %d bytes", ErrCorrupt, len(hash))
	}
	return v.chunks.read(ctx, tenant, &storepb.Chunk{Hash: hash}, scratch)
}

func (v *Volumes) readPage(ctx context.Context, tenant string, ref *storepb.PageRef) ([]*storepb.Record, error) {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	data, err := v.readChunk(ctx, tenant, ref.Hash, scratch)
	if err != nil {
		return nil, err
	}
	page := &storepb.Page{}
	err = stored.Decode(data, page, Format)
	return page.Records, err
}
