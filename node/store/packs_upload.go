package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

const (
	// minSearchBytes is the least that is worth a search. Less is written again.
	minSearchBytes = 1 << 20
	// maxClaims is how many an upload writes before it gives up on finding a witness that lasts.
	maxClaims = 4
)

// A sourceFile is a file of a snapshot that is to be stored.
type sourceFile struct {
	id LayerID // with no digest unless it is a layer that has been stored somewhere
	// mayBeStored says that the store may have it, though this node does not know so.
	mayBeStored bool
	bytes       int64
}

// A packSource is a snapshot on this node's disk, or in another store.
type packSource interface {
	// files gives the same files in the same order each time, with what is now known of them.
	files() []sourceFile
	// cut returns a file with its segments, which have no place in a pack yet.
	cut(file int) (*storepb.PackedFile, error)
	// begin says which files are to be written. Their segments follow in that order.
	begin(files []int) error
	// prepare is called for one pack after another. The function that it returns gives the
	// pack's contents and fills in the segments, and may run beside those of other packs.
	prepare(pieces []piece) (build func() ([]byte, error), err error)
	// budget is what its packs count against.
	budget() *budget
	// stored is called once the snapshot is safe.
	stored(Manifest)
	close()
}

// A packUpload is one snapshot with layers on its way into the store.
type packUpload struct {
	store  *packStore
	opts   PutOptions
	ref    *nodepb.StoredRef
	source packSource
	// readBack, if not nil, is called between the packs and the manifest.
	readBack func(context.Context) error

	// These are of the latest plan.
	manifest Manifest
	written  []int     // the files that the store lacks
	packs    [][]piece // of those
	reused   map[LayerID]*witness

	added atomic.Int64
}

// errWitnessGone means that an upload has to be planned anew.
var errWitnessGone = errors.New("a snapshot that shares its layers has been deleted")

// write stores the snapshot that a source has, and closes the source.
func (ps *packStore) write(
	ctx context.Context, ref *nodepb.StoredRef, snapshot *nodepb.Snapshot, source packSource, opts PutOptions,
) (_ Sizes, err error) {
	defer source.close()
	objects := ps.objects
	defer func() { err = objects.explain(err) }()
	if err := errors.Join(checkRef(ref), objects.identity.verifyLately(ctx)); err != nil {
		return Sizes{}, err
	}
	if opts.Replace {
		if err := objects.bucket.Delete(ctx, snapshotsPrefix+refPath(ref)); err != nil {
			return Sizes{}, err
		}
	}
	u := &packUpload{store: ps, opts: opts, ref: ref, source: source}
	if err := u.run(ctx, snapshot); err != nil {
		return Sizes{}, err
	}
	return Sizes{Added: u.added.Load(), Own: u.manifest.OwnBytes()}, objects.identity.verifyLately(ctx)
}

func (u *packUpload) run(ctx context.Context, snapshot *nodepb.Snapshot) error {
	for range maxClaims - 1 {
		if err := u.attempt(ctx, snapshot); !errors.Is(err, errWitnessGone) {
			return err
		}
	}
	u.opts.Rewrite = true
	return u.attempt(ctx, snapshot)
}

func (u *packUpload) attempt(ctx context.Context, snapshot *nodepb.Snapshot) error {
	files, end, err := u.choose(ctx)
	if err != nil {
		return err
	}
	defer end()
	if err := u.plan(snapshot, files); err != nil {
		return err
	}
	if err := u.claim(ctx); err != nil {
		return err
	}
	err = u.writePacks(ctx)
	if err == nil && u.readBack != nil {
		err = u.readBack(ctx)
	}
	if err != nil {
		u.deletePacks(ctx)
		return err
	}
	size, err := u.store.objects.writeMessage(ctx, snapshotsPrefix+refPath(u.ref), u.manifest.Manifest)
	if err != nil {
		return err
	}
	u.added.Add(int64(size))
	u.store.catalog.learn(u.manifest)
	u.source.stored(u.manifest)
	return nil
}

