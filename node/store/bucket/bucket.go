// Package bucket keeps named objects in a directory, or with an S3 service.
package bucket

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Bucket holds objects, whose names have slashes. A missing one gives
// fs.ErrNotExist. It is safe for concurrent use, also by several hosts.
type Bucket interface {
	fmt.Stringer
	// Remote says that requests are slow and reads cost money.
	Remote() bool

	// Put replaces an object, whole or not at all.
	Put(ctx context.Context, name string, data []byte) error
	// Sync makes the objects directly under a prefix outlast a power cut.
	Sync(ctx context.Context, prefix string) error
	// Get fails if the object has more than limit bytes.
	Get(ctx context.Context, name string, limit int64) ([]byte, error)
	// GetRange returns a part of an object, and less than length if the object ends first.
	GetRange(ctx context.Context, name string, offset, length int64) ([]byte, error)
	// Stat returns when the object was written, by the bucket's clock.
	Stat(ctx context.Context, name string) (time.Time, error)
	// Move leaves the object under one name or the other, or both, at every moment.
	Move(ctx context.Context, from, to string) error
	// Delete does not mind a missing object.
	Delete(ctx context.Context, name string) error
	// DeleteAll is Delete for each, in as few requests as the service allows.
	DeleteAll(ctx context.Context, names []string) error
	// List visits the objects under a prefix, which ends in a slash, in no order.
	List(ctx context.Context, prefix string, visit func(name string) error) error
	// Scan is List, with what is known of each object without reading it.
	Scan(ctx context.Context, prefix string, visit func(Entry) error) error
	// Prune frees what a prefix takes once it has no objects, and will get none.
	Prune(prefix string)
	// Tidy removes what writers that crashed have left, if it is older than age.
	Tidy(ctx context.Context, age time.Duration) error
}

// An Entry describes an object.
type Entry struct {
	Name string
	Size int64
	// Written is by the bucket's clock.
	Written time.Time
	// Version changes when the object's contents do.
	Version string
}

// Open takes the path of a directory, or a URL s3://BUCKET/PREFIX. It does not
// reach for either yet.
func Open(ctx context.Context, location string) (Bucket, error) {
	switch scheme, _, isURL := strings.Cut(location, "://"); {
	case !isURL:
		return openDir(location)
	case scheme == "s3":
		return openS3(ctx, location)
	default:
		return nil, fmt.Errorf("a store is a directory or an s3:// URL, not %.20s://", scheme)
	}
}

func deleteEach(ctx context.Context, b Bucket, names []string) error {
	const atOnce = 16
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, name := range names {
		group.Go(func() error { return b.Delete(ctx, name) })
	}
	return group.Wait()
}

func readAll(r io.Reader, size, limit int64) ([]byte, error) {
	if size < 0 || size > limit {
		return nil, fmt.Errorf("it has %d bytes, and should have at most %d", size, limit)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}
