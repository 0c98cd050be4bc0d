// Package beat makes the periodic work for a node's sandboxes fall at the same moments.
// Waking the process for each would cost more than the work.
package beat

import "time"

// Interval lies between two beats.
const Interval = 250 * time.Millisecond

var origin = time.Now()

// Within returns the wait until the last beat that comes within d, or d if that is short.
func Within(d time.Duration) time.Duration {
	if d < Interval {
		return d
	}
	return d - (time.Since(origin)+d)%Interval
}
