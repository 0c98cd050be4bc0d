package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/node/store/bucket/s3test"
	"skerry.dev/skerry/proto/nodepb"
)

func TestDirectory(t *testing.T) {
	testStore(t, func(t *testing.T) string { return filepath.Join(t.TempDir(), "not made yet") })
}

func TestS3(t *testing.T) {
	service := s3test.Start(t)
	testStore(t, func(t *testing.T) string { return service.URL(strings.ReplaceAll(t.Name(), "/", "-")) })

	t.Run("requests", func(t *testing.T) { testRequests(t, service) })
	t.Run("unreachable", func(t *testing.T) {
		b := found(t, service.URL("unreachable"), nil)
		service.Stop()
		_, err := b.tryPut("a/one", noise(1, mb))
		b.fails(err, "the store at s3://skerry/unreachable/")
		if errors.Is(err, ErrForeign) {
			t.Error("an outage looks like the wrong store")
		}
	})
}

func testStore(t *testing.T, location func(*testing.T) string) {
	for name, test := range map[string]func(bench){
		"sizes":                        testSizes,
		"sharing":                      testSharing,
		"damage":                       testDamage,
		"a failed upload":              testFailedUpload,
		"joining":                      testJoining,
		"pages":                        testPages,
		"sending":                      testSending,
		"garbage":                      testGarbage,
		"garbage beside an upload":     testGarbageBesideUpload,
		"a collector that ends":        testBrokenCollector,
		"garbage beside everything":    testGarbageAtRandom,
		"layers":                       testLayers,
		"holes":                        testHoles,
		"layers' owners":               testLayerOwners,
		"damaged packs":                testDamagedPacks,
		"sending layers":               testSendingLayers,
		"ranges":                       testRanges,
		"a collector at each step":     testCollectorAtEachStep,
		"a listing that misses claims": testListingThatMissesClaims,
		"layers beside collectors":     testLayersAtRandom,
		"reading manifests once":       testCollectorReadsOnce,
	} {
		t.Run(name, func(t *testing.T) { test(found(t, location(t), nil)) })
	}
	t.Run("encrypted", func(t *testing.T) { testEncrypted(found(t, location(t), testKey)) })
}

func testSizes(b bench) {
	zeros := make([]byte, 5*mb)
	for i, data := range [][]byte{
		nil, {0}, {1}, noise(1, pageBytes), noise(2, maxChunkBytes+1), noise(3, readAhead), zeros,
		slices.Concat(zeros, noise(4, 100), zeros, noise(5, mb), zeros[:7]),
	} {
		name := fmt.Sprint("a/", i)
		b.put(name, data)
		b.check(b.verify(name, data))
	}
	if added := b.put("a/zeros", zeros); added > 200 {
		b.Errorf("zeros took %d bytes", added)
	}
	if added := b.put("a/text", bytes.Repeat([]byte("some text, "), 100_000)); added > 50_000 {
		b.Errorf("text took %d bytes", added)
	}
	_, err := b.tryPut("a/../../escape", nil)
	b.fails(err, "snapshot name")
	if _, err := b.Manifest(b.Context(), ref("b/0")); !errors.Is(err, fs.ErrNotExist) {
		b.Errorf("another tenant's snapshot gave %v", err)
	}
}

func TestLayersAreStoredAsOneFile(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	want := make([]byte, 64*mb)
	var layers []string
	for i, offsets := range [][]int{{0, 40 * mb}, {3 * pageBytes, 20 * mb, 63 * mb}} {
		f, err := os.Create(filepath.Join(t.TempDir(), "layer"))
		b.check(errors.Join(err, f.Truncate(64*mb)))
		for _, offset := range offsets {
			data := noise(byte(i), mb/(1+7*i))
			copy(want[offset:], data)
			_, err = f.WriteAt(data, int64(offset))
			b.check(err)
		}
		b.check(f.Close())
		layers = append(layers, f.Name())
	}
	_, err := b.Put(t.Context(), ref("a/one"), nil, Files{"memory": layers}, PutOptions{})
	b.check(err)
	b.check(b.verify("a/one", want))
}

