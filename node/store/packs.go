package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/storepb"
)

// A snapshot with layers has its files cut into segments, which lie in packs. Later
// snapshots name the segments of the layers that they share with it, and add packs only
// for the rest.

// packFormat is the version of indexes and claims.
const packFormat = 1

// packedManifest is the version of a manifest that names packs. A release that knows nothing
// of packs refuses it, and collects nothing while there is one.
const packedManifest = 2

const (
	packsPrefix = "packs/"

	// A segment's index has to fit in a chunk.
	maxSegmentChunks = 2048
	maxSegmentData   = 4 << 20
	// maxSegmentBytes allows for what coding adds to each chunk.
	maxSegmentBytes = maxSegmentData + 2*maxChunkBytes

	// A service charges for each pack. On a disk, smaller ones keep more cores busy.
	remotePackBytes = 32 << 20
	localPackBytes  = 8 << 20
	// budgetBytes is how much of packs a store has in memory, for each purpose.
	budgetBytes = 4 * remotePackBytes
)

// IsLayer reports whether a snapshot's file is a layer: one that never changes, whose name
// no other has, and in which a hole differs from zeros.
func IsLayer(name string) bool { return strings.HasSuffix(name, machine.LayerSuffix) }

// HasLayers reports whether any of the files is a layer.
func (f Files) HasLayers() bool {
	for name := range f {
		if IsLayer(name) {
			return true
		}
	}
	return false
}

// A LayerID names a layer in any store with the same key.
type LayerID struct {
	// Owner is a tenant, or stands for the operator's templates.
	Owner string
	Name  string
	// Digest is of its contents, so that another region cannot pass a layer off as a
	// template's. It is empty for one that has never been stored.
	Digest string
}

// SharedLayer returns the ID of a template's layer that has never been stored.
func SharedLayer(name string) LayerID { return LayerID{Owner: sharedOwner, Name: name} }

// Shared reports whether the layer belongs to no tenant.
func (id LayerID) Shared() bool { return id.Owner == sharedOwner }

func idOf(tenant string, file *storepb.PackedFile) LayerID {
	data := binary.BigEndian.AppendUint64(nil, uint64(file.Size))
	for _, segment := range file.Segments {
		data = append(data, segment.IndexHash...)
	}
	sum := sha256.Sum256(data)
	return LayerID{Owner: ownerOf(tenant, file), Name: file.Name, Digest: hex.EncodeToString(sum[:])}
}

// Layers returns the snapshot's layers.
func (m Manifest) Layers() (layers []LayerID) {
	for _, file := range m.Packed {
		if IsLayer(file.Name) {
			layers = append(layers, idOf(m.tenant, file))
		}
	}
	return layers
}

// LargeLayers returns the tenant's own that have at least so many bytes, and are mostly data.
func (m Manifest) LargeLayers(bytes int64) (layers []LayerID) {
	for _, file := range m.Packed {
		if IsLayer(file.Name) && !file.Shared && dataBytes(file) >= max(bytes, file.Size/2) {
			layers = append(layers, idOf(m.tenant, file))
		}
	}
	return layers
}

// Without returns the manifest less some of its layers, for a Fetch of the rest.
func (m Manifest) Without(layers []LayerID) Manifest {
	rest := slices.DeleteFunc(slices.Clone(m.Packed), func(file *storepb.PackedFile) bool {
		return slices.ContainsFunc(layers, func(id LayerID) bool { return id.Name == file.Name })
	})
	m.Manifest = &storepb.Manifest{Format: m.Format, Snapshot: m.Snapshot, Files: m.Files, Packed: rest, Claim: m.Claim}
	return m
}

// isOriginOf reports whether a file was written for this snapshot. A pack is named after
// the claim that it was first written under.
func (m Manifest) isOriginOf(file *storepb.PackedFile) bool {
	return len(file.Segments) == 0 || strings.HasPrefix(file.Segments[0].Pack, claimSerial(m.Claim))
}

func isWellFormed(file *storepb.PackedFile) bool {
	if !isFileName(file.Name) || file.Size < 0 || file.Shared && !IsLayer(file.Name) {
		return false
	}
	var end int64
	for _, s := range file.Segments {
		inFile := s.Offset >= end && s.Length > 0 && s.Length <= file.Size-s.Offset
		inPack := s.PackOffset >= 0 && s.IndexLength < s.StoredLength && s.StoredLength <= maxSegmentBytes
		hasData := s.DataBytes > 0 && s.DataBytes <= maxSegmentData
		if !inFile || !inPack || !hasData || len(s.IndexHash) != sha256.Size || ids.CheckName("pack", s.Pack) != nil {
			return false
		}
		end = s.Offset + s.Length
	}
	return true
}

func dataBytes(file *storepb.PackedFile) (total int64) {
	for _, segment := range file.Segments {
		total += segment.DataBytes
	}
	return total
}

// packsOf returns the whole names of the packs that hold some files.
func packsOf(tenant string, files []*storepb.PackedFile) (names []string) {
	for _, p := range piecesOf(tenant, files...) {
		names = append(names, p.packName())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *Store) packBytes() int64 {
	if s.bucket.Remote() {
		return remotePackBytes
	}
	return localPackBytes
}

// A budget bounds the memory that packs take, whatever the number of snapshots under way.
type budget struct{ bytes *semaphore.Weighted }

func newBudget() *budget { return &budget{semaphore.NewWeighted(budgetBytes)} }

// A packCrew is a crew for jobs that each take some of a budget.
type packCrew struct {
	group  *errgroup.Group
	ctx    context.Context // ends with the first error
	budget *budget
}

func (s *Store) newPackCrew(ctx context.Context, b *budget) *packCrew {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cap(s.turns))
	return &packCrew{group, ctx, b}
}

// do waits for room, and starts the job that prepare returns. It fails once an earlier job has.
func (c *packCrew) do(bytes int64, prepare func() (job func(context.Context) error, err error)) error {
	if err := c.budget.bytes.Acquire(c.ctx, bytes); err != nil {
		return err
	}
	job, err := prepare()
	if err != nil {
		c.budget.bytes.Release(bytes)
		return err
	}
	c.group.Go(func() error {
		defer c.budget.bytes.Release(bytes)
		return job(c.ctx)
	})
	return nil
}

// finish waits for the jobs. Their error is the cause of err, and so goes first.
func (c *packCrew) finish(err error) error {
	if failure := c.group.Wait(); failure != nil {
		return failure
	}
	return err
}
