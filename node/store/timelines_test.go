package store

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/timelinepb"
)

var theLog = Log{Tenant: "acme", Key: "log"}

// putSteps stores steps 0 to 3, of which the last follows a rewind to step 1.
func (b bench) putSteps() {
	for number, parent := range []uint64{0, 0, 1, 1} {
		step := &timelinepb.Step{Number: uint64(number), Parent: parent, Input: fmt.Sprint("a secret plan ", number)}
		entry, diff := &timelinepb.Entry{Step: step}, &timelinepb.Diff{}
		if number == 2 {
			entry.NoCheckpoint = "why"
			diff.Patch = []byte("+a secret \xff\n")
		}
		b.check(b.Timelines().Put(b.Context(), theLog, entry, diff))
	}
}

func (b bench) steps() []StepRef {
	steps, err := b.Timelines().List(b.Context(), theLog.Tenant, timelinepb.New(theLog.Key))
	b.check(err)
	return steps
}

func wantSteps(t *testing.T, b bench) {
	t.Helper()
	storedtest.Equal(t, b.steps(), "[{{acme log} 0 0} {{acme log} 1 0} {{acme log} 2 1} {{acme log} 3 1}]")
	whole, err := b.Timelines().ReadWhole(t.Context(), b.steps()[2])
	b.check(err)
	storedtest.Holds(t, whole.Entry,
		`step {number: 2 parent: 1 input: "a secret plan 2"} no_checkpoint: "why" has_diff: true`)
	storedtest.Holds(t, whole.Diff, `patch: "+a secret \xff\n"`)
}

func TestFixturesOfTimelines(t *testing.T) {
	for format, key := range map[string][]byte{"timeline": nil, "timeline-encrypted": bytes.Repeat([]byte("k"), 32)} {
		storedtest.Each(t, format, timelinepb.Format, func(t *testing.T, dir string) {
			found(t, dir, key).putSteps()
		}, func(t *testing.T, dir string) {
			b := unfounded(t, dir, key)
			b.check(b.Join(t.Context(), "region"))
			wantSteps(t, b)
			step := b.steps()[2]
			for _, name := range []string{step.entryName(), step.diffName()} {
				undo := storedtest.Edit(t, filepath.Join(dir, name), func(object []byte) []byte {
					storedtest.Equal(t, bytes.Contains(object, []byte("secret")), key == nil)
					return laterObject(object)
				})
				storedtest.Refused(t, dir, name, func() error {
					_, err := b.Timelines().ReadWhole(t.Context(), step)
					return err
				})
				undo()
			}
		})
	}
}

func TestALogIsListedAndDiscardedLikeASnapshot(t *testing.T) {
	b := found(t, t.TempDir(), nil)
	b.putSteps()
	refs, _, err := b.List(t.Context(), nil, 10)
	b.check(err)
	storedtest.Equal(t, len(refs), 1)
	storedtest.Equal(t, refPath(refs[0]), "acme/"+timelinepb.LogID("log", 0))
	storedtest.Equal(t, refs[0].LastStep, 3)
	b.collect()
	wantSteps(t, b)

	b.discard("acme/" + timelinepb.LogID("log", 2))
	storedtest.Equal(t, slices.Sorted(slices.Values(b.names(timelinesPrefix))),
		"[timelines/acme/log/0-0.step timelines/acme/log/1-0.step]")
	refs, _, err = b.List(t.Context(), nil, 10)
	b.check(err)
	storedtest.Equal(t, refs[0].LastStep, 1)
	b.discard(refPath(refs[0]))
	storedtest.Equal(t, b.names(timelinesPrefix), "[]")
}

func TestACopyHasTheTimelines(t *testing.T) {
	from, to := found(t, t.TempDir(), nil), unfounded(t, t.TempDir(), nil)
	from.putSteps()
	from.copyTo(to, CopyOptions{})
	to.check(to.Join(t.Context(), "region"))
	wantSteps(t, to)

	// A corrupt step hides no other, and is mended from a copy.
	from.damage(from.steps()[2].entryName())
	entries, err := from.Timelines().Read(t.Context(), from.steps()...)
	from.check(err)
	storedtest.Holds(t, entries[2], `no_checkpoint: "the store's copy of this step is corrupt"
		step {number: 2 parent: 1 error: "the store's copy of this step is corrupt"}`)
	storedtest.Equal(t, entries[3].Step.Input, "a secret plan 3")
	storedtest.Equal(t, len(from.copyTo(unfounded(t, t.TempDir(), nil), CopyOptions{}).Damaged), 1)
	to.copyTo(from, CopyOptions{Recheck: true})
	wantSteps(t, from)
}
