// Package parts names what a snapshot needs beside its own files: the stock image, the
// guest image and the runtime that it ran on. A region's store has each part as an image,
// and its record has the part's digest, which is the only thing that a node believes.
package parts

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// Owner and idPrefix make a name that release 33eca20 takes for an image's. Its nodes
	// would collect the chunks of anything else, and its `skerry store copy` would skip it.
	Owner    = "skerry"
	idPrefix = "image-part-"
	// idBytes of the digest keep an ID within the length of a name.
	idBytes = 24
)

// A Key is how Needs name a part. Two builds with one key can stand in for each other.
type Key struct {
	Kind nodepb.Part_Kind
	Name string
}

// KeyOf returns a part's key.
func KeyOf(part *nodepb.Part) Key { return Key{part.GetKind(), part.GetName()} }

func (k Key) String() string {
	if k.Kind == nodepb.Part_KIND_RUNTIME {
		return "runtime " + k.Name
	}
	return "image " + k.Name
}

// Needs returns a Needs that names only this part.
func (k Key) Needs() *nodepb.Needs {
	if k.Kind == nodepb.Part_KIND_RUNTIME {
		return &nodepb.Needs{Platform: &nodepb.Platform{Version: k.Name}}
	}
	return &nodepb.Needs{Images: &nodepb.Images{Root: k.Name}}
}

// Of returns the parts that snapshots need, each once.
func Of(needs ...*nodepb.Needs) []Key {
	var keys []Key
	for _, n := range needs {
		keys = add(keys, nodepb.Part_KIND_RUNTIME, n.GetPlatform().GetVersion())
		keys = add(keys, nodepb.Part_KIND_IMAGE, n.GetImages().GetRoot(), n.GetImages().GetGuest())
	}
	return keys
}

// On returns the parts that a node has on its own disk.
func On(node *nodepb.Report) []Key {
	keys := add(nil, nodepb.Part_KIND_RUNTIME, node.GetVersions()...)
	return add(keys, nodepb.Part_KIND_IMAGE, node.GetImages()...)
}

// InUseOn returns those of On that the store should have ahead of any snapshot.
func InUseOn(node *nodepb.Report) []Key {
	return slices.DeleteFunc(On(node), func(key Key) bool { return slices.Contains(node.GetUnusedImages(), key.Name) })
}

func add(keys []Key, kind nodepb.Part_Kind, names ...string) []Key {
	for _, name := range names {
		key := Key{kind, name}
		if name != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Lacking returns the parts that a node would have to fetch for a snapshot.
func Lacking(node *nodepb.Report, needs *nodepb.Needs) []Key {
	has := On(node)
	return slices.DeleteFunc(Of(needs), func(key Key) bool { return slices.Contains(has, key) })
}

// Suits reports whether a node could run a part. Firecracker's version ends in the series of
// the host's kernel, which cannot be fetched.
func Suits(node *nodepb.Report, part *nodepb.Part) bool {
	if node.GetArchitecture() == "" || node.GetArchitecture() != part.GetArchitecture() {
		return false
	}
	if part.Kind != nodepb.Part_KIND_RUNTIME || node.GetPlatform().GetRuntime() != nodepb.Firecracker {
		return true
	}
	_, wanted, _ := strings.Cut(part.Name, "/")
	_, running, _ := strings.Cut(node.Platform.Version, "/")
	return wanted == running
}

// IsWhole reports whether a part from another process can be put on record.
func IsWhole(part *nodepb.Part) bool {
	const maxNameBytes = 256
	return len(part.GetDigest()) == sha256.Size && part.Name != "" && len(part.Name)+len(part.Architecture) <= maxNameBytes
}

// Image returns where a store has a part that IsWhole.
func Image(part *nodepb.Part) *directorypb.Image {
	return &directorypb.Image{Tenant: Owner, Id: idPrefix + hex.EncodeToString(part.Digest[:idBytes])}
}

// IsID reports whether an ID in the store is a part's.
func IsID(id string) bool { return strings.HasPrefix(id, idPrefix) }

// IsImage reports whether an image is a part, and so no tenant's secret.
func IsImage(image *directorypb.Image) bool { return image.GetTenant() == Owner && IsID(image.GetId()) }

const layerPrefix, layerSuffix = "00-operator-", ".layer"

// LayerName is what an image that is a part is called as the lowest layer of a built image.
func LayerName(image string) string { return layerPrefix + image + layerSuffix }

// ImageOfLayer is the inverse of LayerName.
func ImageOfLayer(layer string) (image string, ok bool) {
	image, ok = strings.CutPrefix(layer, layerPrefix)
	return strings.TrimSuffix(image, layerSuffix), ok
}
