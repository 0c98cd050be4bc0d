package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

// A chain is the layers of a sandbox, on a node that remembers what they are called.
type chain struct {
	bench
	dir    string
	layers []string
	local  *labelled
}

type labelled struct{ ids sync.Map }

func (l *labelled) Identify(path string) LayerID {
	id, _ := l.ids.Load(path)
	known, _ := id.(LayerID)
	return known
}

func (l *labelled) Record(path string, id LayerID) { l.ids.Store(path, id) }

func (b bench) newChain(layers ...[]byte) *chain {
	c := &chain{bench: b, dir: b.TempDir(), local: &labelled{}}
	for _, data := range layers {
		c.add(data)
	}
	return c
}

func (c *chain) add(data []byte) (path string) {
	path = filepath.Join(c.dir, ids.Random()+machine.LayerSuffix)
	c.check(os.WriteFile(path, data, 0o600))
	c.layers = append(c.layers, path)
	return path
}

// on returns the chain as it is now, in another view of a store.
func (c *chain) on(b bench) *chain { return &chain{b, c.dir, slices.Clone(c.layers), c.local} }

func (c *chain) contents(name string) Files {
	state := filepath.Join(c.dir, strings.ReplaceAll(name, "/", "-"))
	c.check(os.WriteFile(state, []byte("the state of "+name), 0o600))
	c.check(os.WriteFile(state+"-empty", nil, 0o600))
	files := Files{"state": {state}, "empty": {state + "-empty"}}
	for _, path := range c.layers {
		files[filepath.Base(path)] = []string{path}
	}
	return files
}

func (c *chain) trySave(name string, opts PutOptions) (Sizes, error) {
	opts.Layers = c.local
	return c.Put(c.Context(), ref(name), &nodepb.Snapshot{}, c.contents(name), opts)
}

func (c *chain) save(name string) Sizes {
	c.Helper()
	sizes, err := c.trySave(name, PutOptions{TrustChunks: true})
	c.check(err)
	return sizes
}

func (b bench) fetch(name string) (dir string, _ error) {
	m, err := b.Manifest(b.Context(), ref(name))
	if err != nil {
		return "", err
	}
	dir = b.TempDir()
	return dir, b.Fetch(b.Context(), m, dir, Base{})
}

// matches compares a snapshot in the store with the chain as it is now.
func (c *chain) matches(name string) error {
	dir, err := c.fetch(name)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for file, paths := range c.contents(name) {
		want, _ := os.ReadFile(paths[0])
		got, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil || !bytes.Equal(got, want) {
			return errors.Join(err, fmt.Errorf("%s of %s came back different", file, name))
		}
	}
	return nil
}

// restarted returns the view of a node that knows nothing yet.
func (b bench) restarted() bench { return b.another(func(string, string) error { return nil }) }

func (b bench) wantLittle(what string, bytes int64) {
	b.Helper()
	if bytes > mb/4 {
		b.Errorf("%s took %d bytes", what, bytes)
	}
}

func testLayers(b bench) {
	c := b.newChain(noise(1, 9*mb), nil)
	if sizes := c.save("a/first"); sizes.Added < 9*mb || sizes.Own < 9*mb {
		b.Errorf("the first has the sizes %+v", sizes)
	}
	first := c.on(b)
	c.add(noise(2, pageBytes))
	b.wantLittle("a new page", c.save("a/second").Added)
	b.check(errors.Join(first.matches("a/first"), c.matches("a/second")))

	b.discard("a/second")
	b.collect()
	b.wantLittle("a snapshot whose last witness is gone", c.save("a/third").Added)
	b.wantLittle("a snapshot after a restart", c.on(b.restarted()).save("a/fourth").Added)

	b.discard("a/first", "a/third")
	b.collect()
	b.check(c.matches("a/fourth"))
	b.discard("a/fourth")
	b.collect()
	b.wantEmpty()
	c.save("a/fifth")
	b.check(c.matches("a/fifth"))
}

func TestALayerThatTheStoreHasIsNotRead(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	c := b.newChain(noise(1, mb))
	c.save("a/first")
	b.check(os.Rename(c.layers[0], c.layers[0]+".away"))
	c.add(noise(2, pageBytes))
	c.save("a/second")
	b.check(os.Rename(c.layers[0]+".away", c.layers[0]))
	b.check(c.matches("a/second"))
}

func TestForksThatAreSavedAtOnceStoreTheirLayerOnce(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	c := b.newChain(noise(1, 4*mb))
	sizes := make([]Sizes, 5)
	var forks sync.WaitGroup
	for i := range sizes {
		forks.Go(func() { sizes[i] = c.save(fmt.Sprint("a/", i)) })
	}
	forks.Wait()
	if large := slices.DeleteFunc(sizes, func(s Sizes) bool { return s.Added < mb }); len(large) != 1 {
		t.Errorf("%d of them wrote it", len(large))
	}
}

