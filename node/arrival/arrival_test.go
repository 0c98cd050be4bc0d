package arrival

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

const blocks = 24

var theSnapshot = &nodepb.StoredRef{Tenant: "acme", Id: "one"}

// A slowBucket delays large reads until it is opened. The background makes no others.
type slowBucket struct {
	bucket.Bucket
	opened   chan struct{}
	failures atomic.Int32 // that are yet to come
}

func (b *slowBucket) GetRange(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if length > 2*blockBytes {
		select {
		case <-b.opened:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if b.failures.Add(-1) >= 0 {
		return nil, errors.New("the link is down")
	}
	return b.Bucket.GetRange(ctx, name, offset, length)
}

// A node has a store with one snapshot, whose one layer is x.layer.
type node struct {
	*testing.T
	*Fetcher
	dir      string
	bucket   *slowBucket
	store    *store.Store
	data     []byte
	retryFor time.Duration
	whole    atomic.Int32
}

func openNode(t *testing.T, dir string) *node {
	raw, err := bucket.Open(t.Context(), filepath.Join(dir, "store"))
	n := &node{T: t, dir: dir, bucket: &slowBucket{Bucket: raw, opened: make(chan struct{})}}
	n.check(err)
	n.store, err = store.New(n.bucket, nil)
	n.check(err)
	return n
}

func newNode(t *testing.T) *node {
	n := openNode(t, t.TempDir())
	data := make([]byte, blocks*blockBytes-4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	n.put(data)
	n.restart()
	return n
}

func (n *node) check(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) put(data []byte) {
	n.data = data
	path := filepath.Join(n.TempDir(), "x.layer")
	n.check(errors.Join(os.WriteFile(path, data, 0o600), n.store.Found(n.Context(), "region")))
	_, err := n.store.Put(n.Context(), theSnapshot, nil, store.Files{"x.layer": {path}}, store.PutOptions{})
	n.check(err)
}

func (n *node) restart() {
	if n.Fetcher != nil {
		n.Close()
	}
	fetcher, err := Open(Config{
		Store: n.store, Dir: filepath.Join(n.dir, "fills"), RetryFor: n.retryFor, Logger: slog.New(slog.DiscardHandler),
		Whole: func(string, store.LayerID) { n.whole.Add(1) },
	})
	n.check(err)
	n.Fetcher = fetcher
	n.Cleanup(fetcher.Close)
}

// start returns a snapshot's folder.
func (n *node) start() string {
	m, err := n.store.Manifest(n.Context(), theSnapshot)
	n.check(err)
	dir := n.TempDir()
	n.check(n.Start(n.Context(), m, m.Layers()[0], dir))
	return dir
}

func (n *node) fillIn(dir string) *Fill {
	n.Helper()
	fills, err := n.FillsIn(dir)
	if err != nil || len(fills) != 1 {
		n.Fatalf("got %d fills, %v", len(fills), err)
	}
	return fills[0]
}

func (n *node) read(dir, name string) []byte {
	n.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	n.check(err)
	return data
}

func (n *node) eventually(what string, ok func() bool) {
	n.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			n.Fatalf("it never came true that %s", what)
		}
	}
}

// touch does what a machine does before it uses a block.
func (n *node) touch(dir string, block int) {
	n.Helper()
	wanted, err := os.OpenFile(filepath.Join(dir, "x.wanted"), os.O_WRONLY, 0)
	n.check(err)
	_, err = wanted.WriteAt([]byte{1}, int64(block))
	n.check(errors.Join(err, wanted.Close()))
	n.eventually("the block has arrived", func() bool { return n.read(dir, "x.arrived")[block] == 1 })
	n.wantArrivedRight(dir)
}

func (n *node) wantArrivedRight(dir string) {
	n.Helper()
	arrived, layer := n.read(dir, "x.arrived"), n.read(dir, "x.layer")
	for i, mark := range arrived {
		start, end := i*blockBytes, min((i+1)*blockBytes, len(n.data))
		if mark != 0 && !bytes.Equal(layer[start:end], n.data[start:end]) {
			n.Errorf("block %d has arrived, and is wrong", i)
		}
	}
}

func (n *node) wantWhole(dir string) {
	n.Helper()
	if !bytes.Equal(n.read(dir, "x.layer"), n.data) {
		n.Error("the layer came back different")
	}
}

func (n *node) discard() {
	n.check(n.store.Discard(n.Context(), []*nodepb.StoredRef{theSnapshot}))
	_, err := n.store.Collect(n.Context())
	n.check(err)
}

func (n *node) awaitNothingLeft() {
	n.Helper()
	n.eventually("the fill's folder is gone", func() bool {
		left, _ := os.ReadDir(n.cfg.Dir)
		return len(left) == 0
	})
	n.discard()
	if left, _ := filepath.Glob(filepath.Join(n.dir, "store", "packs", "*", "*")); len(left) > 0 {
		n.Errorf("the store still has %v", left)
	}
}

func TestWantedBlocksComeFirst(t *testing.T) {
	n := newNode(t)
	dir, other := n.start(), n.start()
	n.touch(dir, blocks-1)
	n.touch(other, blocks-3)
	if arrived := n.read(dir, "x.arrived"); bytes.Count(arrived, []byte{1}) != 2 || n.whole.Load() != 0 {
		t.Errorf("these have arrived: %v", arrived)
	}
	fill := n.fillIn(dir)
	close(n.bucket.opened)
	n.check(fill.Wait(t.Context()))
	for _, dir := range []string{dir, other} {
		n.wantWhole(dir)
		if files, _ := os.ReadDir(dir); len(files) != 1 || n.whole.Load() != 1 {
			t.Errorf("it has %v, and was whole %d times", files, n.whole.Load())
		}
	}
	n.awaitNothingLeft()
}

func TestTheNextProcessGoesOnThoughTheSnapshotIsDeleted(t *testing.T) {
	n := newNode(t)
	dir := n.start()
	n.touch(dir, blocks-1)
	n.discard()
	n.restart()
	n.touch(dir, blocks-3)
	fill := n.fillIn(dir)
	close(n.bucket.opened)
	n.check(fill.Wait(t.Context()))
	n.wantWhole(dir)
	n.awaitNothingLeft()
}

func TestADamagedBlockNeverArrives(t *testing.T) {
	n := newNode(t)
	packs, _ := filepath.Glob(filepath.Join(n.dir, "store", "packs", "acme", "*"))
	pack := n.read(packs[1], "")
	pack[blockBytes]++
	n.check(os.WriteFile(packs[1], pack, 0o600))
	dir := n.start()
	fill := n.fillIn(dir)
	close(n.bucket.opened)
	err := fill.Wait(t.Context())
	if !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), filepath.Base(packs[1])) {
		t.Errorf("got %v", err)
	}
	n.wantArrivedRight(dir)
	if _, err := n.FillsIn(dir); !errors.Is(err, ErrIncomplete) || n.whole.Load() != 0 {
		t.Errorf("got %v, and it was whole %d times", err, n.whole.Load())
	}
	n.awaitNothingLeft()
}

