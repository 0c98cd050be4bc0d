package regionclient

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
)

const commitTime = 25 * time.Millisecond

// A fakeLeader answers for every scheduler of the region fra. It is also the connection to them.
type fakeLeader struct {
	schedulerpb.UnimplementedSchedulerHandler
	directory     atomic.Pointer[directorypb.Directory]
	isUnavailable atomic.Bool
	received      atomic.Int32 // confirmations
}

func (l *fakeLeader) Status(context.Context, *schedulerpb.StatusRequest) (*schedulerpb.StatusResponse, error) {
	return &schedulerpb.StatusResponse{Leading: true, ReadyNodes: 1}, nil
}

func (l *fakeLeader) Confirm(context.Context, *schedulerpb.ConfirmRequest) (*schedulerpb.ConfirmResponse, error) {
	time.Sleep(commitTime)
	if l.isUnavailable.Load() {
		return nil, failure.Errorf(failure.Unavailable, "not now")
	}
	return &schedulerpb.ConfirmResponse{}, nil
}

func (l *fakeLeader) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == schedulerpb.SchedulerConfirmProcedure {
		l.received.Add(1)
		httptrace.ContextClientTrace(r.Context()).WroteRequest(httptrace.WroteRequestInfo{})
	}
	_, handler := schedulerpb.NewSchedulerHandler(l)
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w.Result(), nil
}

func (*fakeLeader) CloseIdleConnections() {}

func (l *fakeLeader) setSchedulers(count int) {
	fra := &directorypb.Region{Name: "fra", Latitude: float64(count)}
	for i := range count {
		name := fmt.Sprint("s", i)
		fra.Schedulers = append(fra.Schedulers, &directorypb.Member{Name: name, Address: name + ".test"})
	}
	l.directory.Store(&directorypb.Directory{Regions: map[string]*directorypb.Region{"fra": fra}})
}

// runSet returns once the region has been probed. Call it in a synctest bubble.
func runSet(t *testing.T) (*Set, *fakeLeader) {
	leader := &fakeLeader{}
	leader.setSchedulers(1)
	connect := func(identity.ID) identity.Pool { return leader }
	set := NewSet(leader.directory.Load, connect, slog.New(slog.DiscardHandler))
	var running sync.WaitGroup
	running.Go(func() { set.Run(t.Context()) })
	t.Cleanup(running.Wait)
	<-set.Probed()
	return set, leader
}

func TestARegionKeepsItsStateWhenItGainsAScheduler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, leader := runSet(t)
		leader.isUnavailable.Store(true)
		set.Get("fra").Confirm("a")

		leader.setSchedulers(3)
		for range 40 {
			time.Sleep(probeInterval / 10)
			if r := set.Get("fra"); !r.Healthy() || !slices.Equal(r.Confirming(), []string{"a"}) {
				t.Fatalf("with %d schedulers: healthy %v, confirming %v", len(r.Probes()), r.Healthy(), r.Confirming())
			}
		}
		if r := set.Get("fra"); len(r.Probes()) != 3 || r.Position().Lat != 3 {
			t.Errorf("it has %d schedulers, and is at %v", len(r.Probes()), r.Position())
		}
	})
}

func TestConfirmReturnsOnceSentAndIsRepeatedUntilCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, leader := runSet(t)
		r := set.Get("fra")
		leader.isUnavailable.Store(true)
		began := time.Now()
		r.Confirm("a")
		if waited := time.Since(began); waited > 0 || leader.received.Load() != 1 {
			t.Errorf("it returned after %s, with %d requests sent", waited, leader.received.Load())
		}

		time.Sleep(time.Second)
		if len(r.Confirming()) != 1 || leader.received.Load() < 3 {
			t.Errorf("after %d refusals, it is confirming %v", leader.received.Load(), r.Confirming())
		}
		leader.isUnavailable.Store(false)
		time.Sleep(time.Second)
		if len(r.Confirming()) != 0 {
			t.Errorf("it is still confirming %v", r.Confirming())
		}
	})
}

func TestAConfirmationIsGivenUpInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, leader := runSet(t)
		leader.isUnavailable.Store(true)
		set.Get("fra").Confirm("a")
		time.Sleep(confirmTimeout + time.Second)
		if left := set.Get("fra").Confirming(); len(left) != 0 {
			t.Errorf("it is still confirming %v", left)
		}
	})
}
