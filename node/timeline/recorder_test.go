package timeline

import (
	"context"
	"testing"
	"time"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/timelinepb"
)

// A hungRecorder has one call in flight, whose guest does not answer.
type hungRecorder struct {
	sandboxes.Recorder
	timeline *Timeline
}

func (r hungRecorder) Flush(ctx context.Context) {
	<-ctx.Done()
	r.timeline.Add(&timelinepb.Step{}, nil)
}

func TestAnAgentThatStopsConcludesItsCopiesSideBySide(t *testing.T) {
	withRig(t, func(r *rig) {
		first, second, uncalled := r.place(1, ""), r.place(2, ""), r.place(3, "")
		for _, timeline := range []*Timeline{first, second} {
			storedtest.Check(r.T, timeline.Await(r.Context()))
			timeline.Follow(hungRecorder{timeline: timeline})
		}
		began := time.Now()
		r.keeper.Conclude(r.node.All(), time.Second)
		storedtest.Equal(r.T, time.Since(began), time.Second)
		storedtest.Equal(r.T, first.Position().Head+second.Position().Head, 1+2)
		storedtest.Equal(r.T, uncalled.hasBegun.Load(), false)
	})
}

func TestARecorderIsStartedWithoutACall(t *testing.T) {
	withRig(t, func(r *rig) {
		isStartedBy := func(event func(*Timeline), timeline *Timeline) bool {
			r.recorded.Store(0)
			event(timeline)
			return r.recorded.Load() > 0
		}
		measure := func(timeline *Timeline) {
			asked := []*nodepb.MeasureTimelines_Timeline{{Ref: refTo(timeline)}}
			r.keeper.Measure(r.Context(), &nodepb.MeasureTimelines{Timelines: asked})
		}
		read := func(timeline *Timeline) { r.read(refTo(timeline)) }
		conclude := func(timeline *Timeline) { storedtest.Check(r.T, timeline.Conclude(r.Context())) }

		storedtest.Equal(r.T, isStartedBy(measure, r.place(1, "")), false)
		for i, event := range []func(*Timeline){measure, read, conclude} {
			storedtest.Equal(r.T, isStartedBy(event, r.place(uint64(2+i), `position {head: 1 latest: 1}`)), true)
		}
	})
}

func TestWhichCopiesStartAnew(t *testing.T) {
	withRig(t, func(r *rig) {
		storedtest.Equal(r.T, r.place(1, "").StartsAnew(), true)
		r.startAgent()
		first := r.adopt(1)
		storedtest.Equal(r.T, first.StartsAnew(), true)
		storedtest.Check(r.T, first.Await(r.Context())) // as its first call does
		r.keeper.Flush(time.Minute)
		r.startAgent()
		storedtest.Equal(r.T, r.adopt(1).StartsAnew(), false)

		storedtest.Equal(r.T, r.place(2, `position {head: 1 latest: 3}`).StartsAnew(), false)
		rolledBack := r.place(3, `position {latest: 3}`)
		storedtest.Equal(r.T, rolledBack.StartsAnew(), true)
		rolledBack.copy.Place.From = &nodepb.Saved{Id: rolledBack.log.name.Checkpoint(0).Id}
		storedtest.Equal(r.T, r.adopt(3).StartsAnew(), false)
	})
}
