//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A life is the model of one sandbox: its state, and a value in its memory.
type life struct{ state, value string }

type step struct{ call, value string }

type result struct {
	status int
	value  string
}

// A sandbox that has been killed is off the record a moment before it has stopped.
const dying, gone = "dying", "gone"

// after returns what a sandbox can be after a call that had this result: nothing,
// if it cannot have had it.
func after(l life, in step, out result) []any {
	only := func(possible bool, next life) []any {
		if !possible {
			return nil
		}
		return []any{next}
	}
	running := l.state == api.StateRunning
	answers := l.state == api.StateRunning || l.state == dying
	switch ok, turnedAway := out.status == http.StatusOK, strings.Contains(out.value, "it is paused"); {
	case in.call == "write" && ok:
		return only(answers, life{l.state, in.value})
	case in.call == "read" && ok:
		return only(answers && out.value == l.value, l)
	case (in.call == "read" || in.call == "write") && turnedAway:
		return only(l.state == api.StatePaused, l)
	case in.call == "read" || in.call == "write": // it was cut, before or after it took effect
		cut := out.status == http.StatusBadGateway && (!running || strings.Contains(out.value, "paused during"))
		return append(only(cut, l), only(cut && answers && in.call == "write", life{l.state, in.value})...)
	case in.call == "stop":
		return only(l.state == dying || l.state == gone, life{state: gone})
	case l.state == dying || l.state == gone:
		return only(out.status == http.StatusNotFound, l)
	case in.call == "get":
		return only(out.value == l.state, l)
	case in.call == "fork":
		return only(ok && out.value == l.value, l)
	case in.call == "pause" && running:
		return only(out.status == http.StatusNoContent, life{api.StatePaused, l.value})
	case in.call == "pause":
		return only(out.status == http.StatusConflict, life{api.StatePaused, l.value})
	case in.call == "kill" && running:
		return only(out.status == http.StatusNoContent, life{dying, l.value})
	case in.call == "kill":
		return only(out.status == http.StatusNoContent, life{state: gone})
	default:
		return only(running && ok || !running && out.status == http.StatusCreated, life{api.StateRunning, l.value})
	}
}

func (b box) take(in step) result {
	w := b.w
	path := "/sandboxes/" + b.SandboxID
	file := func(b box, method, body string) result {
		r := w.http(method, "/files?path=/dev/shm/value", body, "Content-Type: application/octet-stream",
			api.HeaderSandboxID+": "+b.SandboxID, api.HeaderAccessToken+": "+b.EnvdAccessToken)
		return result{r.status, r.body}
	}
	switch in.call {
	case "write":
		return file(b, "POST", in.value)
	case "read":
		return file(b, "GET", "")
	case "get":
		if state := b.state(); state != gone {
			return result{http.StatusOK, state}
		}
		return result{status: http.StatusNotFound}
	case "fork":
		children, err := b.Fork(w.Context(), 1, time.Minute)
		if err == nil {
			err = children[0].Err
		}
		if err != nil {
			return result{skerry.StatusOf(err), err.Error()}
		}
		defer func() { w.check(children[0].Kill(w.Context())) }()
		return file(box{children[0].Sandbox, w}, "GET", "")
	}
	request := map[string][]string{
		"pause": {"POST", "/pause"}, "kill": {"DELETE", ""},
		"thaw": {"POST", "/connect"}, "restore": {"POST", "/connect", api.HeaderPool + ": " + api.PoolBypass},
	}[in.call]
	r := w.http(request[0], path+request[1], "", request[2:]...)
	return result{r.status, fmt.Sprintf("%.200s", r.body)}
}

// Four clients make random calls about one sandbox at once. There has to be an order
// of those calls in which a sandbox that did one thing at a time would answer alike.
// SKERRY_TEST_SEEDS runs more histories.
func testRandomCalls(w world) {
	calls := strings.Fields("write write write read read get fork pause pause pause thaw thaw restore restore")
	model := (&porcupine.NondeterministicModel{
		Init: func() []any { return []any{life{api.StateRunning, "first"}} },
		Step: func(state, in, out any) []any { return after(state.(life), in.(step), out.(result)) },
	}).ToModel()
	seeds, err := strconv.ParseUint(cmp.Or(os.Getenv("SKERRY_TEST_SEEDS"), "4"), 10, 16)
	w.check(err)
	for seed := range seeds {
		b := w.create(options{})
		b.take(step{"write", "first"})
		var mu sync.Mutex
		var history []porcupine.Operation
		began := time.Now()
		record := func(client int, in step) {
			op := porcupine.Operation{ClientId: client, Input: in, Call: int64(time.Since(began))}
			op.Output = b.take(in)
			op.Return = int64(time.Since(began))
			mu.Lock()
			defer mu.Unlock()
			history = append(history, op)
			if in.call == "kill" {
				op.Input = step{call: "stop"} // by the time that it returns
				history = append(history, op)
			}
		}
		var clients sync.WaitGroup
		for client := range 4 {
			clients.Go(func() {
				dice := rand.New(rand.NewPCG(seed, uint64(client)))
				for i := range 12 {
					in := step{calls[dice.IntN(len(calls))], fmt.Sprint(client, "-", i)}
					if seed%2 == 1 && client == 0 && i == 8 {
						in = step{call: "kill"}
					}
					record(client, in)
				}
			})
		}
		clients.Wait()
		for _, call := range []string{"get", "restore", "read", "kill"} {
			record(0, step{call: call})
		}
		if porcupine.CheckOperationsTimeout(model, history, waitLimit) != porcupine.Ok {
			for _, op := range history {
				w.Logf("%d %12v to %12v: %v gave %v",
					op.ClientId, time.Duration(op.Call), time.Duration(op.Return), op.Input, op.Output)
			}
			w.Fatalf("seed %d: no order explains these", seed)
		}
	}
	w.awaitNothingSaved("sjc")
}