func runsOf(b bench, path string) map[int64]int64 {
	runs := map[int64]int64{}
	b.check(visitData(path, func(offset, length int64) { runs[offset] = length }))
	return runs
}

// writeSparse gives a layer written zeros beside data, and more runs than a segment holds.
func (c *chain) writeSparse(path string) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	c.check(err)
	defer f.Close()
	c.check(f.Truncate(40 * mb))
	write := func(data []byte, offset int) {
		_, err := f.WriteAt(data, int64(offset))
		c.check(err)
	}
	write(make([]byte, mb), pageBytes)
	write(noise(1, mb), 3*mb+pageBytes)
	for i := range maxSegmentChunks {
		write(bytes.Repeat([]byte{byte(i)}, pageBytes), 8*mb+2*i*pageBytes)
	}
}

func testHoles(b bench) {
	c := b.newChain(nil)
	c.writeSparse(c.layers[0])
	c.save("a/one")
	dir, err := b.fetch("a/one")
	b.check(errors.Join(err, c.matches("a/one")))
	want, got := runsOf(b, c.layers[0]), runsOf(b, filepath.Join(dir, filepath.Base(c.layers[0])))
	if len(want) < maxSegmentChunks || !maps.Equal(got, want) {
		b.Errorf("%d runs of data came back as %d", len(want), len(got))
	}
}

func testLayerOwners(b bench) {
	c := b.newChain(noise(1, 2*mb), noise(2, mb))
	c.local.Record(c.layers[0], SharedLayer(filepath.Base(c.layers[0])))
	if sizes := c.save("a/one"); sizes.Own < mb || sizes.Own > mb+100 {
		b.Errorf("its own are %d bytes", sizes.Own)
	}
	// Even a layer with the same name is not taken from another tenant.
	if sizes := c.on(b.restarted()).save("b/one"); sizes.Added < mb || sizes.Added > 2*mb {
		b.Errorf("another tenant added %d bytes", sizes.Added)
	}
	b.discard("a/one")
	b.collect()
	if left := b.names(packsPrefix + "a/"); len(left) > 0 || len(b.names(packsPrefix+sharedOwner+"/")) != 1 {
		b.Errorf("the packs are %v", b.names(packsPrefix))
	}
	b.check(c.matches("b/one"))
}

func testDamagedPacks(b bench) {
	c, ctx := b.newChain(noise(1, mb/2)), b.Context()
	c.save("a/one")
	pack := b.names(packsPrefix)[0]
	good, err := b.raw.Get(ctx, pack, mb)
	b.check(err)
	for _, at := range []int{0, len(good) / 2, len(good) - 1} {
		flipped := slices.Clone(good)
		flipped[at] ^= 1
		for _, damaged := range [][]byte{flipped, good[:at]} {
			b.check(b.raw.Put(ctx, pack, damaged))
			b.fails(c.matches("a/one"), pack+" is corrupt")
		}
	}
	b.check(b.raw.Delete(ctx, pack))
	b.fails(c.matches("a/one"), pack+" is missing")
	c.save("a/two") // does not rely on what it has found to be damaged
	b.check(c.matches("a/two"))

	// Nothing is collected for the sake of a claim that is damaged or lost.
	claims := b.names(claimsPrefix)
	for _, claim := range claims {
		b.damage(claim)
	}
	b.collect()
	b.check(b.raw.DeleteAll(ctx, claims))
	b.collect()
	b.check(c.matches("a/two"))
}

func TestUploadsFindADamagedLayerPartByPart(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	c := b.newChain(noise(1, 3*scrubBytes))
	c.save("a/first")
	m, err := b.Manifest(t.Context(), ref("a/first"))
	b.check(err)
	pieces := piecesOf("a", m.Packed...)
	last := slices.MaxFunc(pieces, func(p, q piece) int { return int(p.Offset - q.Offset) })
	f, err := os.OpenFile(filepath.Join(b.raw.String(), last.packName()), os.O_WRONLY, 0)
	b.check(err)
	_, err = f.WriteAt([]byte("rot"), last.PackOffset+100)
	b.check(errors.Join(err, f.Close()))

	rewritten := -1
	for i := range pieces {
		sizes, err := c.trySave(fmt.Sprint("a/", i), PutOptions{})
		b.check(err)
		if sizes.Added > mb {
			rewritten = i
			break
		}
	}
	if rewritten < 1 {
		t.Fatalf("upload %d rewrote it; the first should not have read all, and a later one should have found it", rewritten)
	}
	b.check(c.matches(fmt.Sprint("a/", rewritten)))
}

