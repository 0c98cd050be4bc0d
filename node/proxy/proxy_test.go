package proxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/pressure"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

type noBrake struct{}

func (noBrake) CauseOf(pressure.Stallable) pressure.Cause { return pressure.None }

// A fixture is a node with the sandbox "a" at epoch 2.
type fixture struct {
	*sandboxestest.Node
	t *testing.T
	// reached counts the calls that the guest has seen.
	reached atomic.Int32
}

// withSandbox runs a test on virtual time. The guest takes a given time to answer a call.
func withSandbox(t *testing.T, durable bool, takes time.Duration, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Node: sandboxestest.NewNode(t), t: t}
		f.Run(&nodepb.Place{SandboxId: "a", Epoch: 2, TemplateId: sandboxestest.Template, Durable: durable}, 1)
		f.Instances()[0].Daemon = func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/files" {
				f.reached.Add(1)
				time.Sleep(takes)
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("secret"))}, nil
		}
		test(f)
	})
}

func (f *fixture) expect(epoch string, status int, gone string, reached int32) {
	f.t.Helper()
	r := httptest.NewRequest(http.MethodGet, "/files", nil)
	r.Header.Set(nodepb.HeaderSandbox, "a")
	r.Header.Set(nodepb.HeaderEpoch, epoch)
	w := httptest.NewRecorder()
	New(f.Context, f.Table, noBrake{}, &f.Histories).ServeHTTP(w, r)

	if w.Code != status || w.Header().Get(nodepb.HeaderGone) != gone {
		f.t.Errorf("got %d %v, want %d and gone %q", w.Code, w.Header(), status, gone)
	}
	if hasAnswer := w.Body.String() == "secret"; hasAnswer != (status == http.StatusOK) {
		f.t.Errorf("the body is %q", w.Body)
	}
	if got := f.reached.Swap(0); got != reached {
		f.t.Errorf("the guest has seen %d calls, want %d", got, reached)
	}
}

func (f *fixture) grant(d time.Duration) {
	f.ExtendLeases([]*nodepb.Copy{{SandboxId: "a", Epoch: 2}}, f.Now().Add(d))
}

func TestACallReachesOnlyTheCopyThatItNames(t *testing.T) {
	withSandbox(t, false, 0, func(f *fixture) {
		goneStatus := api.SandboxGone("a", "").Code
		f.expect("2", http.StatusOK, "", 1)
		f.expect("1", goneStatus, nodepb.GoneEnded, 0)
		f.expect("", goneStatus, nodepb.GoneEnded, 0)
		if err := f.FinishPause(f.All()[0], true); err != nil {
			f.t.Fatal(err)
		}
		f.expect("2", goneStatus, nodepb.GonePaused, 0)
	})
}

func TestADurableCopyAnswersOnlyUnderALease(t *testing.T) {
	withSandbox(t, true, time.Second, func(f *fixture) {
		f.expect("2", http.StatusServiceUnavailable, nodepb.GoneFenced, 0)
		f.grant(1500 * time.Millisecond)
		f.expect("2", http.StatusOK, "", 1)
		// The guest has seen this one, so the gateway must not be told that it can repeat it.
		f.expect("2", http.StatusServiceUnavailable, "", 1)
	})
}
