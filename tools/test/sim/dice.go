package sim

import (
	"math/rand/v2"
	"sync"
	"time"
)

// Dice are one stream of a run's random choices. They are safe for concurrent use.
type dice struct {
	mu   sync.Mutex
	rand *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{rand: rand.New(rand.NewPCG(seed, stream))} }

// split returns another stream, so that what one actor draws does not change another's choices.
func (d *dice) split() *dice { return newDice(uint64(d.below(1<<62)), 0) }

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rand.IntN(n)
}

func (d *dice) percent(chance int) bool { return d.below(100) < chance }

func (d *dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.below(int(most-least)+1))
}

func pick[T any](d *dice, from []T) T { return from[d.below(len(from))] }

// A choice is one of several, which is picked in proportion to its weight.
type choice[T any] struct {
	weight int
	name   string
	do     T
}

func pickWeighted[T any](d *dice, from []choice[T]) choice[T] {
	total := 0
	for _, c := range from {
		total += c.weight
	}
	i, left := 0, d.below(total)
	for left >= from[i].weight {
		left -= from[i].weight
		i++
	}
	return from[i]
}
