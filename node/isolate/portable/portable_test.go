package portable

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/node/isolate/cells"
	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

var (
	check = storedtest.Check
	equal = storedtest.Equal
)

const (
	firstLine  = "skerry-isolate 1\n"
	engineLine = `{"type":"engine","name":"fake-1"}` + "\n"
	diskBytes  = 1 << 20
)

// page returns one that starts with text.
// partBytes is the size of each text in a memory, as the fixture has them.
const partBytes = 4096

func page(text string) string { return text + strings.Repeat("\x00", partBytes-len(text)) }

// fakeRunner is an engine whose turns change nothing. It crashes on a state that says so.
type fakeRunner struct{}

func (fakeRunner) Forget() {}

func (fakeRunner) Run(_ context.Context, turn *isolatepb.Turn, host workers.Host) (*isolatepb.TurnEnd, error) {
	end := &isolatepb.TurnEnd{EngineVersion: "fake-1", StateBytes: host.StateBytes()}
	return end, host.ReadPages(func(pages *isolatepb.Pages) error {
		if bytes.HasPrefix(pages.Data, []byte("crash")) {
			return workers.Failure{Failure: &isolatepb.Failure{Error: &isolatepb.CellError{Name: "EngineError"}}}
		}
		if !turn.AllPages {
			return nil
		}
		return host.WritePages(&isolatepb.Pages{Numbers: slices.Clone(pages.Numbers), Data: slices.Clone(pages.Data)})
	})
}

type fixture struct {
	*testing.T
	Isolate
	state *state.State
	mux   *http.ServeMux
}

func newFixture(t *testing.T) fixture {
	dir := t.TempDir()
	f := fixture{T: t, state: state.New(dir), mux: http.NewServeMux()}
	f.Isolate = Isolate{Files: files.New(f.state, diskBytes), DiskBytes: diskBytes, Dir: dir}
	f.Exporting = make(chan struct{}, 1)
	f.Cells = cells.New(cells.Config{
		State: f.state, Files: f.Files, Language: "javascript", MemoryBytes: 1 << 20,
		NewRunner: func(isolatepb.Engine) cells.Runner { return fakeRunner{} },
	})
	t.Cleanup(f.state.Close)
	t.Cleanup(f.Cells.Close)
	Routes(f.mux, func(*http.Request) Isolate { return f.Isolate })
	return f
}

func (f fixture) call(method string, body io.Reader) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	f.mux.ServeHTTP(w, httptest.NewRequestWithContext(f.Context(), method, api.IsolateSnapshotPath, body))
	return w
}

func (f fixture) put(snapshot string) {
	f.Helper()
	if w := f.call(http.MethodPut, strings.NewReader(snapshot)); w.Code != http.StatusNoContent {
		f.Fatalf("the import gave %d: %s", w.Code, w.Body)
	}
}

// records returns what is inside an export.
func (f fixture) records() string {
	f.Helper()
	w := f.call(http.MethodGet, nil)
	equal(f.T, w.Code, http.StatusOK)
	equal(f.T, string(w.Body.Next(len(firstLine))), firstLine)
	inflated, err := gzip.NewReader(w.Body)
	check(f.T, err)
	records, err := io.ReadAll(inflated)
	check(f.T, err)
	return string(records)
}

func pack(records ...string) string {
	packed := bytes.NewBufferString(firstLine)
	compressor, _ := gzip.NewWriterLevel(packed, gzip.BestSpeed)
	_, _ = io.WriteString(compressor, strings.Join(records, "")) // a buffer cannot fail
	compressor.Close()
	return packed.String()
}

func contextRecord(id string, size int) string {
	const line = `{"type":"context","id":%q,"language":"javascript","cwd":"/home/user","count":3,"size":%d}` + "\n"
	return fmt.Sprintf(line, id, size)
}

func fileRecord(path, content string) string {
	modified := time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC).UnixMilli()
	const line = `{"type":"file","path":%q,"modifiedMs":%d,"size":%d}` + "\n"
	return fmt.Sprintf(line, path, modified, len(content)) + content
}

var sample = []string{
	engineLine,
	contextRecord("default-javascript", 2*partBytes) + page("first") + page("second"),
	fileRecord("/home/user/notes/é.txt", "kept\n"),
}

