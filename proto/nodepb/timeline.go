package nodepb

import "skerry.dev/skerry/proto/timelinepb"

const (
	// TimelinePath takes a timelinepb.ReadRequest from a gateway.
	TimelinePath = "/skerry/timeline"
	// StepsPath gives a node of another region the timelinepb.Listing of the timeline on offer.
	StepsPath = "/steps"
	// StepQuery and ParentQuery name one step: at StepsPath for a timelinepb.Whole, and elsewhere for its checkpoint.
	StepQuery   = "step"
	ParentQuery = "parent"
)

// BytesOf returns the size of one of the measured timeline's logs.
func (m *Measure) BytesOf(t *timelinepb.Timeline, log *timelinepb.Log) int64 {
	if log == t.Own() {
		return m.Bytes
	}
	return m.InheritedBytes[log.Key]
}
