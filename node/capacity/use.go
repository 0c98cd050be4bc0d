package capacity

// A machineUse divides up the memory that a host's machines had at one sample.
type machineUse struct {
	totalMB   int64
	runningMB int64
	cachedMB  int64 // the pool and the frozen
	endingMB  int64
	// startingMB is what the table has booked for copies that are starting. They may use less so far.
	startingMB int64
}

// sandboxesMB is the memory that is in use, and is still part of what sandboxes may have. The table
// counts running and starting copies itself, and ending ones are about to give theirs back. If those
// counted as the host's own use too, the node would refuse sandboxes that fit until the next sample.
func (u machineUse) sandboxesMB() int64 {
	otherMB := max(0, u.totalMB-u.runningMB-u.cachedMB)
	return u.runningMB + min(otherMB, u.startingMB+u.endingMB)
}
