package nodepb

const (
	// TimelinePath takes a timelinepb.ReadRequest from a gateway.
	TimelinePath = "/skerry/timeline"
	// StepsPath gives a node of another region the timelinepb.Listing of the timeline on offer.
	StepsPath = "/steps"
	// StepQuery and ParentQuery name one step: at StepsPath for a timelinepb.Whole, and elsewhere for its checkpoint.
	StepQuery   = "step"
	ParentQuery = "parent"
)