func testSharing(b bench) {
	data := noise(1, 8*mb)
	first := b.put("a/first", data)
	// Three more pages near the start shift all the rest.
	changed := slices.Concat(data[:mb], noise(2, 3*pageBytes), data[mb:])
	if second := b.put("a/second", changed); second > first/10 {
		b.Errorf("a small change added %d bytes to %d", second, first)
	}
	if other := b.put("b/first", data); other < 8*mb {
		b.Errorf("another tenant added only %d bytes", other)
	}

	base := noise(3, 4*mb)
	template, err := ReadTemplate(b.files(base))
	b.check(err)
	own := slices.Concat(base, noise(4, pageBytes))
	for i, name := range []string{"a/third", "b/third"} {
		sizes, err := b.Put(b.Context(), ref(name), nil, b.files(own), PutOptions{Template: template})
		b.check(err)
		if (sizes.Added < mb) != (i == 1) || sizes.Own < pageBytes || sizes.Own > maxChunkBytes+pageBytes {
			b.Errorf("%s has the sizes %+v", name, sizes)
		}
	}
	b.discard("a/first", "a/third")
	b.collect()
	b.check(errors.Join(b.verify("a/second", changed), b.verify("b/first", data), b.verify("b/third", own)))
}

func testDamage(b bench) {
	data, ctx := noise(1, mb), b.Context()
	b.put("a/one", data)
	chunks := b.names(chunksPrefix)
	get := func(name string) []byte {
		object, err := b.raw.Get(ctx, name, mb)
		b.check(err)
		return object
	}
	for _, name := range []string{chunks[0], snapshotsPrefix + "a/one"} {
		good := get(name)
		flipped := slices.Clone(good)
		flipped[len(good)/2] ^= 1
		damaged := [][]byte{flipped, good[:len(good)/2], {}}
		if name == chunks[0] {
			damaged = append(damaged, get(chunks[1])) // whole, but another's
		}
		for _, object := range damaged {
			b.check(b.raw.Put(ctx, name, object))
			b.fails(b.verify("a/one", data), name+" is corrupt")
		}
		b.collect() // must not take the chunks of a manifest that it cannot read
		b.check(b.raw.Put(ctx, name, good))
		b.check(b.verify("a/one", data))
	}

	b.check(b.raw.Delete(ctx, chunks[0]))
	b.fails(b.verify("a/one", data), "is missing")
	if !b.raw.Remote() {
		b.check(b.raw.Put(ctx, chunks[1], []byte("damaged")))
	}
	b.put("a/two", data) // relies on neither, and so mends both
	b.check(errors.Join(b.verify("a/one", data), b.verify("a/two", data)))
}

func testFailedUpload(b bench) {
	earlier := noise(1, mb)
	b.put("a/earlier", earlier)
	kept := len(b.names(chunksPrefix))
	var puts atomic.Int32
	_, err := b.another(func(op, _ string) error {
		if op == "put" && puts.Add(1) > 5 {
			return syscall.ENOSPC
		}
		return nil
	}).tryPut("a/later", slices.Concat(earlier, noise(2, 2*mb)))
	b.fails(err, "no space left")
	if _, err := b.Manifest(b.Context(), ref("a/later")); !errors.Is(err, fs.ErrNotExist) {
		b.Errorf("half a snapshot gave %v", err)
	}
	if listed, _, err := b.List(b.Context(), nil, 10); err != nil || len(listed) != 2 {
		b.Fatalf("listed %v, %v", listed, err)
	}
	b.discard("a/later")
	b.collect()
	if left := len(b.names(chunksPrefix, trashPrefix)); left != kept {
		b.Errorf("%d chunks are left, want %d", left, kept)
	}
	b.check(b.verify("a/earlier", earlier))
}

