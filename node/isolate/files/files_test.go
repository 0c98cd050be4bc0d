package files

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

// node/guest/files has a test that the routes answer as a guest's do.

func TestLookingWritesNothing(t *testing.T) {
	in := newIsolate(t)
	in.equal(in.op("LIST /"), "home:0:755 root:0:755 tmp:0:755")
	in.do("MAKE_DIR -r /tmp")
	in.equal(in.diff(""), "")
	entries, err := os.ReadDir(in.dir)
	in.equal([]any{entries, err}, "[[] <nil>]")
}

func TestAnEnginesRequests(t *testing.T) {
	in := newIsolate(t)
	for _, step := range [][2]string{
		{"WRITE /a/f one", "ENOENT"},
		{"WRITE -r /a/f one", ""},
		{"APPEND /a/f +two", ""},
		{"APPEND /a/new x", ""},
		{"READ /../../a//./f", "one+two"},
		{"READ a/f", "EINVAL"},
		{"READ /etc/passwd", "ENOENT"},
		{"READ /a", "EISDIR"},
		{"READ /a/f/g", "ENOTDIR"},
		{"WRITE /a x", "EISDIR"},
		{"APPEND /a x", "EISDIR"},
		{"WRITE -r /a/f/g x", "ENOTDIR"},
		{"WRITE /a/\x00 x", "EINVAL"},
		{"WRITE /" + strings.Repeat("n", maxNameBytes+1) + " x", "ENAMETOOLONG"},
		{"MAKE_DIR -r " + strings.Repeat("/d", maxPathBytes/2+1), "ENAMETOOLONG"},
		{"STAT /a/f", "f:7:644"},
		{"LIST /a", "f:7:644 new:1:644"},
		{"LIST /a/f", "ENOTDIR"},
		{"MAKE_DIR /a", "EEXIST"},
		{"MAKE_DIR -r /a/f", "EEXIST"},
		{"MAKE_DIR /b/c", "ENOENT"},
		{"MAKE_DIR -r /b/c", ""},
		{"RENAME /a /b", "ENOTEMPTY"},
		{"RENAME /a /a/below", "EINVAL"},
		{"RENAME / /b/c", "EINVAL"},
		{"RENAME /a/f /b", "EISDIR"},
		{"RENAME /b /a/f", "ENOTDIR"},
		{"RENAME /a /c/d", "ENOENT"},
		{"RENAME /a /a", ""},
		{"RENAME /a /b/c", ""},
		{"RENAME /b/c/f /b/c/new", ""},
		{"LIST /b/c", "new:7:644"},
		{"REMOVE /a", "ENOENT"},
		{"REMOVE /b", "ENOTEMPTY"},
		{"REMOVE -r /", "EBUSY"},
		{"UNKNOWN /b", "ENOSYS"},
	} {
		if got := in.op(step[0]); got != step[1] {
			t.Errorf("%.60q gave %q, want %q", step[0], got, step[1])
		}
	}
	part := &isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_READ, Path: "/b/c/new", Offset: 4, Length: 2}
	in.equal(string(in.files.Serve(part).Data), "tw")

	later := openIsolate(t, in.dir)
	later.equal(later.op("READ /b/c/new"), "one+two")
	later.do("REMOVE -r /b", "REMOVE /tmp")
	later.equal(later.state.Keys(contentsPrefix), "[]")
	later.equal(openIsolate(t, in.dir).op("LIST /"), "home:0:755 root:0:755")
}

func TestAppendsOfAnySize(t *testing.T) {
	in := newIsolate(t)
	var want string
	for i := range 100 {
		more := strings.Repeat(string(rune('a'+i%26)), rand.N(2)*rand.N(2*tailBytes))
		in.do("APPEND /log " + more)
		want += more
	}
	in.equal(openIsolate(t, in.dir).get("/log") == "200 "+want, true)
}

func TestUsers(t *testing.T) {
	in := newIsolate(t)
	in.contains(in.upload("dir/f", strings.NewReader(""), "Authorization", "Basic cm9vdDo="), `"path":"/root/dir/f"`)
	in.put("/root/dir/f", "the owner stays")
	stat, err := in.filesystem.Stat(t.Context(), &filesystempb.StatRequest{Path: "/root/dir/f"})
	in.check(err)
	in.equal([]any{stat.Entry.Owner, stat.Entry.Group, stat.Entry.Size}, "[root root 15]")
	in.contains(in.get("f", "Authorization", "Basic Ym9iOg=="), `401 {"code":401,"message":"user \"bob\" does not exist`)
}

func TestAFailedUploadLosesNothing(t *testing.T) {
	in := newIsolate(t)
	in.put("f", "old")
	view, err := sandbox{files: in.files}.As("")
	in.check(err)
	half := strings.Repeat("x", testDiskBytes/2)
	var taken *isolate
	duringUpload := readerFunc(func() {
		in.equal(in.get("f"), "200 old")
		in.equal(in.op("WRITE /other x"+half), "ENOSPC")
		taken = in.copyAt("during", guestpb.MarkRequest_KIND_FORK)
	})
	cut := io.MultiReader(strings.NewReader(half), duringUpload, iotest.ErrReader(errors.New("cut")))
	in.contains(fmt.Sprint(view.Replace(Home+"/f", cut, nil)), "the upload is incomplete")
	in.contains(in.upload("new/f", strings.NewReader(half+half)), `507 {"code":507,"message":"the sandbox's disk is full`)
	for _, in := range []*isolate{in, taken} {
		in.equal(in.op("LIST "+Home), "f:3:644")
		in.equal(in.state.StoredBytes(contentsPrefix), len("old"))
		in.put("all", half+half[len("old"):])
	}
}

