package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/isolatestatepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

var check = storedtest.Check

// A model is what a state should have.
type model map[string][]byte

func (m model) apply(c Change) {
	if c.kind == isolatestatepb.Change_KIND_DELETE {
		delete(m, c.key)
		return
	}
	value := make([]byte, c.size)
	if c.kind == isolatestatepb.Change_KIND_PATCH {
		copy(value, m[c.key])
	}
	for _, run := range c.runs {
		copy(value[run.Offset:], run.Data)
	}
	m[c.key] = value
}

func contents(t *testing.T, s *State) model {
	t.Helper()
	m := model{}
	for _, key := range s.Keys("") {
		value, err := s.Get(key)
		check(t, err)
		m[key] = value
	}
	return m
}

func (m model) mustMatch(t *testing.T, s *State) {
	t.Helper()
	if got := contents(t, s); !maps.EqualFunc(got, m, bytes.Equal) {
		t.Fatalf("the state differs from its model; it has the keys %q, and should have %d", s.Keys(""), len(m))
	}
}

func randomChange(r *rand.Rand, scale int) Change {
	key := fmt.Sprint("k", r.IntN(6))
	data := func() []byte { return bytes.Repeat([]byte{byte(r.Int()), byte(r.Int()), 1}, r.IntN(scale)) }
	switch r.IntN(8) {
	case 0:
		return Delete(key)
	case 1:
		return Put(key, data())
	}
	var runs []Run
	var end int64
	for range r.IntN(4) {
		run := Run{end + r.Int64N(2)*r.Int64N(int64(4*scale)), data()}
		runs = append(runs, run)
		end = run.Offset + int64(len(run.Data))
	}
	return Patch(key, end+r.Int64N(int64(20*scale)), runs...)
}

func TestRandomCommitsSurviveRestartsAndSnapshots(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	s := New(t.TempDir())
	want := model{}
	snapshots := map[string]model{}
	for range 1500 {
		changes := []Change{randomChange(r, 3000), randomChange(r, 30)}
		check(t, s.Commit(changes...))
		want.apply(changes[0])
		want.apply(changes[1])
		var err error
		switch r.IntN(40) {
		case 0:
			s, err = Open(s.dir)
		case 1, 2:
			snapshot := t.TempDir()
			check(t, s.Save(snapshot))
			snapshots[snapshot] = maps.Clone(want)
			if r.IntN(2) == 0 {
				s, err = Restore(snapshot, t.TempDir())
			}
		default:
			continue
		}
		check(t, err)
		want.mustMatch(t, s)
	}
	for snapshot, then := range snapshots {
		restored, err := Restore(snapshot, t.TempDir())
		check(t, err)
		then.mustMatch(t, restored)
	}
}

func TestAKillAtAnyByteLeavesAWholeCommit(t *testing.T) {
	s := New(t.TempDir())
	check(t, s.Commit(Put("a", []byte("one")), Put("big", make([]byte, 400))))
	check(t, s.Save(t.TempDir()))
	before := contents(t, s)
	check(t, s.Commit(Put("a", []byte("two")), Put("b", []byte("two"))))
	after := contents(t, s)
	newest, err := os.ReadFile(s.newest().path(s.dir))
	check(t, err)

	for length := range len(newest) + 1 {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(s.dir)))
		check(t, os.WriteFile(s.newest().path(dir), newest[:length], 0o600))
		want := maps.Clone(before)
		if length == len(newest) {
			want = after
		}
		opened, err := Open(dir)
		check(t, err)
		want.mustMatch(t, opened)

		check(t, opened.Commit(Put("c", []byte("later"))))
		want["c"] = []byte("later")
		opened, err = Open(dir)
		check(t, err)
		want.mustMatch(t, opened)
	}
}

func TestTheDiskStaysInProportion(t *testing.T) {
	s := New(t.TempDir())
	value := make([]byte, 256<<10)
	check(t, s.Commit(Put("first", []byte("kept"))))
	held, err := s.Reader("first")
	check(t, err)
	defer held.Close()
	for range 100 {
		check(t, s.Commit(Put("first", nil), Put("value", value)))
	}
	layers, err := listLayers(s.dir)
	check(t, err)
	if !slices.Equal(layers, s.layers) || s.DiskBytes() > slackBytes+3*int64(len(value)) {
		t.Errorf("the folder has %v, and the state counts %v", layers, s.layers)
	}
	got := make([]byte, 4)
	if _, err := held.ReadAt(got, 0); err != nil || string(got) != "kept" {
		t.Errorf("a reader from before the compactions got %q, %v", got, err)
	}
}

func TestASnapshotAddsOnlyWhatHasChanged(t *testing.T) {
	s := New(t.TempDir())
	check(t, s.Commit(Put("large", make([]byte, 4<<20))))
	seen := map[string]bool{}
	var added int64
	for step := range 100 {
		check(t, s.Commit(Put(fmt.Sprint("step", step), make([]byte, 8<<10))))
		snapshot := t.TempDir()
		check(t, s.Save(snapshot))
		layers, err := listLayers(snapshot)
		check(t, err)
		if len(layers) > maxLayers {
			t.Fatalf("a snapshot has %d layers", len(layers))
		}
		for _, l := range layers {
			if !seen[l.name] {
				added += l.size
			}
			seen[l.name] = true
		}
	}
	if added > 8<<20 {
		t.Errorf("100 snapshots of 8 KiB each, over 4 MiB, took %d bytes", added)
	}
}