func testJoining(b bench) {
	ctx := b.Context()
	b.check(b.Join(ctx, "region"))
	b.fails(b.Join(ctx, "other"), "belongs to another")
	keyed, err := New(b.raw, testKey)
	b.check(err)
	b.fails(keyed.Join(ctx, "region"), "without encryption")
	b.fails(b.another(func(op, _ string) error {
		if op == "put" {
			return syscall.EROFS
		}
		return nil
	}).Join(ctx, "region"), "read-only")

	stranger, err := New(b.raw, nil)
	b.check(err)
	b.fails(stranger.Found(ctx, "other"), "that of another region")
	b.check(b.Found(ctx, "region")) // as when its region did not hear of the first time
	b.put("a/one", noise(1, 100))
	b.fails(b.Found(ctx, "other"), "that of another region")

	b.check(b.raw.Delete(ctx, identityName))
	_, err = b.tryPut("a/two", nil)
	b.fails(err, "not mounted")
	_, err = b.Collect(ctx)
	b.fails(err, "not mounted")
}

func testPages(b bench) {
	want := []string{"a/1", "a/2", "a-b/1", "b/1", "b/2"}
	for _, name := range want {
		b.put(name, nil)
	}
	var got []string
	var after *nodepb.StoredRef
	for range 3 {
		page, more, err := b.List(b.Context(), after, 2)
		b.check(err)
		for _, after = range page {
			got = append(got, refPath(after))
		}
		if more != (len(got) < len(want)) {
			b.Errorf("more is %v after %q", more, got)
		}
	}
	if !slices.Equal(got, want) {
		b.Errorf("got %q", got)
	}
}

func testEncrypted(b bench) {
	data := noise(1, mb)
	b.put("a/one", data)
	b.check(b.verify("a/one", data))
	plain := found(b.TB, b.TempDir(), nil)
	plain.put("a/one", data)

	reveals := func(b bench) (secrets int) {
		for _, name := range b.names(chunksPrefix, snapshotsPrefix) {
			object, err := b.raw.Get(b.Context(), name, mb)
			b.check(err)
			if bytes.Contains(object, data[:32]) || bytes.Contains(object, []byte("hunter2")) {
				secrets++
			}
		}
		return secrets
	}
	if reveals(plain) != 2 || reveals(b) != 0 {
		b.Errorf("%d plain and %d encrypted objects show their contents", reveals(plain), reveals(b))
	}
	if slices.Contains(plain.names(chunksPrefix), b.names(chunksPrefix)[0]) {
		b.Error("names can be guessed without the key")
	}
	for _, key := range [][]byte{nil, bytes.ToUpper(testKey)} {
		s, err := New(b.raw, key)
		b.check(err)
		b.fails(s.Join(b.Context(), "region"), "it is encrypted")
	}
	_, err := New(b.raw, []byte("short"))
	b.fails(err, "at least 32 bytes")
}

func TestALaterFormatIsRefused(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	b.put("a/one", noise(1, 100))
	m, err := b.Manifest(t.Context(), ref("a/one"))
	b.check(err)
	m.Format = packedManifest + 1
	_, err = b.objects.writeMessage(t.Context(), snapshotsPrefix+"a/one", m.Manifest)
	b.check(err)
	b.fails(b.verify("a/one", nil), "later release")
	_, err = b.Collect(t.Context())
	b.fails(err, "later release")
	if len(b.names(chunksPrefix)) != 1 {
		t.Error("its chunk was collected")
	}
}

func TestBadLocations(t *testing.T) {
	for location, want := range map[string]string{
		"gs://bucket":            "not gs://",
		"s3://":                  "s3://BUCKET",
		"s3://me:secret@bucket":  "not in the URL",
		"s3://bucket?endpiont=x": "endpiont",
	} {
		_, err := bucket.Open(t.Context(), location)
		bench{TB: t}.fails(err, want)
	}
}
