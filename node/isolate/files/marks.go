package files

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/isolatefilespb"
)

const (
	// maxMarks bounds the marks of snapshots, as in a guest.
	maxMarks = 100
	// maxEndedShare times what the live versions may take is for those that have ended. Beyond that, the
	// oldest snapshots' marks are dropped. The other marks are four, so they alone always fit.
	maxEndedShare = 4
)

// Mark notes which files there are, so that they can be compared later. Call it before the state is
// saved. A nil mark does nothing.
func (f *FS) Mark(req *guestpb.MarkRequest) error {
	if req == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changeHead(func(head *isolatefilespb.Head) {
		switch req.Kind {
		case guestpb.MarkRequest_KIND_STEP:
			head.Step = req.Name
		case guestpb.MarkRequest_KIND_PAUSE:
			head.Pause = endPeriod(head, req.Name)
		case guestpb.MarkRequest_KIND_FORK:
			head.Fork = endPeriod(head, req.Name)
		default:
			head.Snapshots = append(head.Snapshots, endPeriod(head, req.Name))
			head.Snapshots = head.Snapshots[max(0, len(head.Snapshots)-maxMarks):]
		}
	})
}

// StartFrom makes a mark what diffs start from. Call it in a new sandbox that is a copy of the snapshot
// with that mark, and not after a resume. A copy of a timeline's step keeps its source's origin.
func (f *FS) StartFrom(name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.changeHead(func(head *isolatefilespb.Head) {
		if name != "" && name != head.Step {
			head.Origin = proto.CloneOf(findMark(head, name))
		}
	})
}

func endPeriod(head *isolatefilespb.Head, name string) *isolatefilespb.Mark {
	head.Period++
	return &isolatefilespb.Mark{Name: name, Period: head.Period - 1}
}

// findMark returns nil if there is none. With no name, it is the origin.
func findMark(head *isolatefilespb.Head, name string) *isolatefilespb.Mark {
	switch name {
	case "":
		return head.Origin
	case api.SinceFork:
		return head.Fork
	}
	for _, m := range slices.Concat(head.Snapshots, []*isolatefilespb.Mark{head.Pause, head.Fork, head.Origin}) {
		if m.GetName() == name {
			return m
		}
	}
	return nil
}

func isAtSomeMark(v *version, head *isolatefilespb.Head) bool {
	wasThereAt := func(m *isolatefilespb.Mark) bool { return wasThere(v, m) }
	others := []*isolatefilespb.Mark{head.Origin, head.Pause, head.Fork, head.Collected}
	return slices.ContainsFunc(others, wasThereAt) || slices.ContainsFunc(head.Snapshots, wasThereAt)
}

// The caller of the methods below holds mu.

// changeHead does not load the tree, so a fork or a pause costs the same however many files there are.
func (f *FS) changeHead(change func(*isolatefilespb.Head)) error {
	if err := f.loadHead(); err != nil {
		return err
	}
	head := proto.CloneOf(f.head)
	change(head)
	if proto.Equal(head, f.head) {
		return nil
	}
	if err := f.write(put(headKey, head)); err != nil {
		return err
	}
	f.head = head
	if f.tree != nil {
		f.prune()
	}
	return nil
}

// prune drops what no mark needs. It leaves a failure to the next call.
func (f *FS) prune() {
	defer f.measure()
	if f.dropUnneeded() != nil {
		return
	}
	if f.tree.endedBytes > maxEndedShare*f.limit.memoryBytes() && len(f.head.Snapshots) > 0 {
		_ = f.changeHead(func(head *isolatefilespb.Head) { head.Snapshots = head.Snapshots[1:] })
	}
}

func (f *FS) dropUnneeded() error {
	var changes []state.Change
	var dropped, stripped []*version
	for _, v := range f.tree.ended {
		isNeeded := isAtSomeMark(v, f.head)
		if isNeeded && (!v.IsKept || wasThere(v, f.head.Collected)) {
			continue
		}
		dropped = append(dropped, v)
		if v.IsKept {
			changes = append(changes, state.Delete(keyOf(keptPrefix, v.Id)))
		}
		if !isNeeded {
			changes = append(changes, state.Delete(keyOf(versionPrefix, v.Id)))
			continue
		}
		bare := proto.CloneOf(v)
		bare.IsKept = false
		stripped = append(stripped, bare)
		changes = append(changes, put(keyOf(versionPrefix, v.Id), bare))
	}
	if len(changes) == 0 {
		return nil
	}
	if err := f.write(changes...); err != nil {
		return err
	}
	for _, v := range dropped {
		f.tree.remove(v)
	}
	for _, v := range stripped {
		f.tree.add(v)
	}
	return nil
}
