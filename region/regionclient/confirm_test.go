package regionclient

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/transport/keepalive"
)

type confirmer struct {
	schedulerpb.SchedulerClient
	mu    sync.Mutex
	calls int
	sent  map[string]bool
}

func (c *confirmer) Confirm(ctx context.Context, req *schedulerpb.ConfirmRequest) (*schedulerpb.ConfirmResponse, error) {
	c.mu.Lock()
	c.calls++
	for _, id := range req.Ids {
		c.sent[id] = true
	}
	c.mu.Unlock()
	httptrace.ContextClientTrace(ctx).WroteRequest(httptrace.WroteRequestInfo{})
	time.Sleep(25 * time.Millisecond)
	return &schedulerpb.ConfirmResponse{}, nil
}

func TestConfirmationsShareCallsUnderLoadAndStillLeaveFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader := &confirmer{sent: map[string]bool{}}
		r := &Region{confirms: new(sync.WaitGroup), confirming: map[string]int{}, schedulers: []*scheduler{{client: leader, pulse: keepalive.New(nil)}}}
		var creates sync.WaitGroup
		for i := range 1000 {
			creates.Go(func() {
				id, began := fmt.Sprint(i), time.Now()
				r.Confirm(id)
				leader.mu.Lock()
				defer leader.mu.Unlock()
				if waited := time.Since(began); !leader.sent[id] || waited > gatherFor || i < busyCalls && waited > 0 {
					t.Errorf("%s returned after %s; sent: %v", id, waited, leader.sent[id])
				}
			})
			time.Sleep(100 * time.Microsecond)
		}
		creates.Wait()
		r.confirms.Wait()
		if leader.calls > 100 || len(r.Confirming()) > 0 {
			t.Errorf("they took %d calls, and %d are left", leader.calls, len(r.Confirming()))
		}
	})
}
