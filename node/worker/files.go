package worker

import (
	"fmt"
	"path"
	"strings"
	"time"
	"unicode/utf8"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
)

const (
	// writesBeforeListing is how many writes to a directory make it worth a listing.
	writesBeforeListing = 8
	maxNameBytes        = 255
)

// files passes a turn's file requests to the node. Waiting for an answer costs far more than a small
// write does, so it sends a write ahead, and tells the engine that it has succeeded, if only a change
// from outside the turn could make it fail. If one does fail, so does the turn.
type files struct {
	conn  *isolatepb.Conn
	clock *clock

	dirs    map[string]*directory // those that have been written to, by path
	hasRoom bool                  // as the node has said last
	ahead   []string              // the paths of the writes whose answers have not been read
	failure error                 // of the first of those that has failed
}

type directory struct {
	writes  int
	subdirs map[string]bool // by name; nil until it has been listed
}

func newFiles(conn *isolatepb.Conn, clock *clock) *files {
	return &files{conn: conn, clock: clock, dirs: map[string]*directory{}}
}

func (f *files) do(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	if len(f.ahead) == isolatepb.MaxWritesAhead {
		_ = f.settle() // ask reports a failure
	}
	if f.failure == nil && f.willSucceed(request) {
		if err := f.queue(request); err != nil {
			return ioError(err)
		}
		f.conn.FlushSoon()
		f.ahead = append(f.ahead, request.Path)
		return &isolatepb.FileResponse{}
	}
	response := f.ask(request)
	if response.Error == nil {
		f.learn(request, response)
	}
	return response
}

func isWrite(request *isolatepb.FileRequest) bool {
	return !request.Recursive &&
		(request.Op == isolatepb.FileRequest_OP_WRITE || request.Op == isolatepb.FileRequest_OP_APPEND)
}

func (f *files) willSucceed(request *isolatepb.FileRequest) bool {
	file := request.Path
	if !f.hasRoom || !isWrite(request) || len(request.Data) > isolatepb.MaxAheadBytes {
		return false
	}
	name := path.Base(file)
	isValid := file == path.Clean(file) && file != "/" && len(file) <= isolatepb.MaxAheadPathBytes &&
		len(name) <= maxNameBytes && !strings.Contains(name, "\x00") && utf8.ValidString(name)
	dir := f.dirs[path.Dir(file)]
	return isValid && dir != nil && dir.subdirs != nil && !dir.subdirs[name]
}

// learn takes a request that has succeeded.
func (f *files) learn(request *isolatepb.FileRequest, response *isolatepb.FileResponse) {
	switch op := request.Op; {
	case op == isolatepb.FileRequest_OP_READ, op == isolatepb.FileRequest_OP_STAT, op == isolatepb.FileRequest_OP_LIST:
	case isWrite(request):
		f.hasRoom = response.HasRoom
		f.countWrite(path.Dir(path.Clean(request.Path)))
	default:
		clear(f.dirs)
	}
}

func (f *files) countWrite(to string) {
	dir := f.dirs[to]
	if dir == nil {
		dir = &directory{}
		f.dirs[to] = dir
	}
	dir.writes++
	if dir.writes != writesBeforeListing {
		return
	}
	listing := f.ask(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_LIST, Path: to})
	if listing.Error != nil {
		return
	}
	dir.subdirs = map[string]bool{}
	for _, entry := range listing.Entries {
		if entry.IsDir {
			dir.subdirs[entry.Name] = true
		}
	}
}

// ask waits for the node's answer.
func (f *files) ask(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	err := f.settle()
	if err == nil {
		err = f.queue(request)
	}
	if err != nil {
		return ioError(err)
	}
	return f.receive()
}

// settle reads the answers to the writes that are ahead. It has to come before anything else is read
// from the node, and before the turn's end. Once it has failed, it always does.
func (f *files) settle() error {
	for _, file := range f.ahead {
		response := f.receive()
		f.hasRoom = response.HasRoom
		if response.Error != nil && f.failure == nil {
			f.failure = &engine.Crash{
				Name:    "FileNotWritten",
				Message: fmt.Sprintf("a write to %s failed after the code had gone on: %s", file, response.Error.Message),
			}
		}
	}
	f.ahead = f.ahead[:0]
	return f.failure
}

func (f *files) queue(request *isolatepb.FileRequest) (err error) {
	message := &isolatepb.WorkerMessage{Kind: &isolatepb.WorkerMessage_File{File: request}}
	f.clock.pause(func() { err = f.conn.Queue(message) })
	return err
}

// receive returns the answer to the oldest request that has had none.
func (f *files) receive() *isolatepb.FileResponse {
	answer := &isolatepb.NodeMessage{}
	var err error
	waited := f.clock.pause(func() {
		if err = f.conn.Flush(); err == nil {
			err = f.conn.Receive(answer)
		}
	})
	f.clock.charge(max(0, waited-time.Duration(answer.DelayNanos)))
	if answer.GetFile() == nil {
		return ioError(err)
	}
	return answer.GetFile()
}

func ioError(err error) *isolatepb.FileResponse {
	return &isolatepb.FileResponse{Error: &isolatepb.Exception{Name: "EIO", Message: fmt.Sprint(err)}}
}
