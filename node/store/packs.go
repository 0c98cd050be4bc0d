package store

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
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

func isWellFormed(file *storepb.PackedFile) bool {
	if !isFileName(file.Name) || file.Size < 0 {
		return false
	}
	if file.Shared && !IsLayer(file.Name) {
		return false
	}
	var end int64
	for _, s := range file.Segments {
		inFile := s.Offset >= end && s.Length > 0 && s.Length <= file.Size-s.Offset
		inPack := s.PackOffset >= 0 && s.IndexLength < s.StoredLength && s.StoredLength <= maxSegmentBytes
		hasData := s.DataBytes > 0 && s.DataBytes <= maxSegmentData
		isNamed := len(s.IndexHash) == sha256.Size && ids.CheckName("pack", s.Pack) == nil
		if !inFile || !inPack || !hasData || !isNamed {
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

// packBytes is how much data goes into one pack.
func packBytes(b bucket.Bucket) int64 {
	if b.Remote() {
		return remotePackBytes
	}
	return localPackBytes
}

// A packStore keeps the snapshots that have layers.
type packStore struct {
	objects *objectStore
	claims  *claims
	catalog *catalog
	reader  *packReader
	recent  recentUploads
	// The reader has a third budget. So a restore does not wait behind uploads, nor those behind
	// another region.
	writing, receiving *budget
}

func newPackStore(objects *objectStore, claims *claims) *packStore {
	catalog := newCatalog()
	return &packStore{
		objects:   objects,
		claims:    claims,
		catalog:   catalog,
		reader:    &packReader{objects: objects, catalog: catalog, budget: newBudget()},
		writing:   newBudget(),
		receiving: newBudget(),
	}
}

// search looks for witnesses of the layers of a snapshot or an image, and tells the catalog.
func (ps *packStore) search(ctx context.Context, ref *nodepb.StoredRef, layers []LayerID) error {
	isShared := slices.ContainsFunc(layers, LayerID.Shared)
	var claims []bucket.Entry
	var err error
	switch {
	case directorypb.IsImageID(ref.Id) && isShared:
		claims, err = ps.claimsOfImages(ctx, parts.Owner, ref.Tenant)
	case directorypb.IsImageID(ref.Id):
		claims, err = ps.claimsOfImages(ctx, ref.Tenant)
	case isShared:
		claims, err = ps.newestClaims(ctx, claimsPrefix)
	default:
		claims, err = ps.newestClaims(ctx, claimsPrefix+ref.Tenant+"/")
	}
	if err != nil {
		return err
	}
	isSought := func(id LayerID) bool { return slices.Contains(layers, id) }
	return ps.learnFrom(ctx, claims, isSought, func() bool { return len(ps.catalog.cover(layers)) == len(layers) })
}

// newestClaims returns those of the snapshots under a prefix, newest first.
func (ps *packStore) newestClaims(ctx context.Context, prefix string) ([]bucket.Entry, error) {
	entries, err := ps.objects.scan(ctx, prefix)
	entries = slices.DeleteFunc(entries, func(e bucket.Entry) bool { return claimant(e.Name) == nil })
	slices.SortFunc(entries, func(a, b bucket.Entry) int { return b.Written.Compare(a.Written) })
	return entries, err
}

// learnFrom tells the catalog of the first claims that have a layer which is sought, until it is done.
func (ps *packStore) learnFrom(
	ctx context.Context, claims []bucket.Entry, isSought func(LayerID) bool, isDone func() bool,
) error {
	for batch := range slices.Chunk(claims[:min(len(claims), maxSearched)], ps.objects.parallelism()) {
		for _, m := range slices.Backward(ps.manifestsOf(ctx, batch)) {
			if slices.ContainsFunc(m.Layers(), isSought) {
				ps.catalog.learn(m)
			}
		}
		if isDone() {
			break
		}
	}
	return ctx.Err()
}

// manifestsOf reads those of some claims, side by side. It leaves out any that is unfinished,
// discarded or unreadable, which at worst costs a layer's upload.
func (ps *packStore) manifestsOf(ctx context.Context, claims []bucket.Entry) []Manifest {
	found := make([]Manifest, len(claims))
	var reads sync.WaitGroup
	for i, claim := range claims {
		reads.Go(func() {
			m, err := ps.objects.readManifest(ctx, claimant(claim.Name))
			if err == nil && m.claimName() == claim.Name {
				found[i] = m
			}
		})
	}
	reads.Wait()
	return slices.DeleteFunc(found, func(m Manifest) bool { return m.Manifest == nil })
}
