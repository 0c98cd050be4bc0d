package cells

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"skerry.dev/skerry/node/isolate/booking"
)

// A slowClient takes a write only when it is told to.
type slowClient struct{ reads chan struct{} }

func (c slowClient) Write(p []byte) (int, error) {
	<-c.reads
	return len(p), nil
}

func TestATurnWaitsForASlowClient(t *testing.T) {
	inBubble(t, func(f *fixture) {
		const size, count = 1 << 20, 8
		client := slowClient{make(chan struct{})}
		go f.mux.ServeHTTP(pipeResponse{client}, request(context.Background(), "POST /execute", object{"code": "code"}))
		turn := f.turn("cell")
		var printed atomic.Int64
		go func() {
			for range count {
				turn.print(strings.Repeat("a", size-1) + "\n")
				printed.Add(1)
			}
		}()
		synctest.Wait()
		equal(f.T, printed.Load(), int64(maxBytesAhead/size))
		close(client.reads)
		synctest.Wait()
		turn.endCell()
		equal(f.T, []int64{printed.Load(), outputBudget.Held()}, []int64{count, 0})
	})
}

func TestANodeThatIsShortLeavesOutBackgroundOutput(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.cell()
		f.turn("cell").setTimer(0).endCell()
		f.turn("timer_due").print(strings.Repeat("a", 100<<10)).wait()
		others := outputBudget.Book(new(booking.Share))
		defer others.Release()
		_ = others.Add(booking.MaxAgentBytes)
		_, x := f.next("cell")
		f.contains(x.stderr, "1 messages", "left out")
	})
}
