package recorder

import (
	"encoding/json"
	"net/http"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const (
	// maxAnswerBytes is more than the list of files that answers an upload.
	maxAnswerBytes = 4 << 20
	// markerPrefix starts the paths of the files in which the gateway keeps an MCP session's state.
	markerPrefix = "/dev/shm/.skerry-"
)

// readUpload leaves the body alone. The answer names the files, and the diff has their contents.
func readUpload(r *Recorder, req *request) (Exchange, error) {
	query := req.URL.Query()
	if path := query.Get("path"); strings.HasPrefix(path, markerPrefix) && strings.Count(path, "/") == 3 {
		return unrecorded{}, nil
	}
	c := r.newCall(api.StepWrite, query.Get("path"))
	c.user = query.Get("username")
	return fileExchange{c}, r.enter(req, c)
}

func readImport(r *Recorder, req *request) (Exchange, error) {
	c := r.newCall(api.StepImport, "")
	return fileExchange{c}, r.enter(req, c)
}

func readMakeDir(r *Recorder, req *request) (Exchange, error) {
	var message filesystempb.MakeDirRequest
	if ok, err := req.readMessage(&message); !ok {
		return unrecorded{}, err
	}
	c := r.newCall(api.StepMakeDir, message.Path)
	return fileExchange{c}, r.enter(req, c)
}

func readMove(r *Recorder, req *request) (Exchange, error) {
	var message filesystempb.MoveRequest
	if ok, err := req.readMessage(&message); !ok {
		return unrecorded{}, err
	}
	c := r.newCall(api.StepMove, message.Source+" -> "+message.Destination)
	return fileExchange{c}, r.enter(req, c)
}

func readRemove(r *Recorder, req *request) (Exchange, error) {
	var message filesystempb.RemoveRequest
	if ok, err := req.readMessage(&message); !ok {
		return unrecorded{}, err
	}
	c := r.newCall(api.StepRemove, message.Path)
	return fileExchange{c}, r.enter(req, c)
}

// A fileExchange has one short answer, which the client gets once the step has been added.
type fileExchange struct{ *Call }

func (e fileExchange) Answered(resp *http.Response, err error) {
	if !e.isAccepted(resp, err) {
		return
	}
	body, err := readAhead(resp, maxAnswerBytes)
	if err != nil {
		e.interrupt()
		return
	}
	var written []struct{ Path string }
	if json.Unmarshal(body, &written) == nil && len(written) > 0 {
		paths := make([]string, len(written))
		for i, file := range written {
			paths[i] = file.Path
		}
		e.recorder.mu.Lock()
		*e.input = excerptOf(strings.Join(paths, "\n"))
		e.recorder.mu.Unlock()
	}
	e.end(api.StepOK, "")
}