func testSendingLayers(b bench) {
	other, c := found(b.TB, b.TempDir(), nil), b.newChain(noise(1, 9*mb))
	c.local.Record(c.add(noise(2, mb)), SharedLayer(filepath.Base(c.layers[1])))
	c.save("a/first")
	_, err := b.send("a/first", other, func(data []byte) []byte { return data[:len(data)/2] })
	b.fails(err, "reading from the other region")
	_, err = b.send("a/first", other, func(data []byte) []byte { data[100]++; return data })
	b.fails(err, "corrupt")
	if err := c.on(other).matches("a/first"); !errors.Is(err, os.ErrNotExist) {
		b.Fatalf("a snapshot that did not arrive whole gave %v", err)
	}
	_, err = b.send("a/first", other, slices.Clone)
	b.check(errors.Join(err, c.on(other).matches("a/first")))

	for i, receiver := range []bench{other, other.restarted()} {
		name := fmt.Sprint("a/", i)
		c.add(noise(3, pageBytes))
		c.save(name)
		travelled, err := b.send(name, receiver, slices.Clone)
		b.check(errors.Join(err, c.on(other).matches(name)))
		b.wantLittle("sending a new page", int64(travelled))
	}
	// The sandbox goes on there.
	if sizes := c.on(other).save("a/moved"); sizes.Added > mb/4 || sizes.Own > 9*mb+mb/4 {
		b.Errorf("saved in the other region, it has the sizes %+v", sizes)
	}
}

func TestAnotherRegionCannotReplaceATemplatesLayer(t *testing.T) {
	home, other := found(t, t.TempDir(), nil), found(t, t.TempDir(), nil)
	real := home.newChain(noise(1, mb))
	name := filepath.Base(real.layers[0])
	real.local.Record(real.layers[0], SharedLayer(name))
	real.save("a/first")

	forged := other.newChain()
	forged.layers = []string{filepath.Join(forged.dir, name)}
	other.check(os.WriteFile(forged.layers[0], noise(2, mb), 0o600))
	forged.local.Record(forged.layers[0], SharedLayer(name))
	forged.save("b/forged")
	_, err := other.send("b/forged", home, slices.Clone)
	home.check(err)

	real.save("a/second")
	home.check(real.matches("a/second"))
}

func testRanges(b bench) {
	data, ctx := noise(1, 9*mb+pageBytes), b.Context()
	c := b.newChain(data)
	c.save("a/one")
	m, err := b.Manifest(ctx, ref("a/one"))
	b.check(err)
	name := filepath.Base(c.layers[0])
	pinned, err := b.PinLayer(ctx, m, name)
	b.check(err)
	b.discard("a/one")
	if !b.collect() {
		b.Error("the collector does not wait for the pin")
	}
	_, err = b.PinLayer(ctx, m, name)
	b.fails(err, "has been deleted")

	layer, err := b.restarted().OpenLayer(pinned.Pin())
	b.check(err)
	for _, r := range [][2]int64{{0, mb}, {3 * mb, 6 * mb}, {9 * mb, 10 * mb}} {
		f, err := os.Create(filepath.Join(b.TempDir(), name))
		b.check(err)
		b.check(errors.Join(f.Truncate(layer.Size()), layer.FetchRange(ctx, f, r[0], r[1]-r[0]), f.Close()))
		want := make([]byte, len(data))
		copy(want[r[0]:], data[r[0]:min(r[1], layer.Size())])
		if got, _ := os.ReadFile(f.Name()); !bytes.Equal(got, want) {
			b.Errorf("the range %v came back different", r)
		}
	}
	b.check(layer.Unpin(ctx))
	b.collect()
	b.wantEmpty()
}

func TestCopyingLayers(t *testing.T) {
	from, to := found(t, t.TempDir(), testKey), unfounded(t, t.TempDir(), testKey)
	c := from.newChain(noise(1, 2*mb))
	c.save("a/one")
	first := c.on(to)
	from.copyTo(to, CopyOptions{})
	pack := to.names(packsPrefix)[0]
	c.add(noise(2, pageBytes))
	c.save("a/two")
	from.wantLittle("a second copy", from.copyTo(to.restarted(), CopyOptions{}).Bytes)
	to.check(to.Join(t.Context(), "region"))
	to.check(errors.Join(first.matches("a/one"), c.on(to).matches("a/two")))

	to.check(to.raw.Put(t.Context(), pack, noise(3, 3*mb)))
	if copied := from.copyTo(to.restarted(), CopyOptions{Recheck: true}); copied.Bytes < 2*mb || copied.Bytes > 3*mb {
		t.Errorf("mending one layer: %+v", copied)
	}
	to.check(errors.Join(first.matches("a/one"), c.on(to).matches("a/two")))

	from.newChain(noise(4, mb/2)).save("b/damaged")
	from.damage(from.names(packsPrefix + "b/")[0])
	if copied := from.copyTo(to, CopyOptions{}); !strings.Contains(copied.Damaged["b/damaged"], "checksum") {
		t.Errorf("got %+v", copied)
	}
	if left := to.names(packsPrefix+"b/", claimsPrefix+"b/", snapshotsPrefix+"b/"); len(left) > 0 {
		t.Errorf("the copy has %v", left)
	}
}
