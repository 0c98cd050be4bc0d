package store

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// A pack is kept while a claim names it. An upload first writes a claim on all the packs that
// it needs. It may rely on an old pack only if an earlier claim on that, its witness, is seen
// to be there afterwards. A claim's name is never used twice. So a pack is claimed without a
// break from before it is written, and once it has no claim it never gets a valid one again.
//
// A collector therefore needs only the claims of one moment. A listing is not of one moment:
// it may miss both a claim that is deleted meanwhile, and the next. So the collector lists
// twice. Both listings miss a claim of the moment between them only if that was written and
// deleted while they ran. Whoever deletes claims first rewrites the object "released", which
// the collector reads before and after.

const (
	// claimsPrefix is followed by TENANT/ID.SERIAL for a snapshot, and TENANT/_pin.SERIAL for a pin.
	claimsPrefix = "claims/"
	releasedName = "released"

	pinID = "_pin"
	// pinLasts frees what a node that never came back was reading.
	pinLasts = 24 * time.Hour
	// pinAwaited is more than most layers take to be fetched.
	pinAwaited = 5 * time.Minute
)

func newClaim(id string) string { return id + "." + ids.Random() }

func claimSerial(claim string) string {
	_, serial, _ := strings.Cut(claim, ".")
	return serial
}

// claimName is the whole name of the snapshot's claim.
func (m Manifest) claimName() string { return claimsPrefix + m.tenant + "/" + m.Claim }

// claimant returns the snapshot that a claim is for, or nil.
func claimant(name string) *nodepb.StoredRef {
	path, _, _ := strings.Cut(strings.TrimPrefix(name, claimsPrefix), ".")
	return refIn(path)
}

// putClaim leaves it to the caller to sync the claim's folder.
func (s *Store) putClaim(ctx context.Context, m Manifest) error {
	object, err := s.encodeMessage(m.claimName(), &storepb.Claim{Format: packFormat, Packs: packsOf(m.tenant, m.Packed)})
	if err != nil {
		return err
	}
	return s.bucket.Put(ctx, m.claimName(), object)
}

func (s *Store) isClaimed(ctx context.Context, m Manifest) (bool, error) {
	_, err := s.bucket.Stat(ctx, m.claimName())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// claimedRefs returns the snapshots that have claims, whole or not.
func (s *Store) claimedRefs(ctx context.Context) (refs []*nodepb.StoredRef, err error) {
	err = s.bucket.List(ctx, claimsPrefix, func(name string) error {
		if ref := claimant(name); ref != nil {
			refs = append(refs, ref)
		}
		return nil
	})
	return refs, err
}

func (s *Store) releaseClaimsOf(ctx context.Context, refs []*nodepb.StoredRef) error {
	discarded := map[string]bool{}
	for _, ref := range refs {
		discarded[refPath(ref)] = true
	}
	var names []string
	err := s.bucket.List(ctx, claimsPrefix, func(name string) error {
		if ref := claimant(name); ref != nil && discarded[refPath(ref)] {
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.release(ctx, names...)
}

// release deletes claims, which have to have been written before the call.
func (s *Store) release(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	if err := s.bucket.Put(ctx, releasedName, []byte(ids.Random())); err != nil {
		return err
	}
	return s.bucket.DeleteAll(ctx, names)
}

func (s *Store) lastRelease(ctx context.Context) ([]byte, error) {
	data, err := s.bucket.Get(ctx, releasedName, 1<<10)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// errClaimsChanged means that a collector has to try again.
var errClaimsChanged = errors.New("claims were deleted while they were read")

// collectPacks deletes the packs that have no claim. It reports whether it has to be called again.
func (s *Store) collectPacks(ctx context.Context) (again bool, _ error) {
	// First, so that the claim under which each was written is older than the listings.
	var packs []string
	err := s.bucket.List(ctx, packsPrefix, func(name string) error {
		packs = append(packs, name)
		return nil
	})
	if err != nil {
		return false, err
	}
	claims, err := s.listClaims(ctx)
	var claimed, pinned *chunkSet
	if err == nil {
		claimed, pinned, err = s.claimedPacks(ctx, claims)
	}
	if errors.Is(err, errClaimsChanged) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	packs = slices.DeleteFunc(packs, claimed.has)
	// Nobody tells the leader when a pin goes, so what it alone keeps is waited for.
	again = slices.ContainsFunc(packs, pinned.has)
	if err := s.deleteUnnamed(ctx, slices.DeleteFunc(packs, pinned.has)); err != nil {
		return false, err
	}
	expired := expiredPins(claims)
	return again || len(expired) > 0, s.release(ctx, expired...)
}

// deleteUnnamed spares the packs that a manifest names, in case an operator has lost its claim.
func (s *Store) deleteUnnamed(ctx context.Context, packs []string) error {
	if len(packs) == 0 {
		return nil
	}
	named, err := s.liveChunks(ctx)
	if err != nil {
		return err
	}
	return s.bucket.DeleteAll(ctx, slices.DeleteFunc(packs, named.has))
}

// listClaims returns at least all the claims that there were at one moment.
func (s *Store) listClaims(ctx context.Context) ([]bucket.Entry, error) {
	before, err := s.lastRelease(ctx)
	if err != nil {
		return nil, err
	}
	var claims []bucket.Entry
	for range 2 {
		listed, err := s.scan(ctx, claimsPrefix)
		if err != nil {
			return nil, err
		}
		claims = append(claims, listed...)
	}
	after, err := s.lastRelease(ctx)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(before, after) {
		return nil, errClaimsChanged
	}
	slices.SortFunc(claims, func(a, b bucket.Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(claims, func(a, b bucket.Entry) bool { return a.Name == b.Name }), nil
}

// claimedPacks returns those of the pins that are likely to go soon apart.
func (s *Store) claimedPacks(ctx context.Context, claims []bucket.Entry) (claimed, pinned *chunkSet, _ error) {
	s.claimed.keepOnly(claims)
	claimed, pinned = newChunkSet(s.hashSeed), newChunkSet(s.hashSeed)
	for _, entry := range claims {
		hashes, err := s.claimed.get(entry, func() ([]uint64, error) {
			claim := &storepb.Claim{}
			err := s.readMessage(ctx, entry.Name, claim, packFormat)
			return s.hashNames(claim.Packs), err
		})
		switch {
		case errors.Is(err, fs.ErrNotExist): // it may have been the witness of one that was not listed
			return nil, nil, errClaimsChanged
		case errors.Is(err, ErrCorrupt):
			claimed.keepAllOf(ownerIn(entry.Name))
		case err != nil:
			return nil, nil, err
		case isPin(entry) && time.Since(entry.Written) < pinAwaited:
			pinned.addHashes(hashes...)
		default:
			claimed.addHashes(hashes...)
		}
	}
	claimed.sort()
	pinned.sort()
	return claimed, pinned, nil
}

func isPin(claim bucket.Entry) bool { return strings.Contains(claim.Name, "/"+pinID+".") }

func expiredPins(claims []bucket.Entry) (names []string) {
	for _, entry := range claims {
		if isPin(entry) && time.Since(entry.Written) > pinLasts {
			names = append(names, entry.Name)
		}
	}
	return names
}
