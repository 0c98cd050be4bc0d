package cells

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func (f *fixture) noFetch() {
	f.Helper()
	select {
	case request := <-f.fetches:
		f.Fatalf("fetch %d was made", request.Id)
	case <-time.After(time.Minute):
	}
}

func (f *fixture) answer(call line, result any) (status int) {
	status, _ = f.call("POST /tools/results", object{"id": call.ID, "result": result})
	synctest.Wait()
	return status
}

func TestToolsAreCalledInOrderOnceTheirTurnIsSaved(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cellWithTools(20)
		turn := f.turn("cell")
		storedtest.Holds(f.T, turn.Events[0].GetCell().Tools[0], `name: "echo" parameters: "x"`)
		for id := range uint64(21) {
			turn.emit(toolCall(id, fmt.Sprintf("[%d]", id)))
		}
		equal(f.T, r.sofar().calls, []line{})
		turn.wait()
		calls := r.sofar().calls
		equal(f.T, len(calls), 20)
		for i, call := range calls {
			equal(f.T, string(call.Arguments), fmt.Sprintf(`{"x":%d}`, i))
		}

		equal(f.T, f.answer(calls[7], "seven"), http.StatusNoContent)
		equal(f.T, f.answer(calls[7], "again"), http.StatusGone)
		equal(f.T, string(r.sofar().calls[0].Arguments), `{"x":20}`)
		turn = f.turn("tool_result")
		storedtest.Holds(f.T, turn.Events[0].GetToolResult(), `id: 7 result: '"seven"'`)
		f.answer(calls[1], nil)
		f.answer(calls[0], nil)
		turn.wait()
		f.turn("tool_result tool_result").emit(toolCall(30, "not JSON")).wait()
		turn = f.turn("tool_result")
		equal(f.T, turn.Events[0].GetToolResult().Error.Name, "TypeError")
		turn.emit(toolCall(31, "[]")).endCell()
		equal(f.T, r.succeeded().calls, []line{})
		equal(f.T, f.answer(calls[2], nil), http.StatusGone)
		for failed := 0; failed < 19; {
			turn := <-f.turns
			for _, event := range turn.Events {
				equal(f.T, event.GetToolResult().Error.Name, "CellEnded")
				failed++
			}
			turn.wait()
		}
		f.noTurn()
	})
}

func TestACopyInterruptsAWaitingCellAndRepeatsNoCall(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cellWithTools(1)
		f.turn("cell").emit(toolCall(1, "[]")).emit(fetchCall(2)).wait()
		call := r.sofar().calls[0]

		child := f.fork()
		child.turn("cancel_cell new_copy").endCell()
		equal(f.T, child.answer(call, 1), http.StatusGone)
		child.noFetch()
		child.next("cell")

		f.answer(call, 1)
		f.turn("tool_result").endCell()
		r.succeeded()
		f.fork().turn("new_copy").wait() // the fetch has outlasted its cell
		<-f.fetches
		f.turn("fetch_result").wait()
		f.fork().noTurn()
	})
}

func TestALostTurnDoesNotGetItsOutcomesAgain(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cellWithTools(1)
		f.turn("cell").emit(toolCall(1, "[]")).wait()
		f.answer(r.sofar().calls[0], 1)
		f.turn("tool_result").emit(toolCall(2, "[]")).fail(workers.ErrLost)
		equal(f.T, r.failed("WorkerLost", "last waited").calls, []line{})
		r = f.cell()
		f.turn("cancel_cell new_copy").fail(workers.ErrNoWorker)
		r.failed("InterpreterUnavailable", "try again")
		f.turn("cancel_cell new_copy").endCell()
		f.noTurn()
	})
}

func TestAnAbortedFetchIsNotMade(t *testing.T) {
	abort := func(id uint64) *isolatepb.Effect {
		return &isolatepb.Effect{Kind: &isolatepb.Effect_AbortFetch{AbortFetch: &isolatepb.AbortFetch{Id: id}}}
	}
	inBubble(t, func(f *fixture) {
		f.cell()
		f.turn("cell").emit(fetchCall(1)).emit(fetchCall(2)).emit(abort(1)).setTimer(0).wait()
		f.turn("timer_due").emit(abort(2)).wait()
		f.turn("fetch_result").endCell()
		f.noFetch()
	})
}

func TestCallsCountAsWhatTheyDecodeTo(t *testing.T) {
	inBubble(t, func(f *fixture) {
		r := f.cellWithTools(1)
		f.turn("cell").emit(toolCall(1, "["+strings.Repeat("0,", maxPositional)+"0]")).wait()
		turn := f.turn("tool_result")
		equal(f.T, turn.Events[0].GetToolResult().Error.Message, "it was given 65537 arguments")

		call := fetchCall(2)
		call.GetFetch().Headers = slices.Repeat([]*isolatepb.Header{{}}, 60_000)
		var err error
		for range 10 {
			err = turn.Effect(call)
		}
		turn.fail(err)
		r.failed("TooManyCalls")
	})
}

func TestNamedArgumentsAreBookedForTheWholeNode(t *testing.T) {
	inBubble(t, func(f *fixture) {
		others := toolsBudget.Book(new(booking.Share))
		defer others.Release()
		_ = others.Add(booking.MaxAgentBytes / 2)
		many := "{" + strings.Repeat(`"a":0,`, booking.FairBytes/argumentOverhead) + `"a":0}`
		named := toolCall(1, "")
		named.GetToolCall().Named = []byte(many)
		r := f.cellWithTools(1)
		turn := f.turn("cell")
		for _, call := range []*isolatepb.Effect{named, toolCall(2, "["+many+"]")} {
			turn.emit(call).wait()
			turn = f.turn("tool_result")
			f.contains(turn.Events[0].GetToolResult().Error.Message, "short of memory", "has not run")
		}
		turn.emit(toolCall(3, `[{"x":1}]`)).wait()
		equal(f.T, len(r.sofar().calls), 1)
	})
}
