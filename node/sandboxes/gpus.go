package sandboxes

import "skerry.dev/skerry/proto/nodepb"

// lessBooked takes the copies' GPUs off the host's, which may be nil. A copy's are free from the
// moment that it leaves the table: the next one's start waits for them.
func lessBooked(gpus *nodepb.GPUs, booked uint32) *nodepb.GPUs {
	if gpus != nil {
		gpus.Free -= min(gpus.Free, booked)
	}
	return gpus
}
