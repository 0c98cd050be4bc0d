package timeline

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/proto/timelinepb"
)

// A rig is a node with a real store for steps, and with fake machines and checkpoints.
type rig struct {
	*testing.T
	*store.Store
	node   *sandboxestest.Node
	keeper *Keeper
	dir    string

	uploaded sync.Map     // the checkpoints' IDs
	pinned   atomic.Int32 // checkpoints that are kept in the cache
	recorded atomic.Int32 // calls of Config.Record
	refusal  atomic.Pointer[error]
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, node: sandboxestest.NewNode(t), dir: t.TempDir()}
		b, err := bucket.Open(t.Context(), filepath.Join(r.dir, "store"))
		storedtest.Check(t, err)
		r.Store, err = store.New(b, nil)
		storedtest.Check(t, err)
		storedtest.Check(t, r.Found(t.Context(), "region"))
		r.startAgent()
		test(r)
		r.keeper.Flush(time.Minute)
		synctest.Wait()
		storedtest.Equal(t, r.pinned.Load(), 0)
	})
}

func (r *rig) startAgent() {
	r.keeper = New(r.Context(), Config{
		Node: "n1", Dir: filepath.Join(r.dir, "timelines"), Steps: r.Timelines(), Snapshots: r, Capture: r.capture,
		Record: func(*sandboxes.Copy) { r.recorded.Add(1) }, Find: r.node.Find, Logger: slog.New(slog.DiscardHandler),
	})
	r.Cleanup(r.keeper.Close)
	storedtest.Check(r.T, r.keeper.RemoveStale(r.node.All()))
}

func (r *rig) capture(ctx context.Context, _ *sandboxes.Copy, _ string) (*cache.Pinned, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r.pinned.Add(1)
	snapshot := &instance.Snapshot{Snapshot: &nodepb.Snapshot{}}
	return &cache.Pinned{Snapshot: snapshot, Release: func() { r.pinned.Add(-1) }}, nil
}

func (r *rig) Upload(
	ctx context.Context, ref *nodepb.StoredRef, _ *instance.Snapshot, _ store.PutOptions,
) (store.Sizes, error) {
	if refusal := r.refusal.Load(); refusal != nil {
		return store.Sizes{}, *refusal
	}
	if err := r.Check(ctx); err != nil {
		return store.Sizes{}, err
	}
	r.uploaded.Store(ref.Id, true)
	return store.Sizes{}, nil
}

// Manifest gives each checkpoint 10 bytes of state, and one layer of 1,000 that all of them share.
func (r *rig) Manifest(_ context.Context, ref *nodepb.StoredRef) (store.Manifest, error) {
	if _, ok := r.uploaded.Load(ref.Id); !ok {
		return store.Manifest{}, fs.ErrNotExist
	}
	return store.Manifest{Manifest: storedtest.Parse[storepb.Manifest](r.T, `snapshot {}
		packed {name: "state" segments {stored_length: 10}} packed {name: "a.layer" segments {stored_length: 1000}}
		packed {name: "template.layer" shared: true segments {stored_length: 99999}}`)}, nil
}

func (r *rig) Drop(string) {}

// place starts a copy. more is the rest of its timeline's record.
func (r *rig) place(epoch uint64, more string) *Timeline {
	place := &nodepb.Place{
		SandboxId: "s", Epoch: epoch, PausedEpoch: epoch - 1, Tenant: "acme", TemplateId: sandboxestest.Template,
		Timeline: storedtest.Parse[timelinepb.Timeline](r.T, `logs {key: "log"} `+more),
	}
	storedtest.Equal(r.T, r.node.Run(place, 1).Outcome, nodepb.Outcome_OUTCOME_DONE)
	return r.adopt(epoch)
}

func (r *rig) adopt(epoch uint64) *Timeline {
	c := r.node.Find(sandboxes.ID{Sandbox: "s", Epoch: epoch})
	c.Timeline = r.keeper.Open(c)
	return Of(c)
}

func (r *rig) stop(t *Timeline) {
	r.node.Stop(&nodepb.Stop{SandboxId: "s", Epoch: t.copy.Place.Epoch}, 1)
}

