package timeline

import (
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/timelinepb"
)

// fork starts a child at a step. The source's record says that it takes 77,777 bytes.
func (r *rig) fork(source *Timeline, step uint64) *Timeline {
	storedtest.Check(r.T, source.Flush(r.Context()))
	record := proto.CloneOf(source.copy.Place.Timeline)
	record.Own().Bytes = 77777
	place := &nodepb.Place{
		SandboxId: "child", Epoch: 1, Tenant: "acme", TemplateId: sandboxestest.Template,
		Timeline: record.Fork(&timelinepb.Position{Head: step, Latest: step}, "own"),
	}
	storedtest.Equal(r.T, r.node.Run(place, 1).Outcome, nodepb.Outcome_OUTCOME_DONE)
	c := r.node.Find(sandboxes.ID{Sandbox: "child", Epoch: 1})
	c.Timeline = r.keeper.Open(c)
	return Of(c)
}

func (r *rig) measure(ref *timelinepb.Ref) []*nodepb.Measure {
	asked := []*nodepb.MeasureTimelines_Timeline{{Ref: ref}}
	return r.keeper.Measure(r.Context(), &nodepb.MeasureTimelines{Timelines: asked}).Measures
}

// onDisk adds up the steps and diffs whose names match a pattern.
func (r *rig) onDisk(pattern string) (bytes int64) {
	paths, err := filepath.Glob(filepath.Join(r.dir, "store/timelines/acme", pattern))
	storedtest.Check(r.T, err)
	for _, path := range paths {
		info, err := os.Stat(path)
		storedtest.Check(r.T, err)
		bytes += info.Size()
	}
	return bytes
}

func TestAForkCountsOnlyWhatItAdds(t *testing.T) {
	withRig(t, func(r *rig) {
		source := r.place(1, "")
		r.add(source, 5)
		child := r.fork(source, 1)
		r.add(child, 1)
		m := r.measure(refTo(child))[0]
		storedtest.Equal(r.T, m.Bytes-r.onDisk("own/*"), 10)
		storedtest.Equal(r.T, m.InheritedBytes["log"]-r.onDisk("log/[01]*"), 1000+2*10)
	})
}

func TestALayerStaysInheritedWhenItsStepIsThinnedOut(t *testing.T) {
	withRig(t, func(r *rig) {
		source := r.place(1, "")
		r.add(source, 1)
		child := r.fork(source, 1)
		r.uploaded.Delete("step-log-0") // so that only step 1 has the layer
		r.add(child, 100)
		m := r.measure(refTo(child))[0]
		storedtest.Holds(r.T, m.Thinning, `all_from: 2`)
		storedtest.Equal(r.T, m.Bytes-r.onDisk("own/*"), 100*10)
		storedtest.Equal(r.T, m.InheritedBytes["log"]-r.onDisk("log/*"), 1000)
	})
}

func TestAnIdleForkIsMeasuredUntilTheRecordHasItsSizes(t *testing.T) {
	withRig(t, func(r *rig) {
		source := r.place(1, "")
		r.add(source, 5)
		ref := proto.CloneOf(refTo(r.fork(source, 0)))
		want := r.onDisk("log/0-*") + 1000 + 10
		for range 2 { // the first answer is lost
			measures := r.measure(ref)
			storedtest.Equal(r.T, len(measures), 1)
			storedtest.Equal(r.T, measures[0].InheritedBytes["log"], want)
		}
		ref.Timeline.Logs[0].Bytes = want
		storedtest.Equal(r.T, len(r.measure(ref)), 0)
	})
}
