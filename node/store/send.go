package store

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

// A snapshot goes to another region's store in two round trips: one for its manifest,
// and one for the chunks that are missing there.

// MaxParcelBytes bounds a Parcel, and a Wanted.
const MaxParcelBytes = maxManifestBytes

// ErrOtherKey means that two stores cannot exchange snapshots.
var ErrOtherKey = errors.New("the two regions' stores do not have the same --store-key-file")

func (m Manifest) chunks() (all []*storepb.Chunk) {
	for _, file := range m.Files {
		all = append(all, file.Chunks...)
	}
	return all
}

// Parcel is what another store's Receive needs.
func (s *Store) Parcel(m Manifest) *storepb.Parcel {
	parcel := &storepb.Parcel{Manifest: m.Manifest, KeyCheck: s.codec.keyCheck()}
	for _, file := range m.Packed {
		if IsLayer(file.Name) && m.isOriginOf(file) {
			parcel.NewLayers = append(parcel.NewLayers, file.Name)
		}
	}
	return parcel
}

// Send writes the objects that another store wants of a snapshot.
func (s *Store) Send(ctx context.Context, m Manifest, wanted *storepb.Wanted, w io.Writer) error {
	if len(m.Packed) > 0 {
		return s.sendPacked(ctx, m, wanted, w)
	}
	chunks := m.chunks()
	if slices.ContainsFunc(wanted.Chunks, func(i uint32) bool { return int(i) >= len(chunks) }) {
		return errors.New("the snapshot has no such chunk")
	}
	// Read side by side, since a service takes long for each.
	for batch := range slices.Chunk(wanted.Chunks, cap(s.turns)) {
		objects, crew := make([][]byte, len(batch)), s.newCrew(ctx)
		var err error
		for i := 0; i < len(batch) && err == nil; i++ {
			err = crew.do(func(ctx context.Context) (err error) {
				objects[i], err = s.findChunk(ctx, chunkName(m.tenant, chunks[batch[i]]))
				return err
			})
		}
		if err := crew.finish(err); err != nil {
			return s.explain(err)
		}
		for _, object := range objects {
			if err := binary.Write(w, binary.BigEndian, uint32(len(object))); err != nil {
				return err
			}
			if _, err := w.Write(object); err != nil {
				return err
			}
		}
	}
	return nil
}

// Receive is Put, for a snapshot in another store. ask returns what that one Sends.
func (s *Store) Receive(ctx context.Context, ref *nodepb.StoredRef, parcel *storepb.Parcel, opts PutOptions,
	ask func(*storepb.Wanted) (io.ReadCloser, error),
) (Sizes, error) {
	m := Manifest{Manifest: parcel.Manifest, tenant: ref.GetTenant()}
	if !bytes.Equal(parcel.KeyCheck, s.codec.keyCheck()) {
		return Sizes{}, ErrOtherKey
	}
	if err := stored.CheckFormat(m.GetFormat(), packedManifest); err != nil {
		return Sizes{}, err
	}
	if err := m.check(ref.GetId()); err != nil {
		return Sizes{}, err
	}
	if len(m.Packed) > 0 {
		return s.writePacked(ctx, ref, m.Snapshot, &parcelSource{Store: s, manifest: m, newLayers: parcel.NewLayers, ask: ask}, opts)
	}
	return s.write(ctx, ref, m.Manifest, opts, func(u *upload) error {
		chunks := m.chunks()
		wanted, err := u.missing(ctx, chunks)
		if err != nil || len(wanted.Chunks) == 0 {
			return err
		}
		stream, err := ask(wanted)
		if err != nil {
			return err
		}
		defer stream.Close()
		objects, crew := bufio.NewReader(stream), s.newCrew(ctx)
		for i := 0; i < len(wanted.Chunks) && err == nil; i++ {
			var object []byte
			if object, err = readObject(objects); err == nil {
				err = crew.do(func(ctx context.Context) error { return u.receiveChunk(ctx, chunks[wanted.Chunks[i]], object) })
			}
		}
		return crew.finish(err)
	})
}

func (u *upload) missing(ctx context.Context, chunks []*storepb.Chunk) (_ *storepb.Wanted, err error) {
	var mu sync.Mutex
	wanted, crew := &storepb.Wanted{}, u.newCrew(ctx)
	for i := 0; i < len(chunks) && err == nil; i++ {
		err = crew.do(func(ctx context.Context) error {
			lacks, err := u.lacks(ctx, chunkName(u.tenant, chunks[i]))
			if lacks {
				mu.Lock()
				defer mu.Unlock()
				wanted.Chunks = append(wanted.Chunks, uint32(i))
			}
			return err
		})
	}
	return wanted, crew.finish(err)
}

func readObject(r io.Reader) (object []byte, err error) {
	var length uint32
	err = binary.Read(r, binary.BigEndian, &length)
	if err == nil && length > maxChunkBytes+objectOverhead {
		err = fmt.Errorf("a chunk has %d bytes", length)
	} else if err == nil {
		object = make([]byte, length)
		_, err = io.ReadFull(r, object)
	}
	if err != nil {
		return nil, fmt.Errorf("reading from the other region: %w", err)
	}
	return object, nil
}

// receiveChunk checks first. Other snapshots will rely on whatever has that name.
func (u *upload) receiveChunk(ctx context.Context, chunk *storepb.Chunk, object []byte) error {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	if _, err := u.openChunk(u.tenant, chunk, slices.Clone(object), scratch); err != nil {
		return fmt.Errorf("from the other region: %w", err)
	}
	return u.putObject(ctx, chunkName(u.tenant, chunk), object)
}
