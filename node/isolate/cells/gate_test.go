package cells

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

func TestASnapshotsMemoryAndFilesAgree(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		turn := f.turn("cell").store("after")
		saved, _ := f.fork().next("cell") // at once, from before the turn
		equal(f.T, saved, "")

		turn.writeFile("/a")
		ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
		defer cancel()
		f.contains(f.Hold(ctx, nil).Error(), "changed files")
		forked := make(chan *fixture, 1)
		go func() { forked <- f.fork() }()
		synctest.Wait()
		turn.endCell()
		r.succeeded()
		child := <-forked
		saved, x := child.next("new_copy cell")
		equal(f.T, []any{saved, child.state.Keys("f/"), x.stderr}, []any{"after", []string{"f/a"}, ""})
	})
}

func TestAFrozenIsolateHasNoEffect(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cellWithTools(1)
		turn := f.turn("cell").emit(toolCall(1, "[]")).emit(fetchCall(2))
		f.Freeze()
		go func() { turn.writeFile("/a").print("on\n").setTimer(0).done <- nil }()
		f.noFetch()
		equal(f.T, []any{r.sofar(), f.state.Keys("f/")}, []any{execution{count: 1}, []string{}})
		f.Thaw()
		x := r.sofar()
		equal(f.T, []any{x.stdout, len(x.calls), f.state.Keys("f/")}, []any{"on\n", 1, []string{"f/a"}})

		turn = f.turn("timer_due").setTimer(0).emit(&isolatepb.Effect{Kind: &isolatepb.Effect_CellEnd{}})
		f.Freeze()
		turn.wait()
		f.noTurn()
		equal(f.T, r.sofar().ended, false)
		f.Thaw()
		r.succeeded()
	})
}

func TestAFrozenTurnThatIsInterruptedLeavesItsWorker(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		turn := f.turn("cell")
		f.Freeze()
		left := make(chan struct{})
		go func() {
			turn.writeFile("/a").emit(fetchCall(1)).store("so far").throw("Interrupted", "").done <- nil
			close(left)
		}()
		synctest.Wait()
		r.leave()
		<-left
		f.noFetch()
		equal(f.T, f.state.Keys("f/"), []string{})
		f.Thaw()
		turn = f.turn("cancel_cell")
		equal(f.T, turn.load(), "so far")
	})
}

func TestAPauseLetsAShortTurnEndAndInterruptsALongOne(t *testing.T) {
	inBubble(t, func(f *fixture) {
		paused := make(chan error, 1)
		pause := func() {
			go func() { paused <- f.Pause(f.Context()) }()
			synctest.Wait()
		}
		r := f.cell()
		turn := f.turn("cell")
		pause()
		turn.setTimer(0).wait()
		check(f.T, <-paused)
		f.noTurn()
		f.Resume()

		turn = f.turn("timer_due")
		pause()
		<-turn.ctx.Done()
		turn.end.Stop = isolatepb.Stop_STOP_INTERRUPTED
		turn.store("so far").throw("Interrupted", "").endCell()
		check(f.T, <-paused)
		equal(f.T, r.sofar().ended, false)
		saved, _ := f.fork().next("new_copy cell")
		equal(f.T, saved, "so far")
		f.Resume()
		r.failed("Interrupted", "paused")
	})
}

func TestACellOfASandboxThatEndsIsCutOff(t *testing.T) {
	inBubble(t, func(f *fixture) {
		running, waiting := f.cell(), f.cell()
		f.turn("cell").wait()
		f.Close()
		for _, r := range []*reply{running, waiting} {
			equal(f.T, r.sofar().ended, false)
			if _, open := <-r.lines; open {
				f.Error("the response goes on")
			}
		}
	})
}

func TestASnapshotDoesNotKeepAPauseWaitingForACell(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		turn := f.turn("cell").writeFile("/a")
		held := make(chan error, 1)
		go func() { held <- f.Hold(f.Context(), func() error { return nil }) }()
		f.ExpectPause()() // one that has failed
		time.Sleep(time.Minute)
		check(f.T, turn.ctx.Err())

		defer f.ExpectPause()()
		began := time.Now()
		<-turn.ctx.Done()
		equal(f.T, time.Since(began), 2*pauseGrace)
		turn.end.Stop = isolatepb.Stop_STOP_INTERRUPTED
		turn.throw("Interrupted", "").endCell()
		check(f.T, <-held)
		r.failed("Interrupted", "paused")
	})
}
