package files

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/isolatepb"
)

const testDiskBytes = 4 << 20

// An isolate is some files behind their routes.
type isolate struct {
	*testing.T
	dir        string
	state      *state.State
	files      *FS
	server     *httptest.Server
	filesystem filesystempb.FilesystemClient
	recording  guestpb.RecordingClient
}

func newIsolate(t *testing.T) *isolate { return openIsolate(t, t.TempDir()) }

func openIsolate(t *testing.T, dir string) *isolate {
	s, err := state.Open(dir)
	in := &isolate{T: t, dir: dir, state: s, files: New(s, testDiskBytes)}
	in.check(err)
	mux := http.NewServeMux()
	Routes(mux, func(context.Context) *FS { return in.files })
	in.server = httptest.NewServer(mux)
	t.Cleanup(in.files.Close)
	t.Cleanup(in.server.Close)
	in.filesystem = filesystempb.NewFilesystemClient(in.server.Client(), in.server.URL)
	in.recording = guestpb.NewRecordingClient(in.server.Client(), in.server.URL)
	return in
}

// copyAt marks the files, and returns a copy of them that has read nothing yet.
func (in *isolate) copyAt(name string, kind guestpb.MarkRequest_Kind) *isolate {
	in.check(in.files.Mark(&guestpb.MarkRequest{Name: name, Kind: kind}))
	dir := in.TempDir()
	in.check(in.state.Save(dir))
	return openIsolate(in.T, dir)
}

func (in *isolate) check(err error) {
	in.Helper()
	if err != nil {
		in.Fatal(err)
	}
}

func (in *isolate) equal(got, want any) {
	in.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		in.Errorf("got  %.2000v\nwant %.2000v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (in *isolate) contains(got, want string) {
	in.Helper()
	if !strings.Contains(got, want) {
		in.Errorf("got %.500q, want %q in it", got, want)
	}
}

// call returns the status and the body. headers are names and values in turn.
func (in *isolate) call(method, route string, body io.Reader, headers ...string) string {
	req, err := http.NewRequestWithContext(in.Context(), method, in.server.URL+route, body)
	in.check(err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := in.server.Client().Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	in.check(err)
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

func (in *isolate) upload(path string, content io.Reader, headers ...string) string {
	headers = append(headers, "Content-Type", "application/octet-stream")
	return in.call(http.MethodPost, "/files?path="+url.QueryEscape(path), content, headers...)
}

func (in *isolate) put(path, content string) {
	in.Helper()
	in.contains(in.upload(path, strings.NewReader(content)), "200 ")
}

func (in *isolate) get(path string, headers ...string) string {
	return in.call(http.MethodGet, "/files?path="+url.QueryEscape(path), nil, headers...)
}

// op makes an engine's request, such as "RENAME /a /b" or "WRITE -r /a text". It returns the outcome in short.
func (in *isolate) op(line string) string {
	words := strings.Split(strings.Replace(line, " -r ", " ", 1)+" ", " ")
	resp := in.files.Serve(&isolatepb.FileRequest{
		Op: isolatepb.FileRequest_Op(isolatepb.FileRequest_Op_value["OP_"+words[0]]), Path: words[1],
		To: words[2], Data: []byte(words[2]), Recursive: strings.Contains(line, " -r "),
	})
	outcome := resp.Error.GetName() + string(resp.Data)
	for _, e := range resp.Entries {
		outcome += fmt.Sprintf("%s:%d:%o ", e.Name, e.Size, e.Mode)
	}
	return strings.TrimSpace(outcome)
}

func (in *isolate) do(lines ...string) {
	in.Helper()
	for _, line := range lines {
		if outcome := in.op(line); outcome != "" {
			in.Fatalf("%.100s: %s", line, outcome)
		}
	}
}

// diff returns the changes in short, or the error.
func (in *isolate) diff(query string) string {
	answer := in.call(http.MethodGet, guestpb.DiffPath+"?"+query, nil)
	text, ok := strings.CutPrefix(answer, "200 ")
	if !ok {
		return answer
	}
	var diff api.Diff
	in.check(json.Unmarshal([]byte(text), &diff))
	var changes []string
	for _, c := range diff.Changes {
		changes = append(changes, c.Change+" "+c.Type+" "+c.Path)
	}
	return strings.Join(changes, ", ")
}
