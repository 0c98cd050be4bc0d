package quickjs

import (
	"encoding/json"
	"errors"
	"fmt"

	"skerry.dev/skerry/node/worker/quickjs/typescript"
	"skerry.dev/skerry/proto/isolatepb"
)

// maxRequestBytes bounds the JSON of a fetch or of a file request, which is several times as large once it is parsed.
const maxRequestBytes = 1 << 20

// hostFunctions are the ABI's Host. Each returns a value for QuickJS to free, or zero if it has thrown.
var hostFunctions = map[string]func(*turn, hostCall) value{
	"print":         (*turn).print,
	"result":        (*turn).result,
	"error":         (*turn).error,
	"end":           (*turn).end,
	"callTool":      (*turn).callTool,
	"fetch":         (*turn).fetch,
	"abortFetch":    (*turn).abortFetch,
	"file":          (*turn).file,
	"transpile":     (*turn).transpile,
	"evaluate":      (*turn).evaluate,
	"promiseState":  (*turn).promiseState,
	"promiseResult": (*turn).promiseResult,
}

// A hostCall has the arguments of a host function, which QuickJS frees.
type hostCall struct {
	in          *instance
	count, list uint32
}

func (c hostCall) value(i uint32) value {
	if i >= c.count {
		fail(errors.New("the runtime has left out an argument"))
	}
	v := c.in.readUint32(c.list + 4*i)
	if v == 0 {
		fail(errOutOfMemory)
	}
	return value(v)
}

func (c hostCall) text(i uint32) string    { return c.in.text(c.value(i)) }
func (c hostCall) bytes(i uint32) []byte   { return c.in.bytes(c.value(i)) }
func (c hostCall) integer(i uint32) uint64 { return uint64(c.in.number(c.value(i))) }

func (c hostCall) parse(i uint32, into any) {
	text := c.text(i)
	if len(text) > maxRequestBytes {
		fail(fmt.Errorf("the runtime has made a request of %d bytes", len(text)))
	}
	check(json.Unmarshal([]byte(text), into))
}

func (in *instance) newJSON(v any) value {
	encoded, err := json.Marshal(v)
	check(err)
	return in.newString(string(encoded))
}

func (t *turn) emit(effect *isolatepb.Effect) value {
	check(t.host.Emit(effect))
	return t.in.undefined()
}

func (t *turn) print(c hostCall) value {
	const stdout = 1
	text := []byte(c.text(1))
	if c.integer(0) == stdout {
		return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stdout{Stdout: text}})
	}
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stderr{Stderr: text}})
}

func (t *turn) result(c hostCall) value {
	result := &isolatepb.Result{IsMain: true, Formats: map[string]string{"text/plain": c.text(0)}}
	if asJSON := c.text(1); asJSON != "" {
		result.Formats["application/json"] = asJSON
	}
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Result{Result: result}})
}

func (t *turn) error(c hostCall) value {
	thrown := &isolatepb.CellError{Name: c.text(0), Value: c.text(1), Traceback: c.text(2)}
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Error{Error: thrown}})
}

func (t *turn) end(hostCall) value {
	t.beganCell = false
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_CellEnd{CellEnd: &isolatepb.CellEnd{}}})
}

func (t *turn) callTool(c hostCall) value {
	call := &isolatepb.ToolCall{Id: c.integer(0), Name: c.text(1), Positional: []byte(c.text(2))}
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_ToolCall{ToolCall: call}})
}

func (t *turn) fetch(c hostCall) value {
	var request struct {
		Method, URL, Redirect string
		Headers               [][2]string
	}
	c.parse(1, &request)
	fetch := &isolatepb.Fetch{
		Id:       c.integer(0),
		Method:   request.Method,
		Url:      request.URL,
		Redirect: request.Redirect,
		Body:     c.bytes(2),
	}
	for _, header := range request.Headers {
		fetch.Headers = append(fetch.Headers, &isolatepb.Header{Name: header[0], Value: toLatin1(header[1])})
	}
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Fetch{Fetch: fetch}})
}

func (t *turn) abortFetch(c hostCall) value {
	abort := &isolatepb.AbortFetch{Id: c.integer(0)}
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_AbortFetch{AbortFetch: abort}})
}

var fileOps = map[string]isolatepb.FileRequest_Op{
	"read":   isolatepb.FileRequest_OP_READ,
	"write":  isolatepb.FileRequest_OP_WRITE,
	"append": isolatepb.FileRequest_OP_APPEND,
	"stat":   isolatepb.FileRequest_OP_STAT,
	"list":   isolatepb.FileRequest_OP_LIST,
	"mkdir":  isolatepb.FileRequest_OP_MAKE_DIR,
	"remove": isolatepb.FileRequest_OP_REMOVE,
	"rename": isolatepb.FileRequest_OP_RENAME,
}

type fileEntry struct {
	Name       string  `json:"name"`
	IsDir      bool    `json:"isDir"`
	Size       int64   `json:"size"`
	ModifiedMs float64 `json:"modifiedMs"`
	Mode       uint32  `json:"mode"`
}

func (t *turn) file(c hostCall) value {
	var asked struct {
		Op, Path, To string
		Recursive    bool
		Offset       int64
	}
	c.parse(0, &asked)
	request := &isolatepb.FileRequest{
		Op:        fileOps[asked.Op],
		Path:      asked.Path,
		To:        asked.To,
		Recursive: asked.Recursive,
		Offset:    asked.Offset,
		Data:      c.bytes(1),
	}
	if len(request.Data) > isolatepb.MaxFileBytes {
		fail(errors.New("the runtime has written too much at once"))
	}
	response := t.host.File(request)
	if request.Op == isolatepb.FileRequest_OP_READ && response.GetError() == nil {
		return t.in.newBytes(response.GetData())
	}
	entries := make([]fileEntry, len(response.GetEntries()))
	for i, e := range response.GetEntries() {
		entries[i] = fileEntry{e.GetName(), e.GetIsDir(), e.GetSize(), float64(e.GetModifiedUnixNanos()) / 1e6, e.GetMode()}
	}
	return t.in.newJSON(struct {
		Error   *failure    `json:"error,omitempty"`
		Entries []fileEntry `json:"entries"`
	}{failureOf(response.GetError()), entries})
}

func (t *turn) transpile(c hostCall) value {
	if t.phase == recovering {
		fail(errStuck)
	}
	result, err := t.engine.typescript.Transpile(c.text(0), c.text(1), t.hasToStop)
	if errors.Is(err, typescript.ErrStopped) {
		return throwInterrupt(t.in)
	}
	check(err)
	return t.in.newJSON(result)
}

func (t *turn) evaluate(c hostCall) value {
	code, size := t.in.cString(c.value(0))
	name, _ := t.in.cString(c.value(1))
	result := t.in.hold("qjs_eval", code, size, name, uint32(c.integer(2)))
	t.in.call("qjs_free_cstring", code)
	t.in.call("qjs_free_cstring", name)
	return result // which, as an exception, is thrown on
}

func (t *turn) promiseState(c hostCall) value {
	return t.in.newNumber(float64(int32(t.in.call("qjs_promise_state", uint32(c.value(0))))))
}

func (t *turn) promiseResult(c hostCall) value {
	return t.in.hold("qjs_promise_result", uint32(c.value(0)))
}
