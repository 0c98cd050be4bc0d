package bucket

import (
	"context"
	"strings"
	"time"
)

// Under returns the part of a bucket whose names begin with a prefix, as a bucket of its own.
// The prefix ends in a slash. String and Tidy are still those of the whole.
func Under(b Bucket, prefix string) Bucket { return under{b, prefix} }

type under struct {
	Bucket
	prefix string
}

func (u under) Put(ctx context.Context, name string, data []byte) error {
	return u.Bucket.Put(ctx, u.prefix+name, data)
}

func (u under) Sync(ctx context.Context, prefix string) error {
	return u.Bucket.Sync(ctx, u.prefix+prefix)
}

func (u under) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	return u.Bucket.Get(ctx, u.prefix+name, limit)
}

func (u under) GetRange(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	return u.Bucket.GetRange(ctx, u.prefix+name, offset, length)
}

func (u under) Stat(ctx context.Context, name string) (time.Time, error) {
	return u.Bucket.Stat(ctx, u.prefix+name)
}

func (u under) Move(ctx context.Context, from, to string) error {
	return u.Bucket.Move(ctx, u.prefix+from, u.prefix+to)
}

func (u under) Delete(ctx context.Context, name string) error {
	return u.Bucket.Delete(ctx, u.prefix+name)
}

func (u under) DeleteAll(ctx context.Context, names []string) error {
	var whole []string
	for _, name := range names {
		whole = append(whole, u.prefix+name)
	}
	return u.Bucket.DeleteAll(ctx, whole)
}

func (u under) List(ctx context.Context, prefix string, visit func(string) error) error {
	return u.Bucket.List(ctx, u.prefix+prefix, func(name string) error {
		return visit(strings.TrimPrefix(name, u.prefix))
	})
}

func (u under) Scan(ctx context.Context, prefix string, visit func(Entry) error) error {
	return u.Bucket.Scan(ctx, u.prefix+prefix, func(entry Entry) error {
		entry.Name = strings.TrimPrefix(entry.Name, u.prefix)
		return visit(entry)
	})
}

func (u under) Prune(prefix string) { u.Bucket.Prune(u.prefix + prefix) }