func TestFixtures(t *testing.T) {
	write := func(t *testing.T, dir string) {
		f := newFixture(t)
		f.put(pack(sample...))
		check(t, os.WriteFile(filepath.Join(dir, "snapshot"), f.call(http.MethodGet, nil).Body.Bytes(), 0o644))
	}
	storedtest.Each(t, "portable-isolate", Format, write, func(t *testing.T, dir string) {
		snapshot, err := os.ReadFile(filepath.Join(dir, "snapshot"))
		check(t, err)
		f := newFixture(t)
		f.put(pack(engineLine, contextRecord("other", 0), fileRecord("/old", "gone")))
		f.put(string(snapshot))
		records := f.records()
		for _, want := range sample {
			if !strings.Contains(records, want) {
				t.Errorf("the export lacks %.200q", want)
			}
		}
		equal(t, strings.Contains(records, `"other"`) || strings.Contains(records, "/old"), false)
		_, err = os.Stat(filepath.Join(f.Dir, "export"))
		equal(t, os.IsNotExist(err), true)
	})
}

func TestABadSnapshotChangesNothing(t *testing.T) {
	f := newFixture(t)
	good := pack(sample...)
	f.put(good)
	before := f.records()

	flipped := []byte(good)
	flipped[len(flipped)-6]++
	fresh := fileRecord("/fresh", "x") // comes before the fault
	var many []string
	for i := range 1024 {
		many = append(many, fmt.Sprintf(`{"type":"directory","path":"/%d"}`+"\n", i))
	}
	directory := `{"type":"directory","path":"/tmp"` + strings.Repeat(" ", maxLineBytes/2) + "}\n"
	for _, c := range []struct {
		status           int
		message, content string
	}{
		{400, "not an isolate's portable snapshot", ""},
		{400, "has format 99", "skerry-isolate 99\n"},
		{400, "invalid header", firstLine + "this is no gzip"},
		{400, "cut short", good[:len(good)/2]},
		{400, "cut short", good[:len(good)-1]},
		{400, "invalid checksum", string(flipped)},
		{400, "invalid header", good + "and some more bytes"},
		{400, "does not name its engine", pack()},
		{400, "does not name its engine", pack(fresh)},
		{400, `the engine \"fake-2\"`, pack(`{"type":"engine","name":"fake-2"}`+"\n", fresh)},
		{400, "malformed", pack(engineLine, fresh, "[]\n")},
		{400, "malformed", pack(engineLine, `{"type":"file","path":"/a","size":-1}`+"\n")},
		{400, "line is over", pack(engineLine, strings.Repeat(" ", maxLineBytes+1))},
		{400, `type \"network\"`, pack(engineLine, fresh, `{"type":"network"}`+"\n")},
		{400, "its type does not take", pack(engineLine, `{"type":"directory","path":"/a","size":1}`+"\nx")},
		{400, "cut short", pack(engineLine, strings.TrimSuffix(fresh, "x"))},
		{400, "cut short", pack(engineLine, contextRecord("a", 100), "short")},
		{400, "not absolute and clean", pack(engineLine, fresh, fileRecord("/../etc/passwd", "x"))},
		{400, "clashes", pack(engineLine, fresh, fresh)},
		{400, "has an ID", pack(engineLine, fresh, contextRecord("../a", 0))},
		{400, "cannot run", pack(engineLine, fresh, contextRecord("a", partBytes), page("crash"))},
		{413, "does not fit in 1 MiB", pack(engineLine, contextRecord("a", 20<<20))},
		{413, "disk is full", pack(engineLine, fileRecord("/big", strings.Repeat("x", diskBytes+1)))},
		{413, "files and directories", pack(engineLine, strings.Join(many, ""))},
		{413, "larger than", pack(engineLine, contextRecord("a", 1<<40))},
		{413, "larger than", pack(engineLine, strings.Repeat(directory, 2*maxLinesBytes/maxLineBytes))},
	} {
		w := f.call(http.MethodPut, strings.NewReader(c.content))
		if w.Code != c.status || !strings.Contains(w.Body.String(), c.message) {
			t.Errorf("want %d and %q, got %d: %s", c.status, c.message, w.Code, w.Body)
		}
		if f.records() != before || len(f.state.Keys("i/")) > 0 {
			t.Fatalf("the refusal %q has changed the isolate", c.message)
		}
	}
}

func TestABodyIsBoundedBeforeDecompression(t *testing.T) {
	const gzipHeaderBytes = 10
	emptyBlocks := strings.Repeat("\x00\x00\x00\xff\xff", 30_000)
	body := strings.NewReader(pack()[:len(firstLine)+gzipHeaderBytes] + emptyBlocks)
	r, err := newReader(http.MaxBytesReader(nil, io.NopCloser(body), 100_000), 1)
	check(t, err)
	_, _, err = r.next()
	equal(t, err, errTooLarge)
}
