package term

import "sync/atomic"

// A Once is sync.Once, for a function that waits for a commit or a call. Those who wait for it
// do so on a channel, since a simulation's clock stands still behind a mutex.
type Once struct {
	done atomic.Pointer[chan struct{}] // nil until the first call
}

// Do calls fn, or else waits until an earlier call's has returned.
func (o *Once) Do(fn func()) {
	done := make(chan struct{})
	if !o.done.CompareAndSwap(nil, &done) {
		<-*o.done.Load()
		return
	}
	defer close(done)
	fn()
}
