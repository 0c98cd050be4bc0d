package files

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/e2b/filesystempb"
)

func (in *isolate) writeMany(count int) {
	for i := range count {
		in.do(fmt.Sprintf("WRITE /tmp/%d text%d", i, i))
	}
}

func TestIdleTreesAreUnloaded(t *testing.T) {
	trees.maxBytes = 150 * versionOverhead
	t.Cleanup(func() { trees.maxBytes = maxTreesBytes })
	idle, busy := newIsolate(t), newIsolate(t)
	idle.writeMany(100)
	diff := idle.diff("")
	// An upload outlasts the unloading, and no other file gets its contents' ID.
	rest, more := io.Pipe()
	uploaded := make(chan error, 1)
	go func() { uploaded <- view{sandbox: sandbox{files: idle.files}}.Replace("/slow", rest, nil) }()
	_, err := more.Write(make([]byte, 3*len(copyBuffer{})))
	idle.check(err)

	for isLoaded := true; isLoaded; { // the upload may be using it
		busy.writeMany(100)
		idle.files.mu.Lock()
		isLoaded = idle.files.tree != nil || len(idle.state.Keys(versionPrefix)) > 0
		idle.files.mu.Unlock()
	}
	idle.equal(idle.diff(""), diff)
	idle.do("WRITE /new other")
	more.Close()
	idle.check(<-uploaded)
	idle.equal([]string{idle.op("READ /tmp/7"), idle.op("READ /new")}, "[text7 other]")
	idle.equal(len(idle.op("READ /slow")), 3*len(copyBuffer{}))
	busy.equal(busy.op("READ /tmp/99"), "text99")
}

func TestListingsAndEventsAreBooked(t *testing.T) {
	in := newIsolate(t)
	watch := &filesystempb.WatchRequest{Path: "/tmp"}
	_, err := in.filesystem.CreateWatcher(in.Context(), watch)
	in.check(err)
	in.writeMany(10)
	others := callsBudget.Book(&in.files.calls)
	in.check(others.Add(maxCallsBytes / 2))
	in.equal(callsBudget.Held() > maxCallsBytes/2, true)
	_ = others.Add(maxCallsBytes / 2)

	list := &filesystempb.ListDirRequest{Path: "/tmp"}
	_, err = in.filesystem.ListDir(in.Context(), list)
	in.equal(connect.CodeOf(err), connect.CodeResourceExhausted)
	in.contains(in.diff(""), fmt.Sprint(http.StatusTooManyRequests))
	draft := in.files.NewDraft()
	in.contains(fmt.Sprint(draft.Add(Entry{Path: "/a"}, strings.NewReader(""))), ErrNoMemory.Error())
	draft.Discard()
	late, err := in.filesystem.CreateWatcher(in.Context(), watch)
	in.check(err)
	in.writeMany(1)
	_, err = in.filesystem.GetWatcherEvents(in.Context(), &filesystempb.GetWatcherEventsRequest{WatcherId: late.WatcherId})
	in.equal(connect.CodeOf(err), connect.CodeDataLoss)

	others.Release()
	_, err = in.filesystem.ListDir(in.Context(), list)
	in.check(err)
	in.files.Close()
	for callsBudget.Held() != 0 { // a handler returns a moment after its answer
		runtime.Gosched()
	}
}
