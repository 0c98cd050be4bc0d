package store

import (
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// Names in the bucket.
const (
	identityName    = "identity"
	snapshotsPrefix = "snapshots/"
	uploadsPrefix   = "uploads/"
	chunksPrefix    = "chunks/"
	trashPrefix     = "trash/"
	// sharedOwner stands for the templates. No tenant can have that name.
	sharedOwner = "_templates"
)

func checkRef(ref *nodepb.StoredRef) error {
	return errors.Join(ids.CheckName("tenant", ref.GetTenant()), ids.CheckName("snapshot", ref.GetId()))
}

func refPath(ref *nodepb.StoredRef) string { return ref.Tenant + "/" + ref.Id }

func folderOf(name string) string { return name[:strings.LastIndexByte(name, '/')+1] }

// ownerOf takes a chunk or a packed file.
func ownerOf(tenant string, of interface{ GetShared() bool }) string {
	if of.GetShared() {
		return sharedOwner
	}
	return tenant
}

func chunkName(tenant string, chunk *storepb.Chunk) string {
	hash := hex.EncodeToString(chunk.Hash)
	return chunksPrefix + ownerOf(tenant, chunk) + "/" + hash[:1] + "/" + hash
}

// pageAfter returns up to limit of some sorted refs, from after the one given.
func pageAfter(refs []*nodepb.StoredRef, after *nodepb.StoredRef, limit int) (page []*nodepb.StoredRef, more bool) {
	refs = slices.DeleteFunc(refs, func(ref *nodepb.StoredRef) bool { return compareRefs(ref, after) <= 0 })
	return refs[:min(len(refs), limit)], len(refs) > limit
}

// refIn undoes refPath. It returns nil for a name that is not ours.
func refIn(path string) *nodepb.StoredRef {
	tenant, id, _ := strings.Cut(path, "/")
	ref := &nodepb.StoredRef{Tenant: tenant, Id: id}
	if checkRef(ref) != nil {
		return nil
	}
	return ref
}

func compareRefs(a, b *nodepb.StoredRef) int {
	if a.GetTenant() != b.GetTenant() {
		return strings.Compare(a.GetTenant(), b.GetTenant())
	}
	return strings.Compare(a.GetId(), b.GetId())
}

// ownerIn takes the name of an object that is in its owner's folder.
func ownerIn(name string) string {
	_, rest, _ := strings.Cut(name, "/")
	owner, _, _ := strings.Cut(rest, "/")
	return owner
}
