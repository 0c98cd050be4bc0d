package sandboxes_test

import (
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

func isolateOf(id string) *nodepb.Place {
	built := &nodepb.Built{Template: directorypb.IsolateTemplate(api.TemplateIsolateJS)}
	return &nodepb.Place{SandboxId: id, Epoch: 1, Built: built}
}

func TestIsolatesTakeNoRoomFromMachines(t *testing.T) {
	withNode(t, func(t *testing.T, n *sandboxestest.Node) {
		n.StartTime = nodepb.PlaceWait / 2
		isolates := 64*runtime.NumCPU() + 1 // more than may wait for a restore
		for i := range isolates {
			if _, refusal := n.Place(isolateOf(strconv.Itoa(i)), 1); refusal != nil {
				t.Fatal(refusal)
			}
		}
		wantOutcome(t, n.Run(placeOf("machine", 1), 1), done)
		time.Sleep(n.StartTime)
		status := n.Status()
		want(t, "isolates", status.Isolates, uint32(isolates))
		want(t, "starting", status.Starting, 0)
		want(t, "free memory", status.FreeMB, 9*sandboxestest.CostMB)

		n.SetCapacity(sandboxes.Capacity{UsableMB: 10 * sandboxestest.CostMB, Pressure: "its disk is full"}, nil)
		wantOutcome(t, n.Run(isolateOf("late"), 1), full)
		n.Stop(stopOf("0", 1), 1)
		synctest.Wait()
		want(t, "isolates after a stop", n.Status().Isolates, uint32(isolates-1))
	})
}
