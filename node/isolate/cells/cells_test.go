package cells

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestACellEndsOnlyOnceItIsSaved(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.start(object{"code": "1 + 1", "env_vars": object{"B": "cell"}})
		turn := f.turn("cell")
		storedtest.Holds(f.T, turn.Events[0].GetCell(), `code: "1 + 1" language: "javascript" cwd: "/home/user" count: 1
			sandbox_env {key: "A" value: "sandbox"} env {key: "B" value: "cell"} linger_nanos: 3000000000`)
		turn.print("é\n").throw("TypeError", "no").store("one")
		turn.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_CellEnd{}}).print("late\n")
		equal(f.T, r.sofar(), execution{stdout: "é\n", count: 1})
		turn.wait()
		r.failed("TypeError", "no")

		saved, x := f.restartAgent().next("new_copy cell")
		equal(f.T, []any{saved, x.count, x.stdout}, []any{"one", 2, "late\n"})
	})
}

func TestStatesOfEverySizeComeBack(t *testing.T) {
	inBubble(t, func(f *fixture) {
		for i, size := range []int{5000, 2*maxHeldBytes + 5000, maxHeldBytes, 10} {
			text := strings.Repeat(fmt.Sprint("state", i), size)[:size]
			r := f.cell()
			f.turn("cell").store(text).endCell()
			r.succeeded()
			r = f.cell()
			f.turn("cell").store(strings.Repeat("x", maxHeldBytes+1)).fail(workers.ErrLost)
			r.failed("WorkerLost", "before this cell")
			if saved, _ := f.next("cell"); saved != text || f.MemoryBytes() > int64(size)+100 {
				f.Errorf("a state of %d bytes came back as another of %d, in %d", size, len(saved), f.MemoryBytes())
			}
		}
	})
}

func TestCellsWaitInOrderAndOneThatLeavesDoesNotRun(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var replies []*reply
		for i := range 3 {
			replies = append(replies, f.start(object{"code": fmt.Sprint(i)}))
		}
		replies[1].leave()
		f.turn("cell").setTimer(time.Second).wait()
		f.turn("timer_due").endCell()
		last := f.turn("cell")
		equal(f.T, last.Events[0].GetCell().Code, "2")
		last.endCell()
		equal(f.T, replies[1].sofar(), execution{})
		equal(f.T, replies[2].succeeded().count, 2)
	})
}

func TestAClientThatLeavesEndsItsCell(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		busy := f.turn("cell")
		r.leave()
		<-busy.ctx.Done()
		busy.throw("Interrupted", "").store("kept").endCell()

		r = f.cell()
		f.turn("cell").wait()
		r.leave()
		r = f.cell()
		f.turn("cancel_cell").throw("Interrupted", "").print("finally\n").endCell()
		turn := f.turn("cell")
		equal(f.T, turn.load(), "kept")
		turn.endCell()
		equal(f.T, r.succeeded().stdout, "finally\n")
	})
}

func TestTheCPULimitCountsTurnsAndNotWaits(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.start(object{"code": "", "env_vars": object{"SKERRY_CPU_SECONDS": " 2 "}})
		f.turn("cell").ran(1500 * time.Millisecond).setTimer(time.Minute).wait()
		turn := f.turn("timer_due")
		equal(f.T, time.Duration(turn.Limits.RunNanos), 500*time.Millisecond)
		turn.end.Stop = isolatepb.Stop_STOP_TIME_LIMIT
		turn.ran(time.Second).store("kept").throw("TimeoutError", "stopped").endCell()
		f.contains(r.failed("TimeoutError", "2 s", "SKERRY_CPU_SECONDS").err.Traceback, "2 s", "at cell:1")
		equal(f.T, f.CPUTime(), 2500*time.Millisecond)

		r = f.cell() // its engine never notices
		f.turn("cell").ran(31 * time.Second).wait()
		r.failed("TimeoutError", "30 s")
		f.turn("cancel_cell").endCell()
	})
}

func TestAStateThatGoesBackSaysSo(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		f.turn("cell").store("kept").endCell()
		r.succeeded()

		r = f.cell()
		f.turn("cell").writeFile("/a").store("lost").fail(workers.ErrStuck)
		r.failed("TimeoutError", "30 s", "before this cell", "files stay")

		r = f.cell()
		turn := f.turn("cell")
		r.leave()
		<-turn.ctx.Done()
		turn.fail(workers.ErrStuck)
		saved, x := f.next("cell")
		equal(f.T, saved, "kept")
		f.contains(x.stderr, "Earlier code was stopped", "before this cell")

		f.cell()
		f.turn("cell").writeFile("/b")
		f = f.restartAgent()
		_, x = f.next("new_copy cell")
		f.contains(x.stderr, "restarted", "changed files")
		_, x = f.restartAgent().next("new_copy cell")
		equal(f.T, x.stderr, "")
	})
}

