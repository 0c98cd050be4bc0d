package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

const (
	maxIdentityBytes = 1 << 10
	// verifiedFor is how long a service is taken to be the store that it was seen to be.
	verifiedFor = 5 * time.Minute
)

var errTaken = fmt.Errorf(
	"%w: it is, or was, that of another region or deployment; give each an empty one of its own", ErrForeign)

// An identity knows which store a bucket should hold, and compares that with what it does hold.
type identity struct {
	bucket   bucket.Bucket
	keyCheck []byte // of this node's key

	expected atomic.Pointer[string] // nil until it is known which store this should be
	// verifiedAt is when the bucket was last seen to be the expected store, or nil.
	verifiedAt atomic.Pointer[time.Time]
}

func (i *identity) expect(id string) {
	i.expected.Store(&id)
	i.verifiedAt.Store(nil)
}

// join expects the store with that ID, if the bucket holds it and can be written.
func (i *identity) join(ctx context.Context, id string) error {
	if err := i.compare(ctx, id); err != nil {
		return err
	}
	probe := "probe-" + ids.Random()
	if err := i.bucket.Put(ctx, probe, nil); err != nil {
		return err
	}
	i.expect(id)
	return i.bucket.Delete(ctx, probe)
}

// create gives the bucket an ID, and joins it. It replaces only an ID that is the expected one.
func (i *identity) create(ctx context.Context, id string) error {
	_, err := i.bucket.Stat(ctx, identityName)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && i.verify(ctx) != nil {
		return errTaken
	}
	data, err := proto.Marshal(&storepb.Identity{Format: Format, Id: id, KeyCheck: i.keyCheck})
	if err != nil {
		return err
	}
	if err := putSynced(ctx, i.bucket, identityName, data); err != nil {
		return err
	}
	return i.join(ctx, id)
}

// adopt expects whichever store the bucket holds, and returns its identity as that is stored.
func (i *identity) adopt(ctx context.Context) ([]byte, error) {
	data, err := i.bucket.Get(ctx, identityName, maxIdentityBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("it is empty, missing, not mounted, or a copy that was not finished")
	}
	if err != nil {
		return nil, err
	}
	found := &storepb.Identity{}
	if err := stored.Decode(data, found, Format); err != nil {
		return nil, fmt.Errorf("reading its identity: %w", err)
	}
	if !bytes.Equal(found.KeyCheck, i.keyCheck) {
		return nil, errors.New("give the --store-key-file that its nodes have, and none if they have none")
	}
	i.expect(found.Id)
	return data, nil
}

// verify returns nil if the bucket holds the expected store now.
func (i *identity) verify(ctx context.Context) error {
	id := i.expected.Load()
	if id == nil {
		return errors.New("this node has not joined it yet")
	}
	if err := i.compare(ctx, *id); err != nil {
		i.verifiedAt.Store(nil)
		return err
	}
	i.verifiedAt.Store(new(time.Now()))
	return nil
}

// verifyLately is verify, but does not ask a service again within verifiedFor.
func (i *identity) verifyLately(ctx context.Context) error {
	at := i.verifiedAt.Load()
	if i.bucket.Remote() && at != nil && time.Since(*at) < verifiedFor {
		return nil
	}
	return i.verify(ctx)
}

// compare returns nil if the bucket holds the store with that ID, under this node's key.
func (i *identity) compare(ctx context.Context, id string) error {
	data, err := i.bucket.Get(ctx, identityName, maxIdentityBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMissing
	}
	if err != nil {
		return err
	}
	found := &storepb.Identity{}
	if err := stored.Decode(data, found, Format); err != nil {
		return fmt.Errorf("%w: reading its identity: %w", ErrForeign, err)
	}
	switch {
	case found.Id != id:
		return fmt.Errorf("%w: it belongs to another; a region's nodes need one --store that they share", ErrForeign)
	case bytes.Equal(found.KeyCheck, i.keyCheck):
		return nil
	case len(found.KeyCheck) == 0:
		return fmt.Errorf("%w: it was made without encryption, and this node has a --store-key-file", ErrForeign)
	default:
		return fmt.Errorf("%w: it is encrypted, and this node's --store-key-file is missing or holds another key", ErrForeign)
	}
}
