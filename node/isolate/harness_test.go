package isolate

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/isolate/workers/workerstest"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

var check, equal = storedtest.Check, storedtest.Equal

// A notebook is an engine whose state is all the code that it has been given. Each cell prints that.
type notebook struct{ page []byte }

func (notebook) Version() string               { return "notebook" }
func (notebook) Fresh() []byte                 { return make([]byte, isolatepb.PageBytes) }
func (notebook) NewSlot() (engine.Slot, error) { return &notebook{}, nil }
func (n *notebook) State() ([]byte, error)     { return n.page, nil }
func (*notebook) Close()                       {}

func (n *notebook) Load(size int, fill func([]byte) error) error {
	n.page = make([]byte, size)
	return fill(n.page)
}

func (n *notebook) Run(turn *isolatepb.Turn, host engine.Host) (*isolatepb.Waiting, error) {
	for _, event := range turn.Events {
		if cell := event.GetCell(); cell != nil {
			text := append(bytes.Clone(bytes.TrimRight(n.page, "\x00")), cell.Code...)
			copy(n.page, text)
			if err := host.Emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stdout{Stdout: text}}); err != nil {
				return nil, err
			}
			end := &isolatepb.Effect{Kind: &isolatepb.Effect_CellEnd{CellEnd: &isolatepb.CellEnd{}}}
			return &isolatepb.Waiting{}, host.Emit(end)
		}
	}
	return &isolatepb.Waiting{}, nil
}

// images are those of a node. The first is the installed one.
type images []string

func (i images) RootFor(*directorypb.MachineSpec) (string, error) { return i[0], nil }
func (images) KeepImages(*nodepb.Images) error                    { return nil }
func (i images) PinImage(name string) bool                        { return slices.Contains(i, name) }

type noEgress struct {
	sandboxestest.Egress
	http.RoundTripper
}

func (*noEgress) Recover(*nodepb.Place) *networkpb.EgressConfig { return nil }

func newHost(t *testing.T, dir string, kept ...string) *Host {
	pool, _ := workerstest.NewPool(t, workerstest.Engines{isolatepb.Engine_ENGINE_QUICKJS: notebook{}}, workers.Bounds{})
	h := NewHost(Config{
		Dir: dir, Images: images(kept), Workers: pool, Logger: slog.New(slog.DiscardHandler),
		Egress: func(string) Egress { return &noEgress{} },
	})
	t.Cleanup(h.Close)
	return h
}

func newPlace(id string) *nodepb.Place {
	built := &nodepb.Built{Template: directorypb.IsolateTemplate(api.TemplateIsolateJS)}
	return &nodepb.Place{SandboxId: id, Epoch: 1, Tenant: "acme", TemplateId: api.TemplateIsolateJS, Built: built}
}

// claimed returns a new isolate that has run the cell "a", and has a file.
func claimed(t *testing.T, h *Host, id string) *Instance {
	in, err := h.New(newPlace(id))
	check(t, err)
	t.Cleanup(in.Detach)
	check(t, in.Claim(newPlace(id), 5))
	wantCell(t, in, "a", "a")
	call(t, in, http.MethodPost, "/files?path=note", "kept")
	return in
}

func send(ctx context.Context, in *Instance, method, path string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://guest"+path, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if strings.HasPrefix(path, "/files") {
		req.Header.Set("Content-Type", "application/octet-stream")
	}
	return in.Guest().RoundTrip(req)
}

func call(t *testing.T, in *Instance, method, path, body string) string {
	t.Helper()
	resp, err := send(t.Context(), in, method, path, strings.NewReader(body))
	check(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(t, err)
	if resp.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %d %s", method, path, resp.StatusCode, text)
	}
	return string(text)
}

func wantCell(t *testing.T, in *Instance, code, printed string) {
	t.Helper()
	if got := call(t, in, http.MethodPost, "/execute", `{"code": "`+code+`"}`); !strings.Contains(got, `"`+printed+`"`) {
		t.Errorf("got %s, want it to print %s", got, printed)
	}
}

func note(t *testing.T, in *Instance) string {
	t.Helper()
	return call(t, in, http.MethodGet, "/files?path=note", "")
}

func save(t *testing.T, in *Instance, opts instance.SaveOptions) *instance.Snapshot {
	t.Helper()
	dir := t.TempDir()
	snapshot, err := in.Save(t.Context(), dir, opts)
	check(t, err)
	return &instance.Snapshot{Dir: dir, Snapshot: snapshot}
}

func restore(t *testing.T, h *Host, place *nodepb.Place, snapshot *instance.Snapshot) *Instance {
	t.Helper()
	in, err := h.Restore(place, snapshot)
	check(t, err)
	t.Cleanup(in.Detach)
	return in
}
