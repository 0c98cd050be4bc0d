package guest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/e2b/filesystempb"
)

func (d *daemon) stat(path string) *filesystempb.Entry {
	d.Helper()
	resp, err := d.filesystem.Stat(d.ctx, &filesystempb.StatRequest{Path: path})
	d.check(err)
	return resp.GetEntry()
}

func TestStat(t *testing.T) {
	d := newDaemon(t)
	d.upload("dir/file", "12345")
	e := d.stat("~/dir/file")
	d.equal([]any{e.Name, e.Path, e.Type, e.Size, e.Mode, e.Permissions, e.Owner, e.Group},
		[]any{"file", d.path("dir/file"), "FILE_TYPE_FILE", 5, 0o644, "-rw-r--r--", "user", "user"})

	d.check(os.Symlink("dir", d.path("link")))
	e = d.stat("link")
	d.equal([]any{e.IsSymlink, e.Type, e.GetSymlinkTarget()}, []any{true, "FILE_TYPE_DIRECTORY", d.path("dir")})

	_, err := d.filesystem.Stat(d.ctx, &filesystempb.StatRequest{Path: "dir/file/below"})
	d.wantCode(err, connect.CodeNotFound)
	_, err = d.filesystem.Stat(d.as("stranger"), &filesystempb.StatRequest{Path: "/"})
	d.wantCode(err, connect.CodeUnauthenticated)
}

func TestMetadataIsReplacedWithTheFile(t *testing.T) {
	d := newDaemon(t)
	if errors.Is(unix.Setxattr(d.home, "user.probe", nil, 0), unix.ENOTSUP) {
		t.Skip("the temporary directory has no extended attributes")
	}
	d.upload("file", "", "X-Metadata-Author: Ada L", "X-Metadata-Old: 1")
	d.equal(d.stat("file").Metadata, "map[author:Ada L old:1]")
	d.upload("file", "", "X-Metadata-New: 2")
	d.equal(d.stat("file").Metadata, "map[new:2]")
}

func TestListDir(t *testing.T) {
	d := newDaemon(t)
	d.put("b/deep/file", "")
	d.put("a\xff", "")
	d.check(os.Symlink("b", d.path("link")))
	list := func(path string, depth uint32) (paths []string, err error) {
		resp, err := d.filesystem.ListDir(d.ctx, &filesystempb.ListDirRequest{Path: path, Depth: depth})
		for _, e := range resp.GetEntries() {
			paths = append(paths, strings.TrimPrefix(e.Path, d.home+"/"))
		}
		return paths, err
	}
	for _, c := range []struct {
		path  string
		depth uint32
		want  string
	}{
		{"", 0, "[a\uFFFD b link]"},
		{".", 2, "[a\uFFFD b b/deep link]"},
		{"link", 9, "[link/deep link/deep/file]"},
	} {
		paths, err := list(c.path, c.depth)
		d.check(err)
		d.equal(paths, c.want)
	}
	_, err := list("missing", 1)
	d.wantCode(err, connect.CodeNotFound)
	_, err = list("b/deep/file", 1)
	d.wantCode(err, connect.CodeInvalidArgument)
}

func TestMakeMoveRemove(t *testing.T) {
	d := newDaemon(t)
	made, err := d.filesystem.MakeDir(d.as("other"), &filesystempb.MakeDirRequest{Path: "a/b"})
	d.check(err)
	d.equal([]any{made.Entry.Owner, made.Entry.Group, d.stat("a").Owner}, []any{"other", otherID, "other"})
	_, err = d.filesystem.MakeDir(d.ctx, &filesystempb.MakeDirRequest{Path: "a/b"})
	d.wantCode(err, connect.CodeAlreadyExists)

	d.put("a/b/file", "x")
	_, err = d.filesystem.MakeDir(d.ctx, &filesystempb.MakeDirRequest{Path: "a/b/file"})
	d.wantCode(err, connect.CodeInvalidArgument)
	_, err = d.filesystem.Move(d.ctx, &filesystempb.MoveRequest{Source: "a/b", Destination: "new/place"})
	d.check(err)
	d.equal(d.content("new/place/file"), "x")
	_, err = d.filesystem.Move(d.ctx, &filesystempb.MoveRequest{Source: "a/b", Destination: "never/made"})
	d.wantCode(err, connect.CodeNotFound)

	_, err = d.filesystem.Remove(d.ctx, &filesystempb.RemoveRequest{})
	d.wantCode(err, connect.CodeInvalidArgument)
	for range 2 {
		_, err = d.filesystem.Remove(d.ctx, &filesystempb.RemoveRequest{Path: "new"})
		d.check(err)
	}
	d.equal(d.names(), "[a]")
}

