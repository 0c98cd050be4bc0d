package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/node/store/bucket/s3test"
)

// unfounded returns a view of a place that no node has made its store.
func unfounded(t *testing.T, location string, key []byte) bench {
	raw, err := bucket.Open(t.Context(), location)
	b := bench{TB: t, raw: raw}
	b.check(err)
	b.Store, err = New(raw, key)
	b.check(err)
	return b
}

func (b bench) copyTo(to bench, opts CopyOptions) Copied {
	b.Helper()
	copied, err := b.Copy(b.Context(), to.Store, opts)
	b.check(err)
	return copied
}

func (b bench) damage(name string) {
	b.Helper()
	object, err := b.raw.Get(b.Context(), name, mb)
	b.check(err)
	object[len(object)/2]++
	b.check(b.raw.Put(b.Context(), name, object))
}

func TestAStoreMovesToS3AndBack(t *testing.T) {
	service := s3test.Start(t)
	from := found(t, t.TempDir(), testKey)
	remote := unfounded(t, service.URL("copy"), testKey)
	back := unfounded(t, t.TempDir(), testKey)
	from.put("a/one", noise(1, mb))
	from.put("b/image-two", noise(2, mb))
	from.copyTo(remote, CopyOptions{})
	remote.copyTo(back, CopyOptions{})
	for _, b := range []bench{remote, back} {
		b.check(b.Join(t.Context(), "region"))
		b.check(errors.Join(b.verify("a/one", noise(1, mb)), b.verify("b/image-two", noise(2, mb))))
	}
}

func TestACopyThatWasCutShortGoesOn(t *testing.T) {
	from, to := found(t, t.TempDir(), nil), unfounded(t, t.TempDir(), nil)
	from.put("a/one", noise(1, 2*mb))
	from.put("a/two", noise(2, 2*mb))
	chunks := int64(len(from.names(chunksPrefix)))
	var puts atomic.Int64
	_, err := from.Copy(t.Context(), to.another(func(op, name string) error {
		if op == "put" && strings.HasPrefix(name, chunksPrefix) && puts.Add(1) > chunks*3/4 {
			return errors.New("the link is down")
		}
		return nil
	}).Store, CopyOptions{})
	from.fails(err, "the link is down")
	if err := to.Join(t.Context(), "region"); !errors.Is(err, ErrMissing) {
		t.Fatalf("joining half a copy: %v", err)
	}
	to.fails(to.Found(t.Context(), "other"), "another region")

	written := int64(len(to.names(chunksPrefix)))
	if copied := from.copyTo(to, CopyOptions{}); copied.Snapshots != 2 || written == 0 || copied.Chunks != chunks-written {
		t.Errorf("of %d chunks %d were there, and then %+v", chunks, written, copied)
	}
	to.check(to.Join(t.Context(), "region"))
	to.check(errors.Join(to.verify("a/one", noise(1, 2*mb)), to.verify("a/two", noise(2, 2*mb))))
	if left := to.names(uploadsPrefix); len(left) > 0 {
		t.Errorf("left %v", left)
	}

	// As a backup, it keeps what has been deleted since, and gives it back.
	from.discard("a/one")
	from.collect()
	if copied := from.copyTo(to, CopyOptions{}); copied.Chunks != 0 {
		t.Errorf("a repeat wrote %+v", copied)
	}
	to.copyTo(from, CopyOptions{})
	from.check(from.verify("a/one", noise(1, 2*mb)))
}

func TestACopyFindsDamage(t *testing.T) {
	from, to := found(t, t.TempDir(), nil), unfounded(t, t.TempDir(), nil)
	from.put("a/one", noise(1, mb))
	from.put("b/two", noise(2, mb))
	from.damage(from.names(chunksPrefix + "a/")[0])
	copied := from.copyTo(to, CopyOptions{})
	if copied.Snapshots != 1 || !strings.Contains(copied.Damaged["a/one"], "checksum") {
		t.Fatalf("got %+v", copied)
	}
	if got := to.names(snapshotsPrefix, uploadsPrefix); len(got) != 1 {
		t.Fatalf("the copy has %v", got)
	}

	from.discard("a/one")
	to.damage(to.names(chunksPrefix + "b/")[0])
	if copied := from.copyTo(to, CopyOptions{Recheck: true}); copied.Chunks != 1 {
		t.Errorf("mending one chunk: %+v", copied)
	}
	to.check(to.verify("b/two", noise(2, mb)))
}

func TestACopyFromAStoreInUse(t *testing.T) {
	from, to := found(t, t.TempDir(), nil), unfounded(t, t.TempDir(), nil)
	from.put("a/one", noise(1, mb))
	from.put("a/two", noise(2, mb))
	copied := from.copyTo(to, CopyOptions{Progress: func(int, int) {
		from.discard("a/two")
		from.collect()
	}})
	if copied.Snapshots != 1 || len(copied.Damaged) > 0 {
		t.Errorf("got %+v", copied)
	}
}

func TestCopiesThatAreRefused(t *testing.T) {
	dir := t.TempDir()
	from, other := found(t, dir, testKey), unfounded(t, t.TempDir(), testKey)
	from.put("a/one", noise(1, mb))
	other.check(other.Found(t.Context(), "other"))
	_, err := from.Copy(t.Context(), other.Store, CopyOptions{})
	from.fails(err, "holds another store")
	other.check(other.Check(t.Context()))

	target := filepath.Join(t.TempDir(), "new")
	_, err = unfounded(t, dir, nil).Copy(t.Context(), unfounded(t, target, nil).Store, CopyOptions{})
	from.fails(err, "--store-key-file")
	_, err = unfounded(t, t.TempDir(), nil).Copy(t.Context(), unfounded(t, target, nil).Store, CopyOptions{})
	from.fails(err, "it is empty")
	if _, err := os.Stat(target); err == nil {
		t.Error("a refused copy has made its target")
	}
}
