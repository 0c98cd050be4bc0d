package routertest

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Tenant owns every sandbox.
const Tenant = "acme"

// A Condition is how a region takes calls.
type Condition int

const (
	// Up answers them.
	Up Condition = iota
	// Dead refuses connections.
	Dead
	// Silent acts on calls, and its answers are lost.
	Silent
)

// A Region has one fake scheduler, which leads. Its methods take the names of calls, such as "Create".
type Region struct {
	name    string
	handler http.Handler

	mu         sync.Mutex
	condition  Condition
	routes     map[string]*router.Route // of the sandboxes that it answers for
	locations  map[string]*schedulerpb.Location
	keys       map[string]string // sandboxes by their idempotency keys
	lacksImage bool
	failures   map[string]error
	delays     map[string]time.Duration
	lateBy     map[string]time.Duration
	calls      map[string][]string
}

func newRegion(name string) *Region {
	r := &Region{
		name:      name,
		routes:    map[string]*router.Route{},
		locations: map[string]*schedulerpb.Location{},
		keys:      map[string]string{},
		failures:  map[string]error{},
		delays:    map[string]time.Duration{},
		lateBy:    map[string]time.Duration{},
		calls:     map[string][]string{},
	}
	_, r.handler = schedulerpb.NewSchedulerHandler(&scheduler{region: r})
	return r
}

func (r *Region) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

// Set changes the region's condition.
func (r *Region) Set(condition Condition) { r.locked(func() { r.condition = condition }) }

// Fail makes a call fail from now on, having done nothing. A nil error ends that.
func (r *Region) Fail(call string, err error) { r.locked(func() { r.failures[call] = err }) }

// Delay makes the answers to a call take that long to arrive.
func (r *Region) Delay(call string, by time.Duration) { r.locked(func() { r.delays[call] = by }) }

// DelayRequest makes each request of that name arrive late.
func (r *Region) DelayRequest(call string, by time.Duration) {
	r.locked(func() { r.lateBy[call] = by })
}

// Calls returns the ID that each call of that name has been about.
func (r *Region) Calls(call string) (sandboxes []string) {
	r.locked(func() { sandboxes = slices.Clone(r.calls[call]) })
	return sandboxes
}

// Put makes the region answer for a sandbox. It fills in the route's region, and its node.
func (r *Region) Put(id string, route *router.Route) { r.locked(func() { r.put(id, route) }) }

func (r *Region) put(id string, route *router.Route) {
	route.Region = r.name
	route.Node = r.name + "-node"
	route.Address = route.Node + ".test"
	r.routes[id] = route
	r.locations[id] = &schedulerpb.Location{State: schedulerpb.Location_STATE_HERE}
}

// Expect makes the region say that it is restoring a sandbox.
func (r *Region) Expect(id string) {
	r.setLocation(id, &schedulerpb.Location{State: schedulerpb.Location_STATE_COMING, Reason: "it is being restored"})
}

// Leave makes the region say that a sandbox has left it.
func (r *Region) Leave(id string) {
	r.setLocation(id, &schedulerpb.Location{State: schedulerpb.Location_STATE_LEFT})
}

// Forget makes the region know nothing of a sandbox.
func (r *Region) Forget(id string) { r.setLocation(id, nil) }

func (r *Region) setLocation(id string, location *schedulerpb.Location) {
	r.locked(func() {
		delete(r.routes, id)
		r.locations[id] = location
	})
}

// RoundTrip implements identity.Pool.
func (r *Region) RoundTrip(req *http.Request) (*http.Response, error) {
	var condition Condition
	var lateBy, delay time.Duration
	r.locked(func() {
		condition = r.condition
		lateBy = r.lateBy[path.Base(req.URL.Path)]
		delay = r.delays[path.Base(req.URL.Path)]
	})
	if condition == Dead {
		return nil, errors.New("connection refused")
	}
	time.Sleep(lateBy)
	w := httptest.NewRecorder()
	r.handler.ServeHTTP(w, req)
	arrival := time.After(delay)
	if condition == Silent {
		arrival = nil
	}
	select {
	case <-arrival:
		return w.Result(), nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

// CloseIdleConnections implements identity.Pool.
func (*Region) CloseIdleConnections() {}

// LackImage makes the region one that would have to fetch the image for a create.
func (r *Region) LackImage() { r.locked(func() { r.lacksImage = true }) }
