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

// A packWriter is one snapshot with layers on its way into the store.
type packWriter struct {
	*Store
	PutOptions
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

func (s *Store) writePacked(ctx context.Context, ref *nodepb.StoredRef, snapshot *nodepb.Snapshot, source packSource, opts PutOptions) (Sizes, error) {
	defer source.close()
	if err := errors.Join(checkRef(ref), s.presentLately(ctx)); err != nil {
		return Sizes{}, s.explain(err)
	}
	if opts.Replace {
		if err := s.bucket.Delete(ctx, snapshotsPrefix+refPath(ref)); err != nil {
			return Sizes{}, s.explain(err)
		}
	}
	w := &packWriter{Store: s, PutOptions: opts, ref: ref, source: source}
	if err := w.run(ctx, snapshot); err != nil {
		return Sizes{}, s.explain(err)
	}
	return Sizes{Added: w.added.Load(), Own: w.manifest.OwnBytes()}, s.CheckLately(ctx)
}

func (w *packWriter) run(ctx context.Context, snapshot *nodepb.Snapshot) error {
	for range maxClaims - 1 {
		if err := w.attempt(ctx, snapshot); !errors.Is(err, errWitnessGone) {
			return err
		}
	}
	w.Rewrite = true
	return w.attempt(ctx, snapshot)
}

func (w *packWriter) attempt(ctx context.Context, snapshot *nodepb.Snapshot) error {
	files, end, err := w.choose(ctx)
	if err != nil {
		return err
	}
	defer end()
	if err := w.plan(snapshot, files); err != nil {
		return err
	}
	if err := w.claim(ctx); err != nil {
		return err
	}
	err = w.writePacks(ctx)
	if err == nil && w.readBack != nil {
		err = w.readBack(ctx)
	}
	if err != nil {
		w.deletePacks(ctx)
		return err
	}
	size, err := w.writeMessage(ctx, snapshotsPrefix+refPath(w.ref), w.manifest.Manifest)
	if err != nil {
		return err
	}
	w.added.Add(int64(size))
	w.catalog.learn(w.manifest)
	w.source.stored(w.manifest)
	return nil
}

// choose decides which layers are reused. Call end once the others are stored, or have failed.
func (w *packWriter) choose(ctx context.Context) (files []sourceFile, end func(), _ error) {
	for {
		files = w.source.files()
		if err := w.findWitnesses(ctx, files); err != nil {
			return nil, nil, err
		}
		var lacking []LayerID
		for _, file := range files {
			if IsLayer(file.id.Name) && w.reused[file.id] == nil {
				lacking = append(lacking, file.id)
			}
		}
		end, busy := w.catalog.beginWriting(lacking)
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

func (w *packWriter) findWitnesses(ctx context.Context, files []sourceFile) error {
	w.reused = nil
	if w.Rewrite {
		return nil
	}
	var layers []LayerID
	for _, file := range files {
		if file.id.Digest != "" {
			layers = append(layers, file.id)
		}
	}
	w.reused = w.catalog.cover(layers)

	var sought []LayerID
	var bytes int64
	for _, file := range files {
		if file.mayBeStored && w.reused[file.id] == nil {
			sought = append(sought, file.id)
			bytes += file.bytes
		}
	}
	if bytes >= minSearchBytes {
		if err := w.search(ctx, w.ref.Tenant, sought); err != nil {
			return err
		}
		w.reused = w.catalog.cover(layers)
	}
	if !w.TrustChunks && !w.bucket.Remote() && w.scrub(ctx, w.reusedPieces()) {
		w.reused = w.catalog.cover(layers)
	}
	return nil
}

func (w *packWriter) reusedPieces() (pieces []piece) {
	for id, witness := range w.reused {
		pieces = append(pieces, piecesOf(w.ref.Tenant, witness.layers[id])...)
	}
	return pieces
}

// plan makes the manifest, and gives each new segment a pack.
func (w *packWriter) plan(snapshot *nodepb.Snapshot, files []sourceFile) error {
	m := &storepb.Manifest{Format: packedManifest, Snapshot: snapshot, Claim: newClaim(w.ref.Id)}
	w.manifest = Manifest{Manifest: m, tenant: w.ref.Tenant}
	w.written, w.packs = nil, nil
	for i, file := range files {
		if witness := w.reused[file.id]; witness != nil {
			m.Packed = append(m.Packed, witness.layers[file.id])
			continue
		}
		packed, err := w.source.cut(i)
		if err != nil {
			return err
		}
		m.Packed = append(m.Packed, packed)
		w.written = append(w.written, i)
	}
	// A pack has one owner, so each owner's files go together.
	slices.SortStableFunc(w.written, func(a, b int) int {
		return cmp.Compare(files[a].id.Owner, files[b].id.Owner)
	})
	var room int64
	for _, i := range w.written {
		for _, p := range piecesOf(w.ref.Tenant, m.Packed[i]) {
			last := len(w.packs) - 1
			if p.DataBytes > room || w.packs[last][0].file.Shared != p.file.Shared {
				w.packs = append(w.packs, nil)
				last++
				room = w.packBytes()
			}
			p.Pack = fmt.Sprintf("%s-%d", claimSerial(m.Claim), last)
			w.packs[last] = append(w.packs[last], p)
			room -= p.DataBytes
		}
	}
	return nil
}

// claim returns nil once no collector can take a pack that the manifest names.
func (w *packWriter) claim(ctx context.Context) error {
	if err := w.putClaim(ctx, w.manifest); err != nil {
		return err
	}
	var outcome error
	asked := map[*witness]bool{}
	for _, witness := range w.reused {
		if asked[witness] {
			continue
		}
		asked[witness] = true
		isThere, err := w.isClaimed(ctx, witness.claim)
		if err != nil {
			return err
		}
		if !isThere {
			w.catalog.forget(witness)
			outcome = errWitnessGone
		}
	}
	return outcome
}

// writePacks returns once they, and the claim, outlast a power cut.
func (w *packWriter) writePacks(ctx context.Context) error {
	if err := w.source.begin(w.written); err != nil {
		return err
	}
	crew := w.newPackCrew(ctx, w.source.budget())
	folders := map[string]bool{folderOf(w.manifest.claimName()): true}
	var err error
	for _, pieces := range w.packs {
		folders[folderOf(pieces[0].packName())] = true
		err = crew.do(packRoom(pieces), func() (func(context.Context) error, error) {
			build, err := w.source.prepare(pieces)
			return func(ctx context.Context) error { return w.writePack(ctx, pieces[0].packName(), build) }, err
		})
		if err != nil {
			break
		}
	}
	if err := crew.finish(err); err != nil {
		return err
	}
	var syncs errgroup.Group
	for folder := range folders {
		syncs.Go(func() error { return w.bucket.Sync(ctx, folder) })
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

func (w *packWriter) writePack(ctx context.Context, name string, build func() ([]byte, error)) error {
	pack, err := build()
	if err != nil {
		return err
	}
	w.added.Add(int64(len(pack)))
	if len(w.packs) == 1 && w.bucket.Remote() {
		w.manifest.packs = map[string][]byte{name: pack}
	}
	return w.bucket.Put(ctx, name, pack)
}

// deletePacks gives a full disk its room back at once. No manifest names them, so no other
// upload relies on them.
func (w *packWriter) deletePacks(ctx context.Context) {
	if w.bucket.Remote() {
		return
	}
	for _, pieces := range w.packs {
		_ = w.bucket.Delete(context.WithoutCancel(ctx), pieces[0].packName()) // or a collector does
	}
}
