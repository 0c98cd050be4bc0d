package command

import (
	"sync"
	"time"
)

// A pause costs a countdown at most two steps.
const countdownStep = time.Second

// afterRunning is time.AfterFunc, but counts only the time that the sandbox runs.
// Its clock jumps when it comes back from a pause, and it gets no warning of that.
func afterRunning(left time.Duration, fn func()) (stop func() bool) {
	var mu sync.Mutex
	var timer *time.Timer
	over := false
	last := time.Now()

	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(min(left, countdownStep), func() {
		mu.Lock()
		now := time.Now()
		left -= min(now.Sub(last), 2*countdownStep)
		last = now
		due := !over && left <= 0
		over = over || due
		if !over {
			timer.Reset(min(left, countdownStep))
		}
		mu.Unlock()
		if due {
			fn()
		}
	})
	return func() bool {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		stopped := !over
		over = true
		return stopped
	}
}