func eventText(e *filesystempb.Event) string {
	return strings.TrimPrefix(e.GetType().String(), "EVENT_TYPE_") + " " + e.GetName()
}

func TestWatchShowsUploadsAsWrites(t *testing.T) {
	d := newDaemon(t)
	stream, err := d.filesystem.WatchDir(d.ctx, &filesystempb.WatchRequest{Path: "~", IncludeEntry: true})
	d.check(err)
	defer stream.Close()
	next := func() *filesystempb.WatchDirResponse {
		if !stream.Receive() {
			t.Fatalf("the watch ended: %v", stream.Err())
		}
		return stream.Msg()
	}
	d.equal(next().GetStart() != nil, true)

	d.upload("file", "1")
	d.equal(eventText(next().GetFilesystem()), "CREATE file")
	d.equal(eventText(next().GetFilesystem()), "WRITE file")
	d.upload("file", "123")
	event := next().GetFilesystem()
	d.equal([]any{eventText(event), event.GetEntry().GetSize()}, "[WRITE file 3]")
	d.check(os.Remove(d.path("file")))
	d.equal(eventText(next().GetFilesystem()), "REMOVE file")
}

func TestRecursiveWatcherFollowsNewAndRenamedDirectories(t *testing.T) {
	d := newDaemon(t)
	w, err := d.filesystem.CreateWatcher(d.ctx, &filesystempb.WatchRequest{Recursive: true})
	d.check(err)
	var seen []string
	await := func(want string) {
		d.eventually(want, func() bool {
			resp, err := d.filesystem.GetWatcherEvents(d.ctx, &filesystempb.GetWatcherEventsRequest{WatcherId: w.WatcherId})
			d.check(err)
			for _, e := range resp.GetEvents() {
				seen = append(seen, eventText(e))
			}
			return slices.Contains(seen, want)
		})
	}
	d.put("a/b/file", "x")
	await("WRITE a/b/file")
	d.check(os.Rename(d.path("a"), d.path("z")))
	await("CREATE z/b/file")
	d.check(os.Remove(d.path("z/b/file")))
	await("REMOVE z/b/file")

	_, err = d.filesystem.RemoveWatcher(d.ctx, &filesystempb.RemoveWatcherRequest{WatcherId: w.WatcherId})
	d.check(err)
	_, err = d.filesystem.GetWatcherEvents(d.ctx, &filesystempb.GetWatcherEventsRequest{WatcherId: w.WatcherId})
	d.wantCode(err, connect.CodeNotFound)
}

func TestNeglectedWatcherReportsItsLoss(t *testing.T) {
	d := newDaemon(t)
	w, err := d.filesystem.CreateWatcher(d.ctx, &filesystempb.WatchRequest{})
	d.check(err)
	// More than the watcher and the kernel can queue together.
	for i := range 20_000 {
		d.check(os.WriteFile(d.path(fmt.Sprint(i)), []byte("x"), 0o644))
	}
	d.eventually("the watcher fails", func() bool {
		_, err = d.filesystem.GetWatcherEvents(d.ctx, &filesystempb.GetWatcherEventsRequest{WatcherId: w.WatcherId})
		return err != nil
	})
	d.wantCode(err, connect.CodeDataLoss)
}
