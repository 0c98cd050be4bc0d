package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// A Manifest describes a whole snapshot in the store.
type Manifest struct {
	*storepb.Manifest
	tenant string
	// packs are those of its own that are still in memory, by their whole names.
	packs map[string][]byte
}

// Bytes is how much disk its files take.
func (m Manifest) Bytes() (total int64) {
	for _, file := range m.Files {
		for _, chunk := range file.Chunks {
			total += int64(chunk.Length)
		}
	}
	for _, file := range m.Packed {
		total += dataBytes(file)
	}
	return total
}

// OwnBytes is how much of that is not its template's.
func (m Manifest) OwnBytes() (total int64) {
	for _, file := range m.Files {
		for _, chunk := range file.Chunks {
			if !chunk.Shared {
				total += int64(chunk.Length)
			}
		}
	}
	for _, file := range m.Packed {
		if !file.Shared {
			total += dataBytes(file)
		}
	}
	return total
}

// Manifest returns fs.ErrNotExist if the store is there, and lacks the snapshot.
func (s *Store) Manifest(ctx context.Context, ref *nodepb.StoredRef) (Manifest, error) {
	m, err := s.manifest(ctx, ref)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.present(ctx); err == nil {
			err = fmt.Errorf("snapshot %s: %w", ref.Id, fs.ErrNotExist)
		}
	}
	if err == nil {
		s.catalog.learn(m)
	}
	return m, s.explain(err)
}

// Has reports whether a snapshot is seen to be there, without reading it.
func (s *Store) Has(ctx context.Context, ref *nodepb.StoredRef) bool {
	if checkRef(ref) != nil {
		return false
	}
	_, err := s.bucket.Stat(ctx, snapshotsPrefix+refPath(ref))
	return err == nil
}

func (s *Store) manifest(ctx context.Context, ref *nodepb.StoredRef) (Manifest, error) {
	m := Manifest{Manifest: &storepb.Manifest{}, tenant: ref.GetTenant()}
	if err := checkRef(ref); err != nil {
		return m, err
	}
	if err := s.readMessage(ctx, snapshotsPrefix+refPath(ref), m.Manifest, packedManifest); err != nil {
		return m, err
	}
	return m, m.check(ref.Id)
}

func (m Manifest) check(id string) error {
	for _, file := range m.Files {
		valid := isFileName(file.Name)
		for _, c := range file.Chunks {
			valid = valid && len(c.Hash) == sha256.Size && c.Offset >= 0 && c.Offset <= file.Size-int64(c.Length)
		}
		if !valid {
			return fmt.Errorf("the manifest of snapshot %s is %w at the file %.80q", id, ErrCorrupt, file.Name)
		}
	}
	for _, file := range m.Packed {
		if !isWellFormed(file) {
			return fmt.Errorf("the manifest of snapshot %s is %w at the file %.80q", id, ErrCorrupt, file.Name)
		}
	}
	if len(m.Packed) > 0 && (len(m.Files) > 0 || !isFileName(m.Claim) || claimant(m.claimName()) == nil) {
		return fmt.Errorf("the manifest of snapshot %s is %w at its claim", id, ErrCorrupt)
	}
	return nil
}

func isFileName(name string) bool { return filepath.IsLocal(name) && filepath.Base(name) == name }

// A Base is a snapshot that has been fetched already. The zero value has nothing.
type Base struct {
	Manifest Manifest
	Dir      string
}

// Fetch writes a snapshot's files into the directory dir, read-only. What base
// has is copied from there, and every other chunk is checked.
func (s *Store) Fetch(ctx context.Context, m Manifest, dir string, base Base) error {
	if len(m.Packed) > 0 {
		return s.fetchPacked(ctx, m, dir)
	}
	for _, file := range m.Files {
		f, err := os.OpenFile(filepath.Join(dir, file.Name), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o400)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Chmod(0o444), f.Truncate(file.Size), s.fill(ctx, m.tenant, base.copyTo(f, file), f), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// copyTo returns the chunks of a file that it has not copied.
func (b Base) copyTo(f *os.File, file *storepb.File) (rest []*storepb.Chunk) {
	offsets := map[string]int64{}
	for _, old := range b.Manifest.GetFiles() {
		for _, chunk := range old.Chunks {
			if old.Name == file.Name {
				offsets[string(chunk.Hash)] = chunk.Offset
			}
		}
	}
	if len(offsets) == 0 {
		return file.Chunks
	}
	source, err := os.Open(filepath.Join(b.Dir, file.Name))
	if err != nil {
		return file.Chunks
	}
	defer source.Close()
	for _, chunk := range file.Chunks {
		from, ok := offsets[string(chunk.Hash)]
		if to := chunk.Offset; ok {
			n, _ := unix.CopyFileRange(int(source.Fd()), &from, int(f.Fd()), &to, int(chunk.Length), 0)
			ok = n == int(chunk.Length)
		}
		if !ok {
			rest = append(rest, chunk)
		}
	}
	return rest
}

func (s *Store) fill(ctx context.Context, tenant string, chunks []*storepb.Chunk, f *os.File) (err error) {
	crew := s.newCrew(ctx)
	for _, chunk := range chunks {
		if err = crew.do(func(ctx context.Context) error { return s.fetchChunk(ctx, tenant, chunk, f) }); err != nil {
			break
		}
	}
	return crew.finish(err)
}

func (s *Store) fetchChunk(ctx context.Context, tenant string, chunk *storepb.Chunk, f *os.File) error {
	object, err := s.findChunk(ctx, chunkName(tenant, chunk))
	if err != nil {
		return s.explain(err)
	}
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	data, err := s.openChunk(tenant, chunk, object, scratch)
	if err != nil {
		return s.explain(err)
	}
	_, err = f.WriteAt(data, chunk.Offset)
	return err
}

// openChunk overwrites object, and returns its contents if they are the chunk's.
func (s *Store) openChunk(tenant string, chunk *storepb.Chunk, object []byte, scratch *chunkBuffer) ([]byte, error) {
	name := chunkName(tenant, chunk)
	data, err := s.codec.decode(name, object, scratch[:])
	if err == nil && !bytes.Equal(s.codec.hash(ownerOf(tenant, chunk), sha256.Sum256(data)), chunk.Hash) {
		return nil, fmt.Errorf("%s is %w: its contents do not match its name", name, ErrCorrupt)
	}
	return data, err
}

// findChunk also looks in the trash, where a collector may have put a chunk just
// as a new snapshot came to need it. It may be moved again while we look.
func (s *Store) findChunk(ctx context.Context, name string) ([]byte, error) {
	for attempt := range 10 {
		if attempt > 0 {
			batches, err := s.batches(ctx)
			if err != nil {
				return nil, err
			}
			s.lastBatches.Store(&batches)
		}
		for _, prefix := range append([]string{""}, *s.lastBatches.Load()...) {
			if object, err := s.bucket.Get(ctx, prefix+name, maxChunkBytes+objectOverhead); !errors.Is(err, fs.ErrNotExist) {
				return object, err
			}
		}
	}
	if err := s.present(ctx); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("a snapshot is %w: %s is missing", ErrCorrupt, name)
}
