package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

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

// StoredBytes returns what the tenant's own layers take in the store, by their names, and what all else does.
// A snapshot without layers counts as it is before compression.
func (m Manifest) StoredBytes() (layers map[string]int64, rest int64) {
	if !m.isPacked() {
		return nil, m.OwnBytes()
	}
	layers = map[string]int64{}
	for _, p := range piecesOf(m.tenant, m.Packed...) {
		switch {
		case p.file.Shared:
		case IsLayer(p.file.Name):
			layers[p.file.Name] += int64(p.StoredLength)
		default:
			rest += int64(p.StoredLength)
		}
	}
	return layers, rest
}

// Sizes returns those of its files, by their names.
func (m Manifest) Sizes() map[string]int64 {
	sizes := map[string]int64{}
	for _, file := range m.Files {
		sizes[file.Name] = file.Size
	}
	for _, file := range m.Packed {
		sizes[file.Name] = file.Size
	}
	return sizes
}

func (m Manifest) chunks() (all []*storepb.Chunk) {
	for _, file := range m.Files {
		all = append(all, file.Chunks...)
	}
	return all
}

// isOriginOf reports whether a file was written for this snapshot. A pack is named after
// the claim that it was first written under.
func (m Manifest) isOriginOf(file *storepb.PackedFile) bool {
	return len(file.Segments) == 0 || strings.HasPrefix(file.Segments[0].Pack, claimSerial(m.Claim))
}

// isPacked reports whether the snapshot's files are in packs. Otherwise each chunk is an object.
func (m Manifest) isPacked() bool { return len(m.Packed) > 0 }

func (o *objectStore) readManifest(ctx context.Context, ref *nodepb.StoredRef) (Manifest, error) {
	m := Manifest{Manifest: &storepb.Manifest{}, tenant: ref.GetTenant()}
	if err := checkRef(ref); err != nil {
		return m, err
	}
	if err := o.readMessage(ctx, snapshotsPrefix+refPath(ref), m.Manifest, packedManifest); err != nil {
		return m, err
	}
	return m, m.check(ref.Id)
}

// lacksManifest reports whether a snapshot's is known not to be there.
func (o *objectStore) lacksManifest(ctx context.Context, ref *nodepb.StoredRef) bool {
	_, err := o.bucket.Stat(ctx, snapshotsPrefix+refPath(ref))
	return errors.Is(err, fs.ErrNotExist)
}

func (m Manifest) check(id string) error {
	for _, file := range m.Files {
		valid := isFileName(file.Name)
		for _, c := range file.Chunks {
			inFile := c.Offset >= 0 && c.Offset <= file.Size-int64(c.Length)
			valid = valid && inFile && len(c.Hash) == sha256.Size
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
	if !m.isPacked() {
		return nil
	}
	if len(m.Files) > 0 || !isFileName(m.Claim) || claimant(m.claimName()) == nil {
		return fmt.Errorf("the manifest of snapshot %s is %w at its claim", id, ErrCorrupt)
	}
	return nil
}

func isFileName(name string) bool { return filepath.IsLocal(name) && filepath.Base(name) == name }
