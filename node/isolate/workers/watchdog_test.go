package workers_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/isolate/workers/workerstest"
	"skerry.dev/skerry/proto/isolatepb"
)

func TestAStoppedTurnKeepsItsState(t *testing.T) {
	r := newRig(t, workers.Bounds{Grace: time.Minute})
	i := r.isolate("a")
	end, err := i.Run(t.Context(), limited("set 0 a; spin", 20*time.Millisecond))
	if err != nil || end.Stop != isolatepb.Stop_STOP_TIME_LIMIT {
		t.Errorf("at its limit, it gives %v, %v", end, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	i.OnEffect = func(*isolatepb.Effect) error { // so output does not wait for its turn's end
		cancel()
		return nil
	}
	end, err = i.Run(ctx, cell("set 1 b; get 0; spin"))
	if err != nil || end.Stop != isolatepb.Stop_STOP_INTERRUPTED {
		t.Errorf("when it is interrupted, it gives %v, %v", end, err)
	}
	if _, err := i.Run(ctx, cell("set 1 c")); !errors.Is(err, context.Canceled) {
		t.Errorf("a turn that is interrupted beforehand gives %v", err)
	}
	r.want(i, "get 0; get 1", "ab")
}

func TestAStuckTurnTakesNoNeighboursStateWithIt(t *testing.T) {
	r := newRig(t, workers.Bounds{Grace: time.Second})
	stuck, idle, writer := r.isolate("a"), r.isolate("a"), r.isolate("a")
	for _, i := range []*workerstest.Isolate{stuck, idle, writer} {
		r.want(i, "set 0 a", "")
	}
	written := r.begin(writer, cell("set 0 b; file 2; spin"))

	if _, err := stuck.Run(t.Context(), limited("set 0 b; hang", time.Millisecond)); !errors.Is(err, workers.ErrStuck) {
		t.Errorf("the stuck turn gives %v", err)
	}
	if err := <-written; !errors.Is(err, workers.ErrLost) {
		t.Errorf("a neighbour that had written a file gives %v", err)
	}
	for _, i := range []*workerstest.Isolate{stuck, idle, writer} {
		r.want(i, "get 0", "a")
	}
}

func TestATurnWithNoEffectIsRunAgain(t *testing.T) {
	r := newRig(t, workers.Bounds{})
	for kills, want := range map[int]error{2: nil, 3: workers.ErrLost} {
		i := r.isolate("a")
		i.Files = func(*isolatepb.FileRequest) *isolatepb.FileResponse {
			kills--
			if kills >= 0 {
				r.machines.Running()[0].Destroy()
			}
			return &isolatepb.FileResponse{}
		}
		if _, err := i.Run(t.Context(), cell("file 1; get 0")); !errors.Is(err, want) || len(i.Effects) > 1 {
			t.Errorf("got %v and %d effects, want %v", err, len(i.Effects), want)
		}
	}
}

func TestASlowClientCostsNoTime(t *testing.T) {
	t.Parallel()
	t.Run("when the connection is full", func(t *testing.T) { testSlowClient(t, "flood 400", 400) })
	t.Run("when a file request is behind a print", func(t *testing.T) { testSlowClient(t, "get 0; file 1", 1) })
}

func testSlowClient(t *testing.T, code string, effects int) {
	const limit = 2 * time.Second
	r := newRig(t, workers.Bounds{})
	slow := r.isolate("a")
	slow.OnEffect = func(*isolatepb.Effect) error {
		if len(slow.Effects) == 1 {
			r.want(r.isolate("a"), "get 0", ".")
			time.Sleep(limit * 3 / 2)
		}
		return nil
	}
	end, err := slow.Run(t.Context(), limited(code, limit))
	if err != nil || end.Stop != isolatepb.Stop_STOP_NONE || len(slow.Effects) != effects {
		t.Errorf("got %v, %v and %d effects", end, err, len(slow.Effects))
	}
}

func TestAFileCallCostsTimeAndTheWaitBeforeItDoesNot(t *testing.T) {
	const limit = 2 * time.Second
	r := newRig(t, workers.Bounds{Grace: limit / 4})
	i := r.isolate("a")
	i.OnAwaitFiles = func() { time.Sleep(limit * 3 / 2) }
	end, err := i.Run(t.Context(), limited("file 2", limit))
	if err != nil || end.Stop != isolatepb.Stop_STOP_NONE {
		t.Errorf("after a wait: %v, %v", end, err)
	}

	const took = 50 * time.Millisecond
	i.OnAwaitFiles = nil
	i.Files = func(*isolatepb.FileRequest) *isolatepb.FileResponse {
		time.Sleep(took)
		return &isolatepb.FileResponse{}
	}
	if end, err = i.Run(t.Context(), cell("file 2")); err != nil || end.RanNanos < int64(took) {
		t.Errorf("after a slow call: %v, %v", end, err)
	}
}

// scripted returns a rig whose workers answer each message as answer does.
func scripted(t *testing.T, answer func(*isolatepb.NodeMessage, *isolatepb.Conn)) rig {
	machines := &workerstest.Machines{Serve: func(l net.Listener) {
		for link, err := l.Accept(); err == nil; link, err = l.Accept() {
			go func() {
				conn := isolatepb.NewConn(link)
				defer conn.Close()
				for message := (&isolatepb.NodeMessage{}); conn.Receive(message) == nil; {
					answer(message, conn)
				}
			}()
		}
	}}
	bounds := workers.Bounds{Grace: 300 * time.Millisecond}
	pool := workers.New(workers.Config{Machines: machines, Bounds: bounds, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(pool.Close)
	return rig{T: t, pool: pool, machines: machines}
}

func say(t *testing.T, conn *isolatepb.Conn, texts ...string) {
	for _, text := range texts {
		message := &isolatepb.WorkerMessage{}
		if err := prototext.Unmarshal([]byte(text), message); err != nil {
			t.Error(err)
		}
		if pages := message.GetPages(); pages != nil && pages.Data == nil {
			pages.Data = make([]byte, isolatepb.PageBytes*len(pages.Numbers))
		}
		_ = conn.Send(message) // the node may have had enough
	}
}

func TestAWorkerThatBreaksTheProtocolIsEnded(t *testing.T) {
	const end = "end {state_bytes: 1024}"
	for name, texts := range map[string][]string{
		"a short page":            {`pages {numbers: 0 data: "x"}`, end},
		"no pages":                {"pages {}", end},
		"pages out of order":      {"pages {numbers: [2, 1]}", end},
		"a page twice":            {"pages {numbers: 1}", "pages {numbers: 1}", end},
		"a page beyond the limit": {"pages {numbers: 4000000000}", end},
		"a page beyond the end":   {"pages {numbers: 4}", end},
		"a huge state":            {"end {state_bytes: 99999999999}"},
		"a negative size":         {"end {state_bytes: -1}"},
		"two loads":               {"need_pages {}", "need_pages {}", end},
		"a flood of headers":      {"effect {fetch {" + strings.Repeat("headers {}", 70000) + "}}", end},
		"an unknown message":      {"", end},
	} {
		t.Run(name, func(t *testing.T) {
			r := scripted(t, func(message *isolatepb.NodeMessage, conn *isolatepb.Conn) {
				if message.GetStart() != nil {
					say(t, conn, texts...)
				} else if message.GetPing() != nil {
					say(t, conn, "ack {}")
				}
			})
			if _, err := r.isolate("a").Run(t.Context(), cell("")); !errors.Is(err, workers.ErrLost) {
				t.Errorf("got %v", err)
			}
			r.awaitMachines(0)
		})
	}
}

func TestAWorkersTimesAreNotBelieved(t *testing.T) {
	r := scripted(t, func(message *isolatepb.NodeMessage, conn *isolatepb.Conn) {
		if message.GetStart() == nil {
			say(t, conn, "ack {}")
			return
		}
		say(t, conn, "end {ran_nanos: 9000000000000000000 waiting {timer_nanos: -5}}")
	})
	end, err := r.isolate("a").Run(t.Context(), cell(""))
	if err != nil || time.Duration(end.RanNanos) > time.Hour || end.Waiting.GetTimerNanos() != 0 {
		t.Errorf("got %v, %v", end, err)
	}
}

func TestEndlessEffectsDoNotOutlastAnInterrupt(t *testing.T) {
	t.Parallel()
	r := scripted(t, func(message *isolatepb.NodeMessage, conn *isolatepb.Conn) {
		if message.GetStart() == nil {
			say(t, conn, "ack {}")
			return
		}
		for conn.Send(&isolatepb.WorkerMessage{Kind: &isolatepb.WorkerMessage_Effect{}}) == nil {
			continue
		}
	})
	ctx, cancel := context.WithCancel(t.Context())
	i := r.isolate("a")
	i.OnEffect = func(*isolatepb.Effect) error {
		cancel()
		time.Sleep(10 * time.Millisecond)
		return nil
	}
	if _, err := i.Run(ctx, cell("")); !errors.Is(err, workers.ErrStuck) {
		t.Errorf("got %v", err)
	}
}

func TestAStalledWorkerIsReplacedForTheSakeOfANeighbour(t *testing.T) {
	t.Parallel()
	var started atomic.Int32
	r := scripted(t, func(message *isolatepb.NodeMessage, conn *isolatepb.Conn) {
		switch {
		case message.GetPing().GetWarmUp():
			started.Add(1)
			say(t, conn, "ack {}")
		case message.GetStart() != nil && started.Load() > 1:
			say(t, conn, "end {}")
		}
	})
	results := make(chan error)
	for range 2 {
		go func() {
			_, err := r.isolate("a").Run(t.Context(), cell(""))
			results <- err
		}()
	}
	if err := errors.Join(<-results, <-results); err != nil {
		t.Error(err)
	}
}
