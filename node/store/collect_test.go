package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

func testGarbage(b bench) {
	shared := noise(1, mb)
	one, two := slices.Concat(shared, noise(2, mb)), slices.Concat(shared, noise(3, mb))
	b.put("a/one", one)
	b.put("a/two", two)
	before := len(b.names(chunksPrefix))
	b.discard("a/one")
	if b.collect() || len(b.names(chunksPrefix, trashPrefix)) >= before {
		b.Error("nothing was freed")
	}
	b.check(b.verify("a/two", two))
	b.discard("a/two")
	b.collect()
	b.wantEmpty()
}

// The upload has found all its chunks there, and then they turn into garbage.
func testGarbageBesideUpload(b bench) {
	data := noise(1, mb)
	b.put("a/old", data)
	time.Sleep(1100 * time.Millisecond) // S3 counts in seconds, and young chunks are spared
	b.another(func(op, name string) error {
		if op == "put" && name == snapshotsPrefix+"a/new" {
			b.discard("a/old")
			if !b.collect() || len(b.names(chunksPrefix)) > 0 {
				b.Error("the chunks should be waiting in the trash")
			}
		}
		return nil
	}).put("a/new", data)

	b.check(b.verify("a/new", data))
	if b.collect() || len(b.names(trashPrefix)) > 0 {
		b.Error("the trash was not emptied")
	}
	b.check(b.verify("a/new", data))
}

func testBrokenCollector(b bench) {
	kept := noise(1, mb)
	b.put("a/kept", kept)
	for _, fatal := range []string{"move", "put", "delete"} {
		b.put("a/old", noise(2, mb))
		b.discard("a/old")
		var calls atomic.Int32
		_, err := b.another(func(op, _ string) error {
			if op == fatal && (calls.Add(1) > 3 || op == "put") {
				return errors.New("the node has crashed")
			}
			return nil
		}).Collect(b.Context())
		b.fails(err, "crashed")
		b.collect()
		b.check(b.verify("a/kept", kept))
	}

	// An hour passes for the batches that were never sealed.
	for _, name := range b.names(trashPrefix) {
		_, rest, _ := strings.Cut(name, "-")
		b.check(b.raw.Move(b.Context(), name, trashPrefix+"1-"+rest))
	}
	b.discard("a/kept")
	b.collect() // puts them back
	b.collect()
	b.wantEmpty()
}

// Snapshots that are made of the same few parts come and go, while two nodes collect.
func testGarbageAtRandom(b bench) {
	var users, collectors sync.WaitGroup
	var done atomic.Bool
	for range 2 {
		collectors.Go(func() {
			for i := 0; i < 100_000 && !done.Load(); i++ {
				if _, err := b.Collect(b.Context()); err != nil {
					b.Error(err)
				}
			}
		})
	}
	rounds := 60
	if b.raw.Remote() {
		rounds = 10
	}
	for user := range 3 {
		users.Go(func() {
			random := rand.New(rand.NewPCG(uint64(user), 0))
			for i := range rounds {
				name := fmt.Sprintf("a/%d-%d", user, i)
				data := slices.Concat(noise(byte(random.IntN(4)), mb/8), noise(byte(random.IntN(4)), mb/8))
				_, err := b.tryPut(name, data)
				err = errors.Join(err, b.verify(name, data), b.verify(name, data))
				err = errors.Join(err, b.Discard(b.Context(), []*nodepb.StoredRef{ref(name)}))
				if err != nil {
					b.Error(err)
				}
			}
		})
	}
	users.Wait()
	done.Store(true)
	collectors.Wait()
	b.collect() // may put back a batch that lost its seal
	b.collect()
	b.wantEmpty()
}