func TestReadsThatFail(t *testing.T) {
	for retryFor, want := range map[time.Duration]string{0: "the link is down", time.Hour: ""} {
		n := newNode(t)
		n.retryFor = retryFor
		n.restart()
		fill := n.fillIn(n.start())
		n.bucket.failures.Store(2)
		close(n.bucket.opened)
		err := fill.Wait(t.Context())
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("with retries for %v: %v", retryFor, err)
		}
	}
}

func TestALayerThatNothingHasIsGivenUp(t *testing.T) {
	n := newNode(t)
	n.check(os.RemoveAll(n.start()))
	n.awaitNothingLeft()
}

// The fixture has a layer of two blocks on its way, and the store that it is pinned in.
func TestFixture(t *testing.T) {
	data := bytes.Repeat([]byte("one page"), (blockBytes+4096)/8)
	storedtest.Each(t, "arrival", Format, func(t *testing.T, dir string) {
		n := openNode(t, dir)
		n.put(data)
		m, err := n.store.Manifest(t.Context(), theSnapshot)
		n.check(err)
		layer, err := n.store.PinLayer(t.Context(), m, "x.layer")
		n.check(err)
		own := filepath.Join(dir, "fills", "one")
		n.check(errors.Join(os.Mkdir(filepath.Dir(own), 0o700), createFiles(own, layer)))
		n.check(os.Truncate(filepath.Join(own, "x.layer"), 0)) // to keep the fixture small
		n.discard()
	}, func(t *testing.T, dir string) {
		n, machine := openNode(t, dir), t.TempDir()
		n.data = data
		for _, name := range []string{"x.layer", "x.arrived", "x.wanted"} {
			n.check(os.Link(filepath.Join(dir, "fills", "one", name), filepath.Join(machine, name)))
		}
		n.restart()
		n.eventually("all has arrived", func() bool { return !slices.Contains(n.read(machine, "x.arrived"), 0) })
		n.wantWhole(machine)
	})
}