// choose decides which layers are reused. Call end once the others are stored, or have failed.
func (u *packUpload) choose(ctx context.Context) (files []sourceFile, end func(), _ error) {
	for {
		files = u.source.files()
		if err := u.findWitnesses(ctx, files); err != nil {
			return nil, nil, err
		}
		var lacking []LayerID
		for _, file := range files {
			if IsLayer(file.id.Name) && u.reused[file.id] == nil {
				lacking = append(lacking, file.id)
			}
		}
		end, busy := u.store.catalog.beginWriting(lacking)
		if busy == nil {
			return files, end, nil
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

func (u *packUpload) findWitnesses(ctx context.Context, files []sourceFile) error {
	u.reused = nil
	if u.opts.Rewrite {
		return nil
	}
	var layers []LayerID
	for _, file := range files {
		if file.id.Digest != "" {
			layers = append(layers, file.id)
		}
	}
	u.reused = u.store.catalog.cover(layers)

	var sought []LayerID
	var bytes int64
	for _, file := range files {
		if file.mayBeStored && u.reused[file.id] == nil {
			sought = append(sought, file.id)
			bytes += file.bytes
		}
	}
	if bytes >= minSearchBytes {
		if err := u.store.search(ctx, u.ref, sought); err != nil {
			return err
		}
		u.reused = u.store.catalog.cover(layers)
	}
	// A service answers for its objects itself, and charges for reads.
	needsScrub := !u.opts.TrustChunks && !u.store.objects.bucket.Remote()
	if needsScrub && u.store.reader.scrub(ctx, u.reusedPieces()) {
		u.reused = u.store.catalog.cover(layers)
	}
	return nil
}

func (u *packUpload) reusedPieces() (pieces []piece) {
	for id, witness := range u.reused {
		pieces = append(pieces, piecesOf(u.ref.Tenant, witness.layers[id])...)
	}
	return pieces
}

// plan makes the manifest, and gives each new segment a pack.
func (u *packUpload) plan(snapshot *nodepb.Snapshot, files []sourceFile) error {
	m := &storepb.Manifest{Format: packedManifest, Snapshot: snapshot, Claim: newClaim(u.ref.Id)}
	u.manifest = Manifest{Manifest: m, tenant: u.ref.Tenant}
	u.written, u.packs = nil, nil
	for i, file := range files {
		if witness := u.reused[file.id]; witness != nil {
			m.Packed = append(m.Packed, witness.layers[file.id])
			continue
		}
		packed, err := u.source.cut(i)
		if err != nil {
			return err
		}
		m.Packed = append(m.Packed, packed)
		u.written = append(u.written, i)
	}
	// A pack has one owner, so each owner's files go together.
	slices.SortStableFunc(u.written, func(a, b int) int {
		return cmp.Compare(files[a].id.Owner, files[b].id.Owner)
	})
	u.assignPacks()
	return nil
}

// assignPacks fills one pack after another with the segments of the files that are written.
func (u *packUpload) assignPacks() {
	m := u.manifest
	var room int64
	for _, i := range u.written {
		for _, p := range piecesOf(u.ref.Tenant, m.Packed[i]) {
			last := len(u.packs) - 1
			if p.DataBytes > room || u.packs[last][0].file.Shared != p.file.Shared {
				u.packs = append(u.packs, nil)
				last++
				room = packBytes(u.store.objects.bucket)
			}
			p.Pack = fmt.Sprintf("%s-%d", claimSerial(m.Claim), last)
			u.packs[last] = append(u.packs[last], p)
			room -= p.DataBytes
		}
	}
}

// claim returns nil once no collector can take a pack that the manifest names.
func (u *packUpload) claim(ctx context.Context) error {
	if err := u.store.claims.put(ctx, u.manifest); err != nil {
		return err
	}
	var outcome error
	asked := map[*witness]bool{}
	for _, witness := range u.reused {
		if asked[witness] {
			continue
		}
		asked[witness] = true
		isThere, err := u.store.claims.has(ctx, witness.claim)
		if err != nil {
			return err
		}
		if !isThere {
			u.store.catalog.forget(witness)
			outcome = errWitnessGone
		}
	}
	return outcome
}

// writePacks returns once they, and the claim, outlast a power cut.
func (u *packUpload) writePacks(ctx context.Context) error {
	if err := u.source.begin(u.written); err != nil {
		return err
	}
	jobs := u.store.objects.newPackJobs(ctx, u.source.budget())
	folders := folderSet{}
	folders.addFolderOf(u.manifest.claimName())
	var err error
	for _, pieces := range u.packs {
		folders.addFolderOf(pieces[0].packName())
		err = jobs.do(packRoom(pieces), func() (func(context.Context) error, error) {
			build, err := u.source.prepare(pieces)
			return func(ctx context.Context) error { return u.writePack(ctx, pieces[0].packName(), build) }, err
		})
		if err != nil {
			break
		}
	}
	if err := jobs.finish(err); err != nil {
		return err
	}
	var syncs errgroup.Group
	for folder := range folders {
		syncs.Go(func() error { return u.store.objects.bucket.Sync(ctx, folder) })
	}
	return syncs.Wait()
}

// packRoom is about the most that a pack of some segments takes.
func packRoom(pieces []piece) int64 {
	room := int64(len(chunkBuffer{}))
	for _, p := range pieces {
		room += p.DataBytes + p.DataBytes/32
	}
	return room
}

func (u *packUpload) writePack(ctx context.Context, name string, build func() ([]byte, error)) error {
	pack, err := build()
	if err != nil {
		return err
	}
	u.added.Add(int64(len(pack)))
	if len(u.packs) == 1 && u.store.objects.bucket.Remote() {
		u.manifest.packs = map[string][]byte{name: pack}
	}
	return u.store.objects.bucket.Put(ctx, name, pack)
}

// deletePacks gives a full disk its room back at once. No manifest names them, so no other
// upload relies on them.
func (u *packUpload) deletePacks(ctx context.Context) {
	if u.store.objects.bucket.Remote() {
		return
	}
	for _, pieces := range u.packs {
		_ = u.store.objects.bucket.Delete(context.WithoutCancel(ctx), pieces[0].packName()) // or a collector does
	}
}
