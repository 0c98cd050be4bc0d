package store

import (
	"bytes"
	"context"
	"errors"
	"io"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

// A snapshot goes to another region's store in two round trips: one for its manifest,
// and one for the chunks or layers that are missing there.

// MaxParcelBytes bounds a Parcel, and a Wanted.
const MaxParcelBytes = maxManifestBytes

// ErrOtherKey means that two stores cannot exchange snapshots.
var ErrOtherKey = errors.New("the two regions' stores do not have the same --store-key-file")

// Parcel is what another store's Receive needs.
func (s *Store) Parcel(m Manifest) *storepb.Parcel {
	parcel := &storepb.Parcel{Manifest: m.Manifest, KeyCheck: s.identity.keyCheck}
	if m.isPacked() && directorypb.IsImageID(m.Claim) {
		return parcel // the other store may have had its layers from an image that was built later
	}
	for _, file := range m.Packed {
		if IsLayer(file.Name) && m.isOriginOf(file) {
			parcel.NewLayers = append(parcel.NewLayers, file.Name)
		}
	}
	return parcel
}

// ManifestToSend is Manifest, but costs no request just after this node has stored the snapshot.
func (s *Store) ManifestToSend(ctx context.Context, ref *nodepb.StoredRef) (Manifest, error) {
	if err := checkRef(ref); err != nil {
		return Manifest{}, err
	}
	if m, ok := s.packs.recent.get(ref); ok {
		return m, nil
	}
	return s.Manifest(ctx, ref)
}

// Send writes the objects that another store wants of a snapshot.
func (s *Store) Send(ctx context.Context, m Manifest, wanted *storepb.Wanted, w io.Writer) error {
	if m.isPacked() {
		return s.packs.send(ctx, m, wanted, w)
	}
	return s.chunks.send(ctx, m, wanted, w)
}

// An AskFunc asks another store for parts of a snapshot, and returns what that one Sends.
type AskFunc func(*storepb.Wanted) (io.ReadCloser, error)

// Receive is Put, for a snapshot in another store.
func (s *Store) Receive(
	ctx context.Context, ref *nodepb.StoredRef, parcel *storepb.Parcel, opts PutOptions, ask AskFunc,
) (Sizes, error) {
	m := Manifest{Manifest: parcel.Manifest, tenant: ref.GetTenant()}
	if !bytes.Equal(parcel.KeyCheck, s.identity.keyCheck) {
		return Sizes{}, ErrOtherKey
	}
	if err := stored.CheckFormat(m.GetFormat(), packedManifest); err != nil {
		return Sizes{}, err
	}
	if err := m.check(ref.GetId()); err != nil {
		return Sizes{}, err
	}
	if m.isPacked() {
		return s.packs.write(ctx, ref, m.Snapshot, s.packs.newParcelSource(m, parcel.NewLayers, ask), opts)
	}
	return s.chunks.write(ctx, ref, m.Manifest, opts, func(u *chunkUpload) error {
		return u.receive(ctx, m.chunks(), ask)
	})
}
