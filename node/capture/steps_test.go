package capture

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/sandboxes/sandboxestest"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/node/timeline"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/timelinepb"
)

// A hungRecorder has a guest that does not answer. It adds up how long that has been waited for.
type hungRecorder struct {
	sandboxes.Recorder
	waited time.Duration
}

func (r *hungRecorder) Flush(ctx context.Context) {
	began := time.Now()
	<-ctx.Done()
	r.waited += time.Since(began)
}

func TestAHungGuestIsWaitedForWithoutAnUploadSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := bucket.Open(t.Context(), t.TempDir())
		storedtest.Check(t, err)
		steps, err := store.New(b, nil)
		storedtest.Check(t, err)
		keeper := timeline.New(t.Context(), timeline.Config{
			Dir: t.TempDir(), Steps: steps.Timelines(), Record: func(*sandboxes.Copy) {},
			Logger: slog.New(slog.DiscardHandler),
		})
		t.Cleanup(keeper.Close)
		node := sandboxestest.NewNode(t)
		node.Run(&nodepb.Place{
			SandboxId: "s", Epoch: 1, Tenant: "acme", TemplateId: sandboxestest.Template,
			Timeline: storedtest.Parse[timelinepb.Timeline](t, `logs {key: "log"} position {head: 1 latest: 1}`),
		}, 1)
		hung, recorder := node.All()[0], &hungRecorder{}
		hung.Timeline = keeper.Open(hung)
		hung.Timeline.Follow(recorder)

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		noSlots := make(chan struct{})
		c := &capture{uploads: noSlots, copy: hung, req: &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_PAUSE}}
		if _, err := c.store(ctx, nil, nil); err == nil {
			t.Fatal("it was stored without a slot")
		}
		storedtest.Equal(t, recorder.waited, concludeWait)

		storedtest.Holds(t, c.awaitSteps(t.Context(), lastStepsWait), `head: 1 latest: 1`)
		storedtest.Equal(t, recorder.waited, concludeWait+lastStepsWait)
	})
}