func TestTheNextAgentNeedsNoRoomOnTheDisk(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		f.turn("cell").store("kept").endCell()
		r.succeeded()
		f.cell()
		f.turn("cell").writeFile("/a")
		before := f.state.DiskBytes()
		f = f.restartAgent()
		equal(f.T, f.state.DiskBytes(), before)
		saved, x := f.next("new_copy cell")
		equal(f.T, saved, "kept")
		f.contains(x.stderr, "restarted", "changed files")
	})
}

func TestACellFailsIfItCannotBeSaved(t *testing.T) {
	inBubble(t, func(f *fixture) {
		check(f.T, os.Remove(f.dir))
		r := f.cell()
		f.turn("cell").store("lost").emit(fetchCall(1)).endCell()
		if x := r.failed("StateNotSaved", "disk"); strings.Contains(x.err.Value, f.dir) {
			f.Errorf("the error has the node's path: %s", x.err.Value)
		}
		check(f.T, os.Mkdir(f.dir, 0o700))
		saved, _ := f.next("cell")
		equal(f.T, saved, "")
		f.noFetch()
	})
}

func TestLimitsOnOutputCallsAndMemory(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		turn := f.turn("cell")
		turn.Host.(interface{ admit(int) bool }).admit(maxOutputBytes - 3)
		turn.print("ab\n").print("c\n").endCell()
		equal(f.T, r.failed("OutputTooLarge", "64 MiB").stdout, "ab\n")

		r = f.cell()
		huge := &isolatepb.Result{Formats: map[string]string{"text/plain": strings.Repeat("x", maxResultBytes)}}
		f.turn("cell").emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Result{Result: huge}}).endCell()
		r.failed("ResultTooLarge", "32 MiB")

		r = f.cell()
		turn = f.turn("cell")
		for id := range uint64(maxCalls) {
			turn.emit(fetchCall(id))
		}
		turn.fail(turn.Effect(fetchCall(maxCalls)))
		r.failed("TooManyCalls", "10000")
		f.noFetch()

		check(f.T, f.state.Commit(state.Put(KeyPrefix+"other/pages", make([]byte, maxSavedBytes(1<<20)-5000))))
		f.measure()
		r = f.cell()
		f.turn("cell").store(strings.Repeat("x", 9000)).endCell()
		r.failed("MemoryError", "together", "before this cell")
	})
}

func TestTimersGoOnBetweenCellsAndInCopies(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cell()
		began := time.Now()
		f.turn("cell").setTimer(time.Minute).endCell()
		r.succeeded()
		f = f.restartAgent()
		f.turn("new_copy timer_due").print("tick\n").wait()
		equal(f.T, time.Since(began), time.Minute)
		f.noTurn()
		_, x := f.fork().next("new_copy cell")
		equal(f.T, x.stdout, "tick\n")
		_, x = f.next("cell")
		equal(f.T, x.stdout, "tick\n")
		_, x = f.next("cell")
		equal(f.T, x.stdout, "")
	})
}

func TestBackgroundWorkGetsAShareAndStopsIfItIsStuck(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.cell()
		f.turn("cell").setTimer(0).endCell()
		began := time.Now()
		for range 105 {
			f.turn("timer_due").ran(time.Second).setTimer(0).wait()
		}
		if took := time.Since(began); took < 990*time.Second || took > 1010*time.Second {
			f.Errorf("105 turns of a second took %v", took)
		}
		f.turn("timer_due").store(strings.Repeat("x", 5<<20)).setTimer(0).wait()
		began = time.Now()
		f.turn("timer_due").fail(workers.ErrNoWorker)
		equal(f.T, time.Since(began).Round(time.Millisecond), 110*time.Millisecond)
		f.turn("timer_due").fail(workers.ErrStuck)
		f.noTurn()
		f = f.fork()
		f.noTurn()
		_, x := f.next("new_copy cell")
		f.contains(x.stderr, "TimeoutError", "5s", "restart the context")
	})
}

func TestOutputBetweenCellsKeepsTheNewest(t *testing.T) {
	for _, c := range []struct{ turns, perTurn, width int }{{30, 500, 1}, {1, 50_000, 1}, {300, 1, 10_000}} {
		inBubble(t, func(f *fixture) {
			f.cell()
			f.turn("cell").setTimer(0).endCell()
			var all []string
			for range c.turns {
				turn := f.turn("timer_due")
				for range c.perTurn {
					all = append(all, fmt.Sprintf("%0*d\n", c.width, len(all)))
					turn.print(all[len(all)-1])
				}
				if len(all) < c.turns*c.perTurn {
					turn.setTimer(0)
				}
				turn.wait()
			}
			_, x := f.next("cell")
			kept := strings.Count(x.stdout, "\n")
			f.contains(x.stderr, fmt.Sprintf("[%d messages", len(all)-kept))
			if x.stdout != strings.Join(all[len(all)-kept:], "") || kept != maxBacklogLines && len(x.stdout) < 1e6 {
				f.Errorf("%+v: it kept %d lines, in %d bytes", c, kept, len(x.stdout))
			}
		})
	}
}