func (r *rig) add(t *Timeline, steps int) {
	for range steps {
		t.Add(&timelinepb.Step{Input: "in", Stdout: "out"}, &timelinepb.Diff{Patch: []byte("patch")})
		storedtest.Check(r.T, t.Await(r.Context()))
	}
}

func refTo(t *Timeline) *timelinepb.Ref {
	place := t.copy.Place
	return &timelinepb.Ref{Tenant: place.Tenant, SandboxId: place.SandboxId, Epoch: place.Epoch, Timeline: place.Timeline}
}

func (r *rig) ask(req *timelinepb.ReadRequest) *httptest.ResponseRecorder {
	data, err := proto.Marshal(req)
	storedtest.Check(r.T, err)
	w := httptest.NewRecorder()
	r.keeper.ServeHTTP(w, httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/", bytes.NewReader(data)))
	return w
}

func (r *rig) read(ref *timelinepb.Ref) (steps []*timelinepb.Shown) {
	body, page := bufio.NewReader(r.ask(&timelinepb.ReadRequest{Ref: ref, Limit: 1000}).Body), &timelinepb.Page{}
	storedtest.Check(r.T, protodelim.UnmarshalFrom(body, page))
	for range page.Steps {
		steps = append(steps, &timelinepb.Shown{})
		storedtest.Check(r.T, protodelim.UnmarshalFrom(body, steps[len(steps)-1]))
	}
	return steps
}

// tree shows each step as PARENT>NUMBER, with a star if it is on the branch, and a ! if it has no checkpoint.
func (r *rig) tree(t *Timeline) string {
	var words []string
	for _, s := range r.read(refTo(t)) {
		word := fmt.Sprint(s.Step.Parent, ">", s.Step.Number)
		if s.OnBranch {
			word += "*"
		}
		if s.NoCheckpoint != "" {
			word += "!"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (r *rig) findStep(ref *timelinepb.Ref, step uint64) *nodepb.Reply {
	answer, err := r.keeper.FindStep(r.Context(), &nodepb.FindStep{Ref: ref, Step: step})
	storedtest.Check(r.T, err)
	return answer
}

func TestARewindMakesABranch(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.place(1, "")
		r.add(first, 3)
		storedtest.Holds(r.T, r.findStep(refTo(first), 0).Saved.Position, `latest: 3`)
		storedtest.Equal(r.T, r.findStep(refTo(first), 4).NoStep, true)

		second := r.place(2, `position {head: 1 latest: 3}`)
		r.stop(first)
		r.add(first, 1) // a call that the rewind has cut
		storedtest.Equal(r.T, r.tree(second), "0>1* 1>2 2>3 3>4!")
		r.add(second, 2)
		storedtest.Equal(r.T, r.tree(second), "0>1* 1>2 2>3 3>4! 1>5* 5>6*")
		storedtest.Equal(r.T, r.findStep(refTo(second), 4).NoCheckpoint, whyEnded)
		diff := r.ask(&timelinepb.ReadRequest{Ref: refTo(second), From: 5, Exact: true, Diff: true})
		storedtest.Equal(r.T, diff.Body, "patch")
		storedtest.Equal(r.T, r.ask(&timelinepb.ReadRequest{Ref: refTo(second), From: 7, Exact: true}).Code, http.StatusGone)

		r.stop(second)
		storedtest.Equal(r.T, r.tree(second), "0>1* 1>2 2>3 3>4! 1>5* 5>6*")
	})
}

func TestNumbersNeverRepeat(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.place(1, "")
		r.add(first, 3)
		r.keeper.Flush(time.Minute)
		// The agent dies before the store has its last step.
		storedtest.Check(r.T, os.Remove(filepath.Join(r.dir, "store/timelines/acme/log/3-2.step")))
		r.startAgent()
		first = r.adopt(1)
		r.add(first, 1)
		storedtest.Equal(r.T, r.tree(first), "0>1* 1>2* 3>4*")

		r.stop(first)
		r.keeper.Flush(time.Minute)
		r.startAgent()
		second := r.place(2, `position {head: 1 latest: 1} lost: true`)
		r.add(second, 1)
		r.keeper.Flush(time.Minute)
		r.startAgent() // which must not skip again
		second = r.adopt(2)
		r.add(second, 1)
		storedtest.Equal(r.T, r.tree(second), "0>1* 1>2 3>4 1>1001* 1001>1002*")
	})
}

