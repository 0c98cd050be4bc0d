package files

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/node/recorder/patch"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

func TestDiffs(t *testing.T) {
	in := newIsolate(t)
	in.do("WRITE -r /a/f 1", "WRITE /a.b 1", "WRITE /gone 1", "WRITE /kind 1", "WRITE -r /dev/shm/mark")
	in.equal(in.diff("path=/a/"), "added directory /a, added file /a/f")
	in.contains(in.diff("since="+api.SinceFork), "part of no fork")
	clone := in.copyAt("one", guestpb.MarkRequest_KIND_SNAPSHOT)

	in.do("WRITE /a/f 2", "REMOVE /gone", "REMOVE /kind", "MAKE_DIR /kind", "WRITE /brief", "REMOVE /brief")
	const sinceOne = "changed file /a/f, removed file /gone, removed file /kind, added directory /kind"
	in.equal(in.diff("since=one"), sinceOne)
	resumed := in.copyAt("pause", guestpb.MarkRequest_KIND_PAUSE)
	resumed.equal(resumed.diff("since=one"), sinceOne)
	resumed.equal(resumed.diff(""), "added directory /a, added file /a/f, added file /a.b, added directory /kind")

	clone.check(clone.files.StartFrom("one"))
	clone.do("RENAME /a /b")
	const moved = "removed directory /a, removed file /a/f, added directory /b, added file /b/f"
	clone.equal(openIsolate(t, clone.dir).diff(""), moved)
	atStep := clone.copyAt("step", guestpb.MarkRequest_KIND_STEP)
	atStep.check(atStep.files.StartFrom("step"))
	atStep.equal(atStep.diff(""), moved)

	child := clone.copyAt("forked", guestpb.MarkRequest_KIND_FORK)
	child.check(child.files.StartFrom("forked"))
	child.do("APPEND /b/f 2")
	const sinceFork = "since=" + api.SinceFork
	child.equal([]string{child.diff(""), child.diff(sinceFork), clone.diff(sinceFork)},
		"[changed file /b/f changed file /b/f ]")
}

func TestOnlyWhatAMarkNeedsIsKept(t *testing.T) {
	in := newIsolate(t)
	for i := range maxMarks + 10 {
		in.do("WRITE /f 1", "WRITE /f 2")
		in.check(in.files.Mark(&guestpb.MarkRequest{Name: fmt.Sprint(i)}))
	}
	in.equal([]int{len(in.files.tree.ended), len(in.state.Keys(contentsPrefix))}, []int{maxMarks - 1, 1})
	in.contains(in.diff("since=9"), "not one of the last 100")
	in.equal(in.diff("since=10"), "changed file /f")

	// Each round ends nearly as many versions as there may be.
	for i := range minEntries - 10 {
		in.do(fmt.Sprint("WRITE -r /0/", i))
	}
	for round := range 3 * maxEndedShare {
		in.do(fmt.Sprintf("RENAME /%d /%d", round, round+1))
		in.check(in.files.Mark(&guestpb.MarkRequest{Name: fmt.Sprint("round", round)}))
	}
	in.equal(in.files.tree.endedBytes <= maxEndedShare*in.files.limit.memoryBytes(), true)
	in.contains(in.diff("since=round0"), "too many files have changed")
	in.contains(in.diff("since=round9"), "removed directory /10,")
}

func (in *isolate) begin(isStepZero bool) *guestpb.BeginResponse {
	left, err := in.recording.Begin(in.Context(), &guestpb.BeginRequest{IsStepZero: isStepZero})
	in.check(err)
	return left
}

// step returns what a recorder makes of the changes.
func (in *isolate) step(secrets ...string) patch.Patch {
	stream, err := in.recording.Collect(in.Context(), &guestpb.CollectRequest{Secrets: secrets})
	in.check(err)
	edits := &patch.Edits{}
	for stream.Receive() {
		in.check(edits.Add(stream.Msg()))
	}
	in.check(errors.Join(stream.Err(), stream.Close()))
	var set mask.Set
	set.Add(secrets...)
	return patch.New(edits, set.Masker())
}

func summary(p patch.Patch) (files []string) {
	for _, f := range p.Files {
		files = append(files, strings.TrimSuffix(fmt.Sprint(f.Change, ":", f.Path, ":", f.Omitted), ":"))
	}
	return files
}

func TestStepsHaveTheirChanges(t *testing.T) {
	in := newIsolate(t)
	in.do("WRITE /f one\n", "WRITE /same 1", "WRITE /moved text")
	in.begin(true)
	in.equal(in.step().Count, 0)

	in.do("WRITE /f two\n", "APPEND /f hunter2hunter2\n", "WRITE /same 1", "RENAME /moved /tmp/moved",
		"WRITE /binary \x00", "WRITE -r /.git/HEAD x", "WRITE /large "+strings.Repeat("x", guestpb.MaxFileBytes+1))
	// A checkpoint may be taken while a cell runs, before its changes are collected.
	during := in.copyAt("during", guestpb.MarkRequest_KIND_PAUSE)
	during.begin(false)
	for _, in := range []*isolate{in, during} {
		step := in.step("hunter2hunter2")
		in.equal(summary(step), "[added:/.git added:/.git/HEAD:in-git added:/binary:binary changed:/f "+
			"added:/large:too-large renamed:/tmp/moved]")
		in.contains(string(step.Text), "-one\n+two\n+")
		in.equal(strings.Contains(string(step.Text), "hunter2"), false)
		in.equal(in.state.Keys(keptPrefix), "[]")
	}

	rewound := in.copyAt("step", guestpb.MarkRequest_KIND_STEP)
	in.do("REMOVE /f")
	in.contains(string(in.step().Text), "-two\n")
	rewound.equal(rewound.begin(false).Secrets, "[hunter2hunter2]")
	rewound.do("WRITE /same 2")
	rewound.equal(summary(rewound.step()), "[changed:/same]")

	in.do("WRITE /before-the-clone 1")
	clone := in.copyAt("snapshot", guestpb.MarkRequest_KIND_SNAPSHOT)
	clone.begin(true)
	clone.equal(clone.step().Count, 0)
}

func TestAStepsContentsAreBounded(t *testing.T) {
	in := newIsolate(t)
	const count = guestpb.MaxContentBytes/guestpb.MaxFileBytes + 2
	in.files = New(in.state, 2*count*guestpb.MaxFileBytes)
	in.begin(true)
	for _, letter := range []string{"a", "b"} {
		for i := range count {
			in.do(fmt.Sprint("WRITE /", i, " ", strings.Repeat(letter, guestpb.MaxFileBytes)))
		}
		in.equal(in.state.StoredBytes(keptPrefix) <= guestpb.MaxContentBytes, true)
		step := in.step()
		in.equal([]any{step.Count, step.IsCut}, []any{count, true})
	}
}
