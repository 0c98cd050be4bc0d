package store

import (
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

// claims writes, lists and deletes the claims in a store.
type claims struct{ objects *objectStore }

// put writes the claim of a manifest. It leaves it to the caller to sync the claim's folder.
func (c *claims) put(ctx context.Context, m Manifest) error {
	claim := &storepb.Claim{Format: packFormat, Packs: packsOf(m.tenant, m.Packed)}
	object, err := c.objects.encodeMessage(m.claimName(), claim)
	if err != nil {
		return err
	}
	return c.objects.bucket.Put(ctx, m.claimName(), object)
}

func (c *claims) has(ctx context.Context, m Manifest) (bool, error) {
	_, err := c.objects.bucket.Stat(ctx, m.claimName())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// claimants returns the snapshots that have claims, whole or not.
func (c *claims) claimants(ctx context.Context) (refs []*nodepb.StoredRef, err error) {
	err = c.objects.bucket.List(ctx, claimsPrefix, func(name string) error {
		if ref := claimant(name); ref != nil {
			refs = append(refs, ref)
		}
		return nil
	})
	return refs, err
}

func (c *claims) releaseAllOf(ctx context.Context, refs []*nodepb.StoredRef) error {
	discarded := map[string]bool{}
	for _, ref := range refs {
		discarded[refPath(ref)] = true
	}
	var names []string
	err := c.objects.bucket.List(ctx, claimsPrefix, func(name string) error {
		if ref := claimant(name); ref != nil && discarded[refPath(ref)] {
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.release(ctx, names...)
}

// release deletes claims, which have to have been written before the call.
func (c *claims) release(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	if err := c.objects.bucket.Put(ctx, releasedName, []byte(ids.Random())); err != nil {
		return err
	}
	return c.objects.bucket.DeleteAll(ctx, names)
}

// lastRelease returns a value that changes before any claim is deleted. At first it is empty.
func (c *claims) lastRelease(ctx context.Context) (string, error) {
	data, err := c.objects.bucket.Get(ctx, releasedName, 1<<10)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// errClaimsChanged means that a collector has to try again.
var errClaimsChanged = errors.New("claims were deleted while they were read")

// list returns at least all the claims that there were at one moment.
func (c *claims) list(ctx context.Context) ([]bucket.Entry, error) {
	before, err := c.lastRelease(ctx)
	if err != nil {
		return nil, err
	}
	var entries []bucket.Entry
	for range 2 {
		listed, err := c.objects.scan(ctx, claimsPrefix)
		if err != nil {
			return nil, err
		}
		entries = append(entries, listed...)
	}
	after, err := c.lastRelease(ctx)
	if err != nil {
		return nil, err
	}
	if before != after {
		return nil, errClaimsChanged
	}
	slices.SortFunc(entries, func(a, b bucket.Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(entries, func(a, b bucket.Entry) bool { return a.Name == b.Name }), nil
}

func isPin(claim bucket.Entry) bool { return strings.Contains(claim.Name, "/"+pinID+".") }

func expiredPins(entries []bucket.Entry) (names []string) {
	for _, entry := range entries {
		if isPin(entry) && time.Since(entry.Written) > pinLasts {
			names = append(names, entry.Name)
		}
	}
	return names
}