func TestAStoreThatIsDownCostsOnlyCheckpoints(t *testing.T) {
	withRig(t, func(r *rig) {
		timeline := r.place(1, "")
		r.add(timeline, 1)
		storedtest.Check(r.T, timeline.Flush(r.Context()))
		identity := filepath.Join(r.dir, "store", "identity")
		storedtest.Check(r.T, os.Rename(identity, identity+".away"))

		began := time.Now()
		r.add(timeline, maxUnstored+6)
		storedtest.Equal(r.T, time.Since(began) <= roomWait, true)
		storedtest.Equal(r.T, r.pinned.Load(), maxUnstored)
		storedtest.Equal(r.T, r.ask(&timelinepb.ReadRequest{Ref: refTo(timeline)}).Code, http.StatusServiceUnavailable)

		storedtest.Check(r.T, os.Rename(identity+".away", identity))
		steps := r.read(refTo(timeline))
		storedtest.Equal(r.T, len(steps), maxUnstored+7)
		storedtest.Equal(r.T, steps[maxUnstored].NoCheckpoint, "")
		storedtest.Equal(r.T, steps[maxUnstored+1].NoCheckpoint, whyBehind)
		storedtest.Equal(r.T, steps[maxUnstored+6].Step.Stdout, "out")

		storedtest.Check(r.T, timeline.Flush(r.Context()))
		r.refusal.Store(new(errors.New("too large")))
		r.add(timeline, 1)
		storedtest.Equal(r.T, r.findStep(refTo(timeline), maxUnstored+8).NoCheckpoint, "it could not be stored: too large")
	})
}

func TestMeasures(t *testing.T) {
	withRig(t, func(r *rig) {
		timeline := r.place(1, "")
		ref := proto.CloneOf(refTo(timeline))
		measure := func(quotaFull bool) []*nodepb.Measure {
			asked := []*nodepb.MeasureTimelines_Timeline{{Ref: ref, QuotaFull: quotaFull}}
			return r.keeper.Measure(r.Context(), &nodepb.MeasureTimelines{Timelines: asked}).Measures
		}
		storedtest.Equal(r.T, len(measure(false)), 0)
		r.add(timeline, 115)
		m := measure(false)[0]
		logBytes, err := r.Timelines().Bytes(r.Context(), ref.Tenant, ref.Timeline)
		storedtest.Check(r.T, err)
		storedtest.Holds(r.T, m.Thinning, `all_from: 16`)
		storedtest.Equal(r.T, m.Bytes-logBytes["log"], 1000+102*10)

		ref.Timeline.Position, ref.Timeline.Thinning = m.Position, m.Thinning
		ref.Timeline.Own().Bytes = m.Bytes
		storedtest.Equal(r.T, len(measure(true)), 0)
		storedtest.Equal(r.T, r.findStep(ref, 15).NoCheckpoint, timelinepb.Thinned)
		storedtest.Equal(r.T, r.findStep(ref, 10).Saved.Id, "step-log-10")

		r.add(timeline, 1)
		last := r.read(ref)[115]
		storedtest.Equal(r.T, fmt.Sprint(last.Step.Input, ",", last.Step.Stdout, ",", last.NoCheckpoint), "in,,"+whyQuota)
	})
}

func TestFixtureOfProgress(t *testing.T) {
	const name = "s-1"
	storedtest.Each(t, "timeline-progress", timelinepb.Format, func(t *testing.T, dir string) {
		withRig(t, func(r *rig) {
			r.add(r.place(1, `position {head: 2 latest: 6}`), 1)
			storedtest.Check(r.T, os.CopyFS(dir, os.DirFS(r.keeper.cfg.Dir)))
		})
	}, func(t *testing.T, dir string) {
		progress := &timelinepb.Progress{}
		storedtest.Check(t, stored.Read(filepath.Join(dir, name), progress, timelinepb.Format))
		storedtest.Holds(t, progress.Position, `head: 7 latest: 7`)
	})
}
