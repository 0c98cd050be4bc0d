package fault

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
)

var errCut = errors.New("a drill has cut this process off")

// Cut returns a way to peers that, like a broken network, gives no answer while the process is cut off.
func (s *Switch) Cut(connector identity.Connector) identity.Connector {
	return func(peer identity.ID) identity.Pool { return cutPool{connector(peer), s} }
}

type cutPool struct {
	identity.Pool
	fault *Switch
}

func (p cutPool) RoundTrip(r *http.Request) (*http.Response, error) {
	if !p.fault.awaitEndOfCut(r.Context()) {
		return p.Pool.RoundTrip(r)
	}
	if r.Body != nil {
		r.Body.Close()
	}
	return nil, cmp.Or(r.Context().Err(), errCut)
}

// Guard keeps requests waiting while the process is cut off, and then drops them.
func (s *Switch) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.awaitEndOfCut(r.Context()) {
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
}

// awaitEndOfCut reports whether the process was cut off. It returns early if ctx ends.
func (s *Switch) awaitEndOfCut(ctx context.Context) bool {
	until := s.cutUntil.Load()
	if until == 0 {
		return false
	}
	remaining := lease.Time(until).Sub(lease.Now())
	if remaining <= 0 {
		return false
	}
	select {
	case <-ctx.Done():
	case <-time.After(remaining):
	}
	return true
}