func TestContexts(t *testing.T) {
	inBubble(t, func(f *fixture) {
		_, text := f.call("POST /contexts", object{"language": "TS", "cwd": "~/sub/"})
		var made cellapi.Context
		check(f.T, json.Unmarshal([]byte(text), &made))
		equal(f.T, made, cellapi.Context{ID: made.ID, Language: "typescript", Cwd: "/home/user/sub"})
		f = f.restartAgent()
		_, list := f.call("GET /contexts", nil)
		first := `[{"id":"default-javascript","language":"javascript","cwd":"/home/user"}`
		equal(f.T, list, first+","+strings.TrimSpace(text)+"]\n")

		inMade := object{"code": "", "context_id": made.ID}
		f.start(inMade)
		f.turn("new_copy cell").store("made").endCell()
		busy, waiting := f.start(inMade), f.start(inMade)
		old := f.turn("cell")
		saved, _ := f.next("cell") // another context runs meanwhile
		equal(f.T, saved, "")

		f.call("POST /contexts/"+made.ID+"/restart", nil)
		busy.failed("StateLost", "restarted")
		old.writeFile("/late").store("old").wait()
		fresh := f.turn("cell")
		equal(f.T, fresh.load(), "")
		fresh.store("fresh").endCell()
		equal(f.T, waiting.succeeded().count, 1)

		f.call("DELETE /contexts/"+made.ID, nil)
		f.call("DELETE /contexts/default-javascript", nil)
		_, list = f.call("GET /contexts", nil)
		equal(f.T, []any{list, f.state.Keys(""), f.MemoryBytes()}, []any{"[]\n", []string{}, 0})
	})
}

func TestRefusals(t *testing.T) {
	inBubble(t, func(f *fixture) {
		for range cellapi.MaxContexts {
			f.call("POST /contexts", nil)
		}
		for range cellapi.MaxWaitingCells + 1 {
			f.cell()
		}
		for _, c := range []struct {
			route  string
			body   object
			status int
			words  string
		}{
			{"POST /execute", object{"code": "", "language": "python"}, http.StatusBadRequest, "isolate-python"},
			{"POST /execute", object{"code": "", "language": "bash"}, http.StatusBadRequest, "code-interpreter-v1"},
			{"POST /execute", object{"code": "", "context_id": "x"}, http.StatusNotFound, "GET /contexts"},
			{"POST /execute", object{"code": "", "env_vars": object{"SKERRY_CPU_SECONDS": "NaN"}}, 400, "to 300"},
			{"POST /execute", object{"code": "", "tools": []any{object{"name": "await"}}}, 400, "reserved"},
			{"POST /execute", object{"code": ""}, http.StatusTooManyRequests, "already waiting"},
			{"POST /contexts", object{"cwd": "missing"}, http.StatusBadRequest, "not a directory"},
			{"POST /contexts", nil, http.StatusTooManyRequests, "32 contexts"},
			{"POST /tools/results", object{"id": "x"}, http.StatusGone, "no call"},
		} {
			status, text := f.call(c.route, c.body)
			equal(f.T, status, c.status)
			f.contains(text, c.words)
		}
	})
}

func TestFixture(t *testing.T) {
	write := func(t *testing.T, dir string) {
		synctest.Test(t, func(t *testing.T) {
			f := openFixture(t, dir, state.New(dir))
			f.cell()
			f.turn("cell").store("pages").setTimer(0).endCell()
			f.turn("timer_due").print("late\n").setTimer(time.Minute).wait()
		})
	}
	storedtest.Each(t, "isolate-contexts", Format, write, func(t *testing.T, dir string) {
		synctest.Test(t, func(t *testing.T) {
			s, err := state.Open(dir)
			check(t, err)
			f := openFixture(t, dir, s)
			f.turn("new_copy timer_due").wait()
			saved, x := f.next("cell")
			equal(t, []any{saved, x.count, x.stdout}, []any{"pages", 2, "late\n"})

			key := keysOf("default-javascript").record
			record, err := s.Get(key)
			check(t, err)
			check(t, s.Commit(state.Put(key, storedtest.LaterMessage(record))))
			storedtest.Refused(t, dir, "default-javascript", func() error {
				_, err := Open(f.cfg)
				return err
			})
		})
	})
}
