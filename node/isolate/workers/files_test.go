package workers_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/isolate/workers/workerstest"
	"skerry.dev/skerry/proto/isolatepb"
)

// withFiles returns an isolate with the node's own file system, which has room for 1,024 entries.
func (r rig) withFiles() *workerstest.Isolate {
	i := r.isolate("a")
	i.Files = files.New(state.New(r.TempDir()), 4<<20).Serve
	return i
}

func TestManyWritesDoNotWaitForTheNode(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.withFiles()
	serve := i.Files
	i.Files = func(request *isolatepb.FileRequest) *isolatepb.FileResponse {
		if request.Path == "/tmp/a20" {
			<-r.signals // so the cell has gone on without this answer
		}
		return serve(request)
	}
	r.want(i, "write 50 /tmp/a;signal;append 200 /tmp/log;read 0 /tmp/a49;read 0 /tmp/log", strings.Repeat("x", 201))
}

func TestEachWriteStillGetsItsOwnError(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.withFiles()
	r.want(i, "mkdir 0 /tmp/a30;write 40 /tmp/a", "30:EISDIR ")
	r.want(i, "write 20 /tmp/b;mkdir 0 /tmp/c15;write 20 /tmp/c", "15:EISDIR ")
	r.want(i, "write 20 /tmp/b;append 1 /tmp/"+strings.Repeat("n", 256)+";append 1 /tmp/\x00;append 1 /tmp/..",
		"0:ENAMETOOLONG 0:EINVAL 0:EISDIR ")
	r.want(i, "write 20 /b;append 1 /;write 20 /root/b;remove 0 /root;write 1 /root/b", "0:EISDIR 0:ENOENT ")

	const room = 1024 - 5 // a new isolate has five directories
	r.want(r.withFiles(), fmt.Sprintf("write %d /tmp/a", room+2), fmt.Sprintf("%d:ENOSPC %d:ENOSPC ", room, room+1))
}

func TestAWriteThatFailsLateFailsTheTurn(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	i := r.withFiles()
	serve := i.Files
	i.Files = func(request *isolatepb.FileRequest) *isolatepb.FileResponse {
		if request.Path == "/tmp/a20" { // as a client may, at any moment
			serve(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_REMOVE, Path: "/tmp", Recursive: true})
		}
		return serve(request)
	}
	_, err := i.Run(t.Context(), cell("set 0 b;write 30 /tmp/a"))
	failure, _ := errors.AsType[workers.Failure](err)
	if got := failure.GetError(); got.GetName() != "FileNotWritten" || !strings.Contains(got.Value, "/tmp/a20") {
		t.Fatalf("the turn ends with %v", err)
	}
	r.want(i, "get 0", ".")

	_, err = i.Run(t.Context(), cell("write 30 /root/a;crash"))
	if _, failed := errors.AsType[workers.Failure](err); !failed {
		t.Fatalf("the crash gives %v", err)
	}
	r.want(i, "read 0 /root/a29", "x")
}

// useFiles does a toy's commands on files. It prints what it reads, and each error after the call's number.
func useFiles(verb string, n int, file string, do func(*isolatepb.FileRequest) *isolatepb.FileResponse) (out []byte) {
	op := map[string]isolatepb.FileRequest_Op{
		"read": isolatepb.FileRequest_OP_READ, "write": isolatepb.FileRequest_OP_WRITE,
		"append": isolatepb.FileRequest_OP_APPEND, "mkdir": isolatepb.FileRequest_OP_MAKE_DIR,
		"remove": isolatepb.FileRequest_OP_REMOVE,
	}[verb]
	for j := range max(n, 1) {
		request := &isolatepb.FileRequest{Op: op, Path: file, Data: []byte("x"), Recursive: verb == "remove"}
		if verb == "write" {
			request.Path += fmt.Sprint(j)
		}
		response := do(request)
		out = append(out, response.Data...)
		if response.Error != nil {
			out = fmt.Appendf(out, "%d:%s ", j, response.Error.Name)
		}
	}
	return out
}
