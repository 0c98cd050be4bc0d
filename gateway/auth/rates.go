package auth

import (
	"context"
	"net/http"
	"sync"

	"golang.org/x/time/rate"
)

type derivedKey struct{}

// Derived marks the context of a request that the gateway makes to itself as a part of another,
// which has been counted against its tenant's rate already.
func Derived(ctx context.Context) context.Context { return context.WithValue(ctx, derivedKey{}, true) }

func isDerived(r *http.Request) bool { return r.Context().Value(derivedKey{}) != nil }

// rates has a token bucket for each tenant that has a limit. A full one is a second's requests.
type rates struct {
	mu      sync.Mutex
	buckets map[string]*rate.Limiter
}

func (r *rates) allow(tenant string, perSecond uint32) bool {
	if perSecond == 0 {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	bucket := r.buckets[tenant]
	if bucket == nil || bucket.Limit() != rate.Limit(perSecond) {
		bucket = rate.NewLimiter(rate.Limit(perSecond), int(perSecond))
		r.buckets[tenant] = bucket
	}
	return bucket.Allow()
}