func TestScatteredWritesKeepTheIndexSmall(t *testing.T) {
	const size, quiet = 8 << 20, 6 << 20
	r := rand.New(rand.NewPCG(3, 4))
	s := New(t.TempDir())
	want := model{}
	commit := func(c Change) {
		check(t, s.Commit(c))
		want.apply(c)
	}
	commit(Patch("heap", size, Run{0, bytes.Repeat([]byte{1}, quiet+100)}, Run{quiet + 200, make([]byte, 1<<20)}))
	check(t, s.Save(t.TempDir()))
	for turn := range 10 {
		var runs []Run
		for at := quiet + r.Int64N(999); at < size-99; at += 99 + r.Int64N(999) {
			runs = append(runs, Run{at, bytes.Repeat([]byte{byte(turn)}, 99)})
		}
		runs = slices.DeleteFunc(runs, func(run Run) bool { return run.Offset > quiet+1<<20 && run.Offset%50 > 0 })
		commit(Patch("heap", size, runs...))
		if e, _ := s.index.get("heap"); countSeams(e.extents) > maxSeams(size) || e.extents[0].layer != 1 {
			t.Fatalf("it has %d extents, and its unchanged part is in layer %d", len(e.extents), e.extents[0].layer)
		}
	}
	s, err := Open(s.dir)
	check(t, err)
	want.mustMatch(t, s)
}

func TestPatchFromKeepsWhatIsUnderTheHoles(t *testing.T) {
	s := New(t.TempDir())
	check(t, s.Commit(Put("a", []byte("abcdef")), Patch("b", 9, Run{1, []byte("X")}, Run{4, []byte("YYYYY")})))
	check(t, s.Save(t.TempDir()))
	check(t, s.Commit(PatchFrom("a", 7, "b"), Delete("b")))
	s, err := Open(s.dir)
	check(t, err)
	model{"a": []byte("aXcdYYY")}.mustMatch(t, s)
}

func TestSaveOnlyLeavesNoTrace(t *testing.T) {
	s := New(t.TempDir())
	check(t, s.Commit(Put("c/memory", []byte("secret")), Put("f/file", []byte("text"))))
	snapshot := t.TempDir()
	check(t, s.SaveOnly(snapshot, "f/"))
	restored, err := Restore(snapshot, t.TempDir())
	check(t, err)
	model{"f/file": []byte("text")}.mustMatch(t, restored)
	if data, _ := os.ReadFile(restored.newest().path(snapshot)); bytes.Contains(data, []byte("secret")) {
		t.Error("the snapshot has another key's value")
	}
}

func TestRefusals(t *testing.T) {
	s := New(t.TempDir())
	check(t, s.Commit(Put("a", make([]byte, 1000))))
	for name, bad := range map[string]Change{
		"beyond the end": Patch("a", 1, Run{0, []byte("xx")}),
		"overlap":        Patch("a", 9, Run{0, []byte("xx")}, Run{1, []byte("x")}),
		"negative":       Patch("a", 9, Run{-1, []byte("xx")}),
		"too large":      Patch("a", MaxValueBytes+1),
	} {
		if s.Commit(Delete("a"), bad) == nil {
			t.Errorf("%s: it was committed", name)
		}
	}
	model{"a": make([]byte, 1000)}.mustMatch(t, s)
	if _, err := s.Get("b"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing key gave %v", err)
	}

	check(t, s.Save(t.TempDir()))
	check(t, s.Commit(Put("b", nil)))
	check(t, os.Remove(s.layers[0].path(s.dir)))
	if _, err := Open(s.dir); err == nil || !strings.Contains(err.Error(), "missing") {
		t.Errorf("without a layer, Open gave %v", err)
	}
	s.Close()
	if err := s.Commit(Delete("a")); !errors.Is(err, ErrClosed) {
		t.Errorf("after Close, Commit gave %v", err)
	}
}

func TestFixture(t *testing.T) {
	write := func(t *testing.T, dir string) {
		s := New(dir)
		check(t, s.Commit(Put("old", bytes.Repeat([]byte("o"), 200)), Put("gone", []byte("x"))))
		check(t, s.Save(t.TempDir()))
		check(t, s.Commit(Patch("old", 4, Run{1, []byte("n")}), Patch("holes", 4, Run{2, []byte("h")}), Delete("gone")))
	}
	storedtest.Each(t, "isolate-state", Format, write, func(t *testing.T, dir string) {
		s, err := Open(dir)
		check(t, err)
		model{"old": []byte("onoo"), "holes": []byte("\x00\x00h\x00")}.mustMatch(t, s)

		later, file, err := createLayer(dir, 9)
		check(t, err)
		_, err = writeRecord(file, &isolatestatepb.Record{Format: storedtest.Later}, writeRuns(nil))
		check(t, errors.Join(err, file.Close()))
		storedtest.Refused(t, dir, later.name, func() error {
			_, err := Open(dir)
			return err
		})
	})
}
