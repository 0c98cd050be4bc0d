package storage

import (
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/state/statetest"
)

func TestReplacedCheckpointsWaitForACollection(t *testing.T) {
	for name, enough := range map[string]func(*Pins){
		"time":  func(*Pins) { time.Sleep(replacedFor) },
		"bytes": func(p *Pins) { p.NoteCheckpoint(&nodepb.Saved{AddedBytes: maxReplacedBytes}) },
		"number": func(p *Pins) {
			for range maxReplaced {
				p.NoteCheckpoint(nil)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newPins(state.New())
			for round := range 2 {
				<-p.garbage
				p.beginCollection()
				p.NoteCheckpoint(&nodepb.Saved{AddedBytes: 1 << 20})
				time.Sleep(time.Minute)
				if len(p.garbage) > 0 {
					t.Fatalf("%s: one checkpoint has called for round %d", name, round)
				}
				enough(p)
				synctest.Wait()
				if len(p.garbage) == 0 {
					t.Fatalf("%s: nothing has called for round %d", name, round)
				}
			}
		})
	}
}

func TestAPinKeepsASnapshotThatIsDeletedMeanwhile(t *testing.T) {
	record := state.New()
	p := newPins(record)
	<-p.garbage
	isPinned := func(id string) (pinned bool) {
		p.whileUnchanged(func(isPinned func(string) bool) { pinned = isPinned(id) })
		return pinned
	}
	saved := &nodepb.Saved{Id: "saved", Spec: &directorypb.MachineSpec{Image: &directorypb.Image{Id: "image"}}}
	if _, ok := p.PinStored(saved); ok || isPinned("saved") {
		t.Fatal("a snapshot that is not on record was pinned")
	}
	<-p.garbage

	statetest.Apply(t, record, `add_snapshot {id: "s" saved {id: "saved"}}`)
	pin, ok := p.PinStored(saved)
	statetest.Apply(t, record, `remove_snapshot_id: "s"`)
	if !ok || !isPinned("saved") || !isPinned("image") || len(p.garbage) > 0 {
		t.Fatal("the snapshot or its image counts as garbage while it is pinned")
	}
	pin.Release()
	if isPinned("saved") || isPinned("image") || len(p.garbage) == 0 {
		t.Error("the snapshot does not count as garbage after its release")
	}
}
