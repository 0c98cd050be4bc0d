package scheduler

import (
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func TestAForkCapturesAgainIfItsNodeRestartsWithTheCapture(t *testing.T) {
	r := newSmallRegion(t)
	n, _ := r.withSandbox()
	other := r.addNode("other", accepts)
	r.leader(2)

	var captures []string
	n.change(func() {
		n.onPlace = nodepb.Outcome_OUTCOME_FULL // so that the children need the upload
		doJob := n.onJob
		n.onJob = func(job *nodepb.Job) *nodepb.Reply {
			switch {
			case job.GetCapture() != nil:
				captures = append(captures, job.Id)
			case job.GetUpload() != nil && job.GetUpload().Id == captures[0]:
				n.incarnation++
				return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_FAILED, Detail: "the store at x: file does not exist"}
			case job.GetUpload() != nil:
				return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE}
			}
			return doJob(job)
		}
	})
	forked, err := call(r, client.Fork,
		&schedulerpb.ForkRequest{Ref: theSandbox, Count: 2, TimeoutMs: time.Hour.Milliseconds()})
	r.check(err)
	for _, child := range forked.Children {
		if other.running()[child.GetCreated().GetSandbox().GetId()] == 0 {
			t.Errorf("a child is %v", child)
		}
	}
	n.change(func() {
		if len(captures) != 2 || len(forked.Children) != 2 {
			t.Errorf("%d captures gave %d children", len(captures), len(forked.Children))
		}
	})
}
