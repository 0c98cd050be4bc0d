package store

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/volumepb"
)

var testVolume = &volumepb.Volume{Id: "data", Tenant: "acme"}

func (b bench) editVolume(volume *volumepb.Volume, edit Edit) *storepb.VolumeManifest {
	b.Helper()
	draft, err := b.Volumes().Begin(b.Context(), volume)
	b.check(err)
	defer draft.Close(b.Context())
	m, _ := b.Volumes().Latest(b.Context(), volume) // the first time, there is none
	draft.StartFrom(m)
	_, err = draft.Apply(b.Context(), edit)
	b.check(err)
	m, err = draft.Commit(b.Context(), &volumepb.Copy{Volume: volume, Serial: m.GetCopy().GetSerial() + 1})
	b.check(err)
	return m
}

func TestAVolumesPagesAgreeWithAMap(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	random := rand.New(rand.NewPCG(1, 2))
	key := func(n int) []byte { return fmt.Appendf(nil, "%04d", n) }
	want := map[string][]byte{}
	mostPages := 0
	for round := range 30 {
		var edit Edit
		for range random.IntN(3) {
			first := random.IntN(2000)
			span := Span{key(first), key(first + random.IntN(800))}
			edit.Clear = append(edit.Clear, span)
			maps.DeleteFunc(want, func(k string, _ []byte) bool { return k >= string(span.First) && k < string(span.End) })
		}
		for range []int{1000, 1, 0}[round%3] {
			r := &storepb.Record{Key: key(random.IntN(2000)), Value: noise(byte(round), random.IntN(500))}
			edit.Put = append(edit.Put, r)
			want[string(r.Key)] = r.Value
		}
		m := b.editVolume(testVolume, edit)
		mostPages = max(mostPages, len(m.Pages))

		var keys []string
		b.check(b.Volumes().Read(t.Context(), m, func(records []*storepb.Record) error {
			for _, r := range records {
				keys = append(keys, string(r.Key))
				if !bytes.Equal(r.Value, want[string(r.Key)]) {
					return fmt.Errorf("round %d: the record %s is wrong", round, r.Key)
				}
			}
			return nil
		}))
		if !slices.Equal(keys, slices.Sorted(maps.Keys(want))) {
			t.Fatalf("round %d: got %d records, want %d", round, len(keys), len(want))
		}
	}
	if mostPages < 5 {
		t.Fatalf("the records never took more than %d pages", mostPages)
	}
}

func oneChunk(seed byte) Edit {
	return Edit{Chunks: []*storepb.Record{{Key: []byte("key"), Value: noise(seed, 1000)}}}
}

func TestAVolumeWhoseManifestIsCorruptKeepsItsChunks(t *testing.T) {
	dir := t.TempDir()
	b := found(t, dir, testKey)
	b.editVolume(testVolume, oneChunk(1))
	b.check(os.WriteFile(filepath.Join(dir, volumesPrefix, manifestName(refOf(testVolume), 0)), []byte("damaged"), 0o600))
	b.collect()
	if chunks := b.names(volumesPrefix + chunksPrefix); len(chunks) != 2 {
		t.Fatalf("got %v, want a page and its value", chunks)
	}
	copied, err := b.Copy(t.Context(), unfounded(t, t.TempDir(), testKey).Store, CopyOptions{})
	b.check(err)
	if copied.Volumes != 0 || copied.Damaged["acme/data"] == "" {
		t.Fatalf("got %+v, want the volume named as damaged", copied)
	}
}

func TestAVolumeIsCopiedWhileItChanges(t *testing.T) {
	b, target := found(t, t.TempDir(), nil), unfounded(t, t.TempDir(), nil)
	b.editVolume(testVolume, oneChunk(1))
	// Once the copy has read the first manifest, its chunks become garbage and go.
	changed := false
	source, err := New(afterGet{b.raw, func(name string) {
		if !changed && strings.HasPrefix(name, volumesPrefix+manifestsPrefix) {
			changed = true
			b.editVolume(testVolume, oneChunk(2))
			b.collect()
		}
	}}, nil)
	b.check(err)
	copied, err := source.Copy(t.Context(), target.Store, CopyOptions{})
	b.check(err)
	b.check(target.Join(t.Context(), "region"))
	m, err := target.Volumes().Latest(t.Context(), testVolume)
	b.check(err)
	if copied.Volumes != 1 || copied.Chunks != 2 || m.Copy.Serial != 2 {
		t.Fatalf("got %+v and serial %d, want all of the second state", copied, m.Copy.Serial)
	}
}

type afterGet struct {
	bucket.Bucket
	after func(name string)
}

func (a afterGet) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	defer a.after(name)
	return a.Bucket.Get(ctx, name, limit)
}
