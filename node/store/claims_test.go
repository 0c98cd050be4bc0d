package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
)

// The only snapshot with an upload's layer is collected ahead of each of its requests in turn.
func testCollectorAtEachStep(b bench) {
	for step, reached := int32(1), true; reached; step++ {
		var requests atomic.Int32
		var armed atomic.Bool
		c := b.another(func(string, string) error {
			if armed.Load() && requests.Add(1) == step {
				b.discard("a/old")
				b.collect()
			}
			return nil
		}).newChain(noise(1, mb/4))
		c.save("a/old")
		c.add(noise(2, pageBytes))
		armed.Store(true)
		c.save("a/new")
		armed.Store(false)
		reached = requests.Load() >= step

		b.collect()
		b.check(c.matches("a/new"))
		b.discard("a/old", "a/new")
		b.collect()
		b.wantEmpty()
	}
}

// A blindListing shows no claims, as one may while each is replaced by the next.
type blindListing struct {
	bucket.Bucket
	during func()
}

func (l blindListing) Scan(ctx context.Context, prefix string, visit func(bucket.Entry) error) error {
	if prefix != claimsPrefix && prefix != snapshotsPrefix {
		return l.Bucket.Scan(ctx, prefix, visit)
	}
	l.during()
	return nil
}

func testListingThatMissesClaims(b bench) {
	c, latest := b.newChain(noise(1, mb/4)), 0
	c.save("a/0")
	collector, err := New(blindListing{b.raw, func() {
		latest++
		c.save(fmt.Sprint("a/", latest))
		b.discard(fmt.Sprint("a/", latest-1))
	}}, nil)
	b.check(err)
	collector.Expect("region")
	again, err := collector.Collect(b.Context())
	b.check(errors.Join(err, c.matches(fmt.Sprint("a/", latest))))
	if !again {
		b.Error("it does not ask for another round")
	}
}

// Sandboxes are saved again and again, and lose all their snapshots now and then, while two nodes collect.
func testLayersAtRandom(b bench) {
	var users, collectors sync.WaitGroup
	var done atomic.Bool
	for range 2 {
		collector := b.restarted()
		collectors.Go(func() {
			for i := 0; i < 100_000 && !done.Load(); i++ {
				if _, err := collector.Collect(b.Context()); err != nil {
					b.Error(err)
				}
			}
		})
	}
	rounds := 40
	if b.raw.Remote() {
		rounds = 8
	}
	template := b.newChain(noise(1, mb/8))
	for user := range 3 {
		c := template.on(b)
		users.Go(func() {
			name := func(i int) string { return fmt.Sprintf("a/%d-%d", user, i) }
			discard := func(i int) error { return b.Discard(b.Context(), []*nodepb.StoredRef{ref(name(i))}) }
			for i := range rounds {
				c.layers = c.layers[:1+i%3]
				c.add(noise(byte(i), pageBytes))
				_, err := c.trySave(name(i), PutOptions{TrustChunks: true})
				err = errors.Join(err, discard(i-1), c.matches(name(i)))
				if i%4 == 3 {
					err = errors.Join(err, discard(i))
				}
				if err != nil {
					b.Error(err)
				}
			}
		})
	}
	users.Wait()
	done.Store(true)
	collectors.Wait()
	b.collect()
	b.wantEmpty()
}

func testCollectorReadsOnce(b bench) {
	var reads atomic.Int32
	collector := b.another(func(op, name string) error {
		if op == "get" && (strings.HasPrefix(name, snapshotsPrefix) || strings.HasPrefix(name, claimsPrefix)) {
			reads.Add(1)
		}
		return nil
	})
	b.put("a/image", noise(1, 100))
	b.newChain(noise(2, pageBytes)).save("a/layered")
	collector.collect()
	collector.collect()
	if reads.Load() != 3 {
		b.Errorf("two manifests and a claim took %d reads", reads.Load())
	}
	// One that is written again is read again.
	b.put("a/image", noise(3, 100))
	collector.collect()
	b.check(b.verify("a/image", noise(3, 100)))
}
