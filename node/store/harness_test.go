package store

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
)

const mb = 1 << 20

var testKey = []byte(strings.Repeat("k", MinKeyBytes))

// A bench is one node's view of a store.
type bench struct {
	testing.TB
	*Store
	raw bucket.Bucket
}

func found(t testing.TB, location string, key []byte) bench {
	raw, err := bucket.Open(t.Context(), location)
	b := bench{TB: t, raw: raw}
	b.check(err)
	b.Store, err = New(raw, key)
	b.check(err)
	b.check(b.Found(t.Context(), "region"))
	return b
}

// another returns a second node's view, which calls before ahead of each change, Get and Stat.
func (b bench) another(before func(op, name string) error) bench {
	s, err := New(hooked{b.raw, before}, b.objects.codec.key)
	b.check(err)
	s.Expect("region")
	return bench{b.TB, s, b.raw}
}

type hooked struct {
	bucket.Bucket
	before func(op, name string) error
}

func (h hooked) Put(ctx context.Context, name string, data []byte) error {
	if err := h.before("put", name); err != nil {
		return err
	}
	return h.Bucket.Put(ctx, name, data)
}

func (h hooked) Move(ctx context.Context, from, to string) error {
	if err := h.before("move", from); err != nil {
		return err
	}
	return h.Bucket.Move(ctx, from, to)
}

func (h hooked) Delete(ctx context.Context, name string) error {
	if err := h.before("delete", name); err != nil {
		return err
	}
	return h.Bucket.Delete(ctx, name)
}

func (h hooked) DeleteAll(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := h.before("delete", name); err != nil {
			return err
		}
	}
	return h.Bucket.DeleteAll(ctx, names)
}

func (h hooked) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	if err := h.before("get", name); err != nil {
		return nil, err
	}
	return h.Bucket.Get(ctx, name, limit)
}

func (h hooked) Stat(ctx context.Context, name string) (time.Time, error) {
	if err := h.before("stat", name); err != nil {
		return time.Time{}, err
	}
	return h.Bucket.Stat(ctx, name)
}

func (b bench) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b bench) fails(err error, part string) {
	b.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		b.Fatalf("got %v, want an error that mentions %q", err, part)
	}
}

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func ref(name string) *nodepb.StoredRef {
	tenant, id, _ := strings.Cut(name, "/")
	return &nodepb.StoredRef{Tenant: tenant, Id: id}
}

func (b bench) files(data []byte) Files {
	path := filepath.Join(b.TempDir(), "memory")
	b.check(os.WriteFile(path, data, 0o600))
	return Files{"memory": {path}}
}

func (b bench) tryPut(name string, data []byte) (int64, error) {
	snapshot := &nodepb.Snapshot{Env: map[string]string{"TOKEN": "hunter2"}}
	sizes, err := b.Put(b.Context(), ref(name), snapshot, b.files(data), PutOptions{})
	return sizes.Added, err
}

func (b bench) put(name string, data []byte) int64 {
	b.Helper()
	added, err := b.tryPut(name, data)
	b.check(err)
	return added
}

func (b bench) verify(name string, want []byte) error {
	m, err := b.Manifest(b.Context(), ref(name))
	if err != nil {
		return err
	}
	dir := b.TempDir()
	defer os.RemoveAll(dir)
	if err := b.Fetch(b.Context(), m, dir, Base{}); err != nil {
		return err
	}
	if got, _ := os.ReadFile(filepath.Join(dir, "memory")); !bytes.Equal(got, want) {
		return fmt.Errorf("%s came back different", name)
	}
	return nil
}

func (b bench) discard(names ...string) {
	b.Helper()
	for _, name := range names {
		b.check(b.Discard(b.Context(), []*nodepb.StoredRef{ref(name)}))
	}
}

func (b bench) collect() (waiting bool) {
	b.Helper()
	waiting, err := b.Collect(b.Context())
	b.check(err)
	return waiting
}

func (b bench) names(prefixes ...string) (names []string) {
	for _, prefix := range prefixes {
		b.check(b.raw.List(b.Context(), prefix, func(name string) error {
			names = append(names, name)
			return nil
		}))
	}
	return names
}

func (b bench) wantEmpty() {
	b.Helper()
	left := b.names(chunksPrefix, trashPrefix, snapshotsPrefix, uploadsPrefix, packsPrefix, claimsPrefix)
	if len(left) > 0 {
		b.Fatalf("%d objects are left, such as %s", len(left), left[0])
	}
}
