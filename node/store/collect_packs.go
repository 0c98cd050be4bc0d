package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"skerry.dev/skerry/proto/storepb"
)

// collectPacks deletes the packs that have no claim. It reports whether it has to be called again.
func (c *collector) collectPacks(ctx context.Context) (again bool, _ error) {
	// Packs are listed first, so that the claim under which each was written is older than the
	// listings of claims.
	var packs []string
	err := c.objects.bucket.List(ctx, packsPrefix, func(name string) error {
		packs = append(packs, name)
		return nil
	})
	if err != nil {
		return false, err
	}
	kept, err := c.readClaims(ctx)
	if errors.Is(err, errClaimsChanged) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	packs = slices.DeleteFunc(packs, kept.claimed.has)
	// Nobody tells the leader when a pin goes, so what it alone keeps is waited for.
	again = slices.ContainsFunc(packs, kept.pinned.has)
	if err := c.deleteUnnamed(ctx, slices.DeleteFunc(packs, kept.pinned.has)); err != nil {
		return false, err
	}
	return again || len(kept.expiredPins) > 0, c.claims.release(ctx, kept.expiredPins...)
}

// keptPacks are the packs that the claims of one moment name.
type keptPacks struct {
	// pinned has those of the young pins, which are likely to go soon, and claimed all the others.
	claimed, pinned *nameSet
	// expiredPins names the claims that no node has come back for.
	expiredPins []string
}

func (c *collector) readClaims(ctx context.Context) (*keptPacks, error) {
	entries, err := c.claims.list(ctx)
	if err != nil {
		return nil, err
	}
	c.inClaims.keepOnly(entries)
	kept := &keptPacks{claimed: newNameSet(c.seed), pinned: newNameSet(c.seed), expiredPins: expiredPins(entries)}
	for _, entry := range entries {
		hashes, err := c.inClaims.get(entry, func() ([]uint64, error) {
			claim := &storepb.Claim{}
			err := c.objects.readMessage(ctx, entry.Name, claim, packFormat)
			return c.hashNames(claim.Packs), err
		})
		switch {
		case errors.Is(err, fs.ErrNotExist): // it may have been the witness of one that was not listed
			return nil, errClaimsChanged
		case errors.Is(err, ErrCorrupt):
			kept.claimed.keepAllOf(ownerIn(entry.Name))
		case err != nil:
			return nil, err
		case isPin(entry) && time.Since(entry.Written) < pinAwaited:
			kept.pinned.addHashes(hashes...)
		default:
			kept.claimed.addHashes(hashes...)
		}
	}
	kept.claimed.sort()
	kept.pinned.sort()
	return kept, nil
}

// deleteUnnamed spares the packs that a manifest names, in case an operator has lost its claim.
func (c *collector) deleteUnnamed(ctx context.Context, packs []string) error {
	if len(packs) == 0 {
		return nil
	}
	named, err := c.namedByManifests(ctx)
	if err != nil {
		return err
	}
	return c.objects.bucket.DeleteAll(ctx, slices.DeleteFunc(packs, named.has))
}
