package sandboxes_test

import (
	"testing"

	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/proto/nodepb"
)

func TestACopyHasItsGPUsUntilItEnds(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		run := func(id string, gpus uint32) *nodepb.Reply {
			place := placeOf(id, 1)
			place.Gpus = gpus
			return n.Run(place, 1)
		}
		wantOutcome(t, run("early", 1), full) // the node has none
		n.GPUs.Store(3)
		wantOutcome(t, run("a", 2), done)
		wantOutcome(t, run("a", 2), done)
		want(t, "free GPUs", n.Status().GPUs.Free, 1)
		wantOutcome(t, run("b", 2), full)

		n.GPUs.Store(1) // the others are out of service
		want(t, "free GPUs", n.Status().GPUs.Free, 0)
		wantOutcome(t, run("plain", 0), done)
		wantOutcome(t, n.Stop(stopOf("a", 1), 1), done)
		wantOutcome(t, run("c", 1), done)
	})
}
