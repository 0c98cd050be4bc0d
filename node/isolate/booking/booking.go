// Package booking bounds what the agent holds in its memory for one isolate, and for all together. A
// machine's requests and answers are in its own memory, but an isolate's are in the agent's.
package booking

import "sync/atomic"

const (
	// MaxAgentBytes is for one Budget.
	MaxAgentBytes = 1 << 30
	// FairBytes is all that an isolate gets, once half of that is taken.
	FairBytes = 1 << 20
	// assuredBytes are an isolate's even when all is taken, so that no tenant can stop the others' small calls.
	assuredBytes = 32 << 10
)

// A Budget is for one use of memory. Like the memory that it counts, it is the process's.
type Budget struct {
	MaxIsolateBytes              int64
	ErrIsolateFull, ErrAgentFull error

	held atomic.Int64
}

// A Share is what one isolate holds of a Budget. The zero value is nothing.
type Share struct{ held atomic.Int64 }

// A Booking is the memory of one piece of work. It is safe for concurrent use.
type Booking struct {
	budget *Budget
	share  *Share
	held   atomic.Int64
}

// Book returns an empty Booking, which the caller has to release.
func (b *Budget) Book(share *Share) *Booking { return &Booking{budget: b, share: share} }

// Held returns the bytes of all its bookings.
func (b *Budget) Held() int64 { return b.held.Load() }

// Add counts the bytes even if it fails.
func (b *Booking) Add(bytes int) error {
	b.held.Add(int64(bytes))
	isolate := b.share.held.Add(int64(bytes))
	agent := b.budget.held.Add(int64(bytes))
	switch {
	case isolate > b.budget.MaxIsolateBytes:
		return b.budget.ErrIsolateFull
	case agent > MaxAgentBytes && isolate > assuredBytes, agent > MaxAgentBytes/2 && isolate > FairBytes:
		return b.budget.ErrAgentFull
	}
	return nil
}

// Write is Add, for the bytes of a body as they arrive.
func (b *Booking) Write(p []byte) (int, error) { return len(p), b.Add(len(p)) }

// Release may be repeated.
func (b *Booking) Release() {
	bytes := b.held.Swap(0)
	b.share.held.Add(-bytes)
	b.budget.held.Add(-bytes)
}
