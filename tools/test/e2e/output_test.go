//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/e2b/processpb"
	skerry "skerry.dev/skerry/sdk/go"
)

func numbers(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

// This uses no offset, as E2B's SDKs do not.
func testOutputAcrossPauses(w world) {
	b := w.create(options{})
	job := script("seq 1200000; exit 3")
	job.Tag = new("job")
	var output []byte
	var end *processpb.Event_End
	take := func(event *processpb.Event) {
		output = append(output, event.GetData().GetStdout()...)
		end = event.GetEnd()
	}

	// It reads nothing during the pause, so every buffer on the way is full.
	first, err := b.processes().Start(w.Context(), job)
	w.check(err)
	for len(output) == 0 && first.Receive() {
		take(first.Msg().GetEvent())
	}
	b.pause()
	for first.Receive() {
		take(first.Msg().GetEvent())
	}
	err = first.Err()

	for round := 0; end == nil && round < 3; round++ {
		w.equal(connect.CodeOf(err), connect.CodeUnavailable)
		_, err = b.tryResume(skerry.ConnectOptions{BypassPool: round == 0})
		w.check(err)
		again, connectErr := b.processes().Connect(w.Context(),
			&processpb.ConnectRequest{Process: &processpb.Selector{By: &processpb.Selector_Tag{Tag: "job"}}})
		w.check(connectErr)
		var pausing sync.WaitGroup
		for events := 0; again.Receive(); events++ {
			take(again.Msg().GetEvent())
			if round == 0 && events == 2 {
				pausing.Go(func() { _ = b.tryPause() }) // the next round shows whether it worked
			}
		}
		pausing.Wait()
		err = again.Err()
	}
	w.equal(fmt.Sprint(end.GetExitCode(), len(output), string(output) == numbers(1200000)),
		fmt.Sprint(3, len(numbers(1200000)), true))
}

// A trigger calls a function as the output passes some size.
type trigger struct {
	bytes.Buffer
	at   int
	fire func()
}

func (t *trigger) Write(p []byte) (int, error) {
	if t.Len() < t.at && t.Len()+len(p) >= t.at {
		t.fire()
	}
	return t.Buffer.Write(p)
}

func testReattach(w world) {
	b := w.create(options{})
	command, err := b.Start(w.Context(),
		"for i in $(seq 100); do seq $((i * 1000 - 999)) $((i * 1000)); sleep 0.01; done; exit 3")
	w.check(err)
	output := &trigger{at: 50_000, fire: func() {
		time.Sleep(200 * time.Millisecond) // for bytes to be on their way
		w.signal(syscall.SIGKILL, "sjc-node")
		w.restart("sjc-node")
	}}
	code, err := command.Wait(w.Context(), output, io.Discard)
	w.check(err)
	w.equal(fmt.Sprint(code, output.String() == numbers(100_000)), "3 true")

	command, err = b.Start(w.Context(), "until [ -e go ]; do sleep 0.05; done; seq 1000000; touch done")
	w.check(err)
	command.Detach()
	b.sh("touch go; until [ -e done ]; do sleep 0.05; done")
	var tail strings.Builder
	_, err = command.Wait(w.Context(), &tail, io.Discard)
	w.contains(fmt.Sprint(err), skerry.ErrOutputDropped.Error(), fmt.Sprint(len(numbers(1000000))-tail.Len()))
	w.equal(strings.HasSuffix(numbers(1000000), tail.String()), true)
	w.awaitHealthy("sjc")
}