// A readerFunc is called when its turn comes, and has no bytes.
type readerFunc func()

func (f readerFunc) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestADownloadOutlastsItsFile(t *testing.T) {
	in := newIsolate(t)
	in.put("/f", "first")
	view, err := sandbox{files: in.files}.As("")
	in.check(err)
	file, err := view.Open("/f")
	in.check(err)
	defer file.Content.Close()
	for range 4 { // enough for the state to compact itself
		in.do("WRITE /f " + strings.Repeat("x", testDiskBytes))
	}
	text, err := io.ReadAll(file.Content)
	in.equal([]any{string(text), err}, "[first <nil>]")
}

func TestCountsAndNamesAreBounded(t *testing.T) {
	in := newIsolate(t)
	in.contains(in.upload(strings.Repeat("/deep", 500), strings.NewReader("")), "paths and metadata take at most 256 KiB")
	in.do("MAKE_DIR /d")
	for i := len(firstDirs) + 1; i < minEntries; i++ {
		in.do(fmt.Sprint("WRITE /d/", i))
	}
	in.contains(in.upload("/one-more", strings.NewReader("")), "room for 1024 files")
	in.equal(in.op("RENAME /d /"+strings.Repeat("n", maxNameBytes)), "ENOSPC")
	in.do("WRITE /d/100 replaced", "RENAME /d /e", "REMOVE /e/100", "WRITE /one-more")
	in.equal(in.files.MemoryBytes() > minEntries*versionOverhead, true)
}

func TestWatchers(t *testing.T) {
	in := newIsolate(t)
	start := func(recursive bool) func() []string {
		w, err := in.filesystem.CreateWatcher(t.Context(), &filesystempb.WatchRequest{
			Path: "/tmp", Recursive: recursive, IncludeEntry: true,
		})
		in.check(err)
		return func() (events []string) {
			req := &filesystempb.GetWatcherEventsRequest{WatcherId: w.WatcherId}
			got, err := in.filesystem.GetWatcherEvents(t.Context(), req)
			in.check(err)
			for _, e := range got.Events {
				events = append(events, fmt.Sprint(e.Type.String()[len("EVENT_TYPE_"):], ":", e.Name, e.Entry.GetPath()))
			}
			return events
		}
	}
	flat, deep := start(false), start(true)
	in.do("WRITE -r /tmp/a/f", "WRITE /tmpx", "RENAME /tmp/a /tmp/b", "REMOVE -r /tmp")
	in.equal(flat(), "[CREATE:a/tmp/a RENAME:a CREATE:b/tmp/b REMOVE:b REMOVE:.]")
	in.equal(deep(), "[CREATE:a/tmp/a CREATE:a/f/tmp/a/f WRITE:a/f/tmp/a/f RENAME:a CREATE:b/tmp/b "+
		"CREATE:b/f/tmp/b/f WRITE:b/f/tmp/b/f REMOVE:b/f REMOVE:b REMOVE:.]")
}

func TestADraftReplacesAllOrNothing(t *testing.T) {
	source, in := newIsolate(t), newIsolate(t)
	source.do("WRITE -r /a/b/f text", "WRITE /empty", "MAKE_DIR /dir")
	in.do("WRITE /a old", "WRITE /gone")
	for _, bad := range []string{"relative", "/a/../b", "/tmp", "/ok", "/ok/below", "/\x00", "/large"} {
		draft := in.files.NewDraft()
		in.check(draft.Add(Entry{Path: "/ok"}, strings.NewReader("x")))
		in.contains(fmt.Sprint(draft.Add(Entry{Path: bad}, strings.NewReader(strings.Repeat("x", testDiskBytes)))),
			fmt.Sprintf("the file %q: ", bad))
		draft.Discard()
	}
	in.equal([]any{in.op("READ /a"), in.files.staged, len(in.state.Keys(contentsPrefix))}, "[old 0 2]")

	draft := in.files.NewDraft()
	defer draft.Discard()
	in.check(source.files.Walk(draft.Add))
	in.check(draft.Commit(state.Put("other", nil)))
	later := openIsolate(t, in.dir)
	in.equal(later.diff(""), source.diff(""))
	in.equal([]any{later.op("READ /a/b/f"), later.state.Keys("o"), len(later.state.Keys(contentsPrefix))},
		"[text [other] 2]")
}

func TestStoredFilesStillOpen(t *testing.T) {
	storedtest.Each(t, "isolate-files", Format, func(t *testing.T, dir string) {
		in := openIsolate(t, dir)
		in.upload("dir/f", strings.NewReader("one"), "X-Metadata-Author", "Ada")
		in.check(in.files.Mark(&guestpb.MarkRequest{Name: "snapshot"}))
		in.begin(true)
		_, err := in.recording.Remember(t.Context(), &guestpb.RememberRequest{Secrets: []string{"sesame"}})
		in.check(err)
		in.do("APPEND " + Home + "/dir/f +two")
	}, func(t *testing.T, dir string) {
		in := openIsolate(t, dir)
		stat, err := in.filesystem.Stat(t.Context(), &filesystempb.StatRequest{Path: "dir/f"})
		in.check(err)
		in.equal([]any{in.get("dir/f"), stat.Entry.Metadata, stat.Entry.Owner}, "[200 one+two map[author:Ada] user]")
		in.equal(in.diff("since=snapshot"), "changed file /home/user/dir/f")
		in.equal(in.begin(false).Secrets, "[sesame]")
		in.contains(string(in.step().Text), "-one\n")

		head, err := in.state.Get(headKey)
		in.check(err)
		in.check(in.state.Commit(state.Put(headKey, storedtest.LaterMessage(head))))
		in.contains(openIsolate(t, dir).get("dir/f"), "later release")
	})
}
