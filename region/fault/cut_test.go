package fault

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
)

func TestACutHoldsCallsBothWaysUntilItEnds(t *testing.T) {
	var served atomic.Int32
	var ours, theirs Switch
	server := httptest.NewServer(theirs.Guard(http.HandlerFunc(func(http.ResponseWriter,
		*http.Request) {
		served.Add(1)
	})))
	defer server.Close()
	pool := ours.Cut(func(identity.ID) identity.Pool { return &http.Transport{} })(identity.ID{})
	defer pool.CloseIdleConnections()
	call := func(timeout time.Duration) error {
		reply, err := (&http.Client{Transport: pool, Timeout: timeout}).Get(server.URL)
		if err == nil {
			reply.Body.Close()
		}
		return err
	}

	for name, side := range map[string]*Switch{"caller": &ours, "callee": &theirs} {
		served.Store(0)
		side.cutUntil.Store(int64(lease.Now().Add(time.Hour)))
		if err := call(50 * time.Millisecond); !errors.Is(err, context.DeadlineExceeded) || served.Load() != 0 {
			t.Errorf("with the %s cut off, %d calls were served, and the caller got %v", name, served.Load(), err)
		}
		side.cutUntil.Store(int64(lease.Now()))
		if err := call(time.Minute); err != nil || served.Load() != 1 {
			t.Errorf("after the %s's cut, the caller got %v", name, err)
		}
	}
}
