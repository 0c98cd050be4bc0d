package store

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

// An objectStore reads and writes encoded objects in a bucket, or in a part of one.
type objectStore struct {
	bucket   bucket.Bucket
	codec    *codec
	identity *identity // of the whole bucket
	// slots has a token for each chunk in memory, whatever the number of snapshots under way.
	slots chan struct{}
}

func newObjectStore(b bucket.Bucket, codec *codec, identity *identity) *objectStore {
	slots := min(4*runtime.NumCPU(), remoteRequests)
	if b.Remote() {
		slots = remoteRequests
	}
	return &objectStore{bucket: b, codec: codec, identity: identity, slots: make(chan struct{}, slots)}
}

// under returns the objects under a prefix. They share the identity and the slots of the whole.
func (o *objectStore) under(prefix string) *objectStore {
	part := *o
	part.bucket = bucket.Under(o.bucket, prefix)
	return &part
}

// parallelism is how many requests are worth making at once.
func (o *objectStore) parallelism() int { return cap(o.slots) }

// explain adds the store's place to an error.
func (o *objectStore) explain(err error) error {
	if err != nil {
		return fmt.Errorf("the store at %s: %w", o.bucket, err)
	}
	return nil
}

// check verifies the store's identity, and explains a failure.
func (o *objectStore) check(ctx context.Context) error { return o.explain(o.identity.verify(ctx)) }

// missing returns the error for a chunk or a pack that a manifest names, and that is not there.
func (o *objectStore) missing(ctx context.Context, name string) error {
	if err := o.identity.verify(ctx); err != nil {
		return err
	}
	return fmt.Errorf("a snapshot is %w: %s is missing", ErrCorrupt, name)
}

func putSynced(ctx context.Context, b bucket.Bucket, name string, data []byte) error {
	if err := b.Put(ctx, name, data); err != nil {
		return err
	}
	return b.Sync(ctx, folderOf(name))
}

// A folderSet has the folders that have been written to, and have yet to be synced.
type folderSet map[string]bool

func (f folderSet) addFolderOf(name string) { f[folderOf(name)] = true }

// sync makes the objects in some folders outlast a power cut.
func (o *objectStore) sync(ctx context.Context, folders folderSet) error {
	for folder := range folders {
		if err := o.bucket.Sync(ctx, folder); err != nil {
			return err
		}
	}
	return nil
}

func (o *objectStore) scan(ctx context.Context, prefix string) (entries []bucket.Entry, err error) {
	err = o.bucket.Scan(ctx, prefix, func(entry bucket.Entry) error {
		entries = append(entries, entry)
		return nil
	})
	return entries, err
}

// refsUnder returns the names under a prefix that have the form TENANT/ID.
func (o *objectStore) refsUnder(ctx context.Context, prefix string) (refs []*nodepb.StoredRef, err error) {
	err = o.bucket.List(ctx, prefix, func(name string) error {
		if ref := refIn(strings.TrimPrefix(name, prefix)); ref != nil {
			refs = append(refs, ref)
		}
		return nil
	})
	return refs, err
}

func (o *objectStore) readMessage(ctx context.Context, name string, m stored.Message, newest uint32) error {
	object, err := o.bucket.Get(ctx, name, maxManifestBytes)
	if err != nil {
		return err
	}
	data, err := o.codec.decode(name, object, nil)
	if err != nil {
		return err
	}
	return stored.Decode(data, m, newest)
}

// writeMessage returns the size of the object.
func (o *objectStore) writeMessage(ctx context.Context, name string, m stored.Message) (int, error) {
	object, err := o.encodeMessage(name, m)
	if err != nil {
		return 0, err
	}
	return len(object), putSynced(ctx, o.bucket, name, object)
}

func (o *objectStore) encodeMessage(name string, m stored.Message) ([]byte, error) {
	data, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	if len(data) > maxManifestBytes-objectOverhead {
		return nil, fmt.Errorf("%s would be over %d MiB", name, maxManifestBytes>>20)
	}
	return o.codec.encode(name, data, nil), nil
}
