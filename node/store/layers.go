package store

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/storepb"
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

// OwnLayerBytes returns how much each of the tenant's own layers has, by its name.
func (m Manifest) OwnLayerBytes() map[string]int64 {
	bytes := map[string]int64{}
	for _, file := range m.Packed {
		if IsLayer(file.Name) && !file.Shared {
			bytes[file.Name] = dataBytes(file)
		}
	}
	return bytes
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
