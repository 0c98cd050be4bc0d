// Package piston serves Piston's API, which compiles and runs a program in one call. Each job has a sandbox
// of its own (sandbox.go), whose guest runs the stages that the job's language gives (languages.go).
package piston

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/proto/api"
)

// maxJobs is how many one tenant has in flight, since each keeps its files and its output in memory.
const maxJobs = 256

// Guests makes a call at a sandbox's daemon, and reads its answer.
type Guests interface {
	Fetch(r *http.Request, id string, reply any, maxBytes int64) *api.Error
}

// Handlers serves the routes.
type Handlers struct {
	guests Guests
	self   func(client *http.Request) http.RoundTripper
	// probes are by tenant, since a reserved region's answer is believed only for its own tenants.
	probes *lru.Cache[string, probe]

	mu       sync.Mutex
	inFlight map[string]int // by tenant
}

// New returns the Handlers. self gives a transport to this gateway's own routes, for a client.
func New(guests Guests, self func(client *http.Request) http.RoundTripper) *Handlers {
	probes, _ := lru.New[string, probe](maxProbes) // fails only for a size below one
	return &Handlers{guests: guests, self: self, probes: probes, inFlight: map[string]int{}}
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	// The second is where the public server has them, for clients in which only the host can be changed.
	for _, prefix := range []string{"/api/v2", "/api/v2/piston"} {
		e.GET(prefix+"/runtimes", h.listRuntimes, acceptAuthorization, guard.RequireKey, h.limitJobs)
		e.POST(prefix+"/execute", h.execute, acceptAuthorization, guard.RequireKey, h.limitJobs)
	}
}

// acceptAuthorization takes a key as Piston's clients send it. One that has no option for a key
// makes Basic credentials of a URL such as https://KEY@HOST.
func acceptAuthorization(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r := c.Request()
		key := cmp.Or(r.Header.Get(api.HeaderAPIKey), keyIn(r.Header.Get(echo.HeaderAuthorization)))
		if key == "" {
			return api.Errorf(http.StatusUnauthorized,
				"no API key: send one in the Authorization header, or put it in the URL, as in https://KEY@HOST")
		}
		r.Header.Set(api.HeaderAPIKey, key)
		return next(c)
	}
}

func keyIn(authorization string) string {
	scheme, value, _ := strings.Cut(authorization, " ")
	value = strings.TrimSpace(value)
	switch strings.ToLower(scheme) {
	case "bearer":
		return value
	case "basic": // Node.js sends no colon if the URL has none, which Request.BasicAuth refuses
		credentials, _ := base64.StdEncoding.DecodeString(value) // what is not base64 is no key
		user, password, _ := strings.Cut(string(credentials), ":")
		return cmp.Or(password, user)
	}
	return authorization
}

func (h *Handlers) limitJobs(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		tenant := auth.TenantOf(c)
		defer h.count(tenant, -1)
		if h.count(tenant, 1) > maxJobs {
			return api.Errorf(http.StatusTooManyRequests,
				"tenant %s has %d jobs in flight at this gateway; wait for some to end", tenant, maxJobs)
		}
		return next(c)
	}
}

// count adds n to a tenant's jobs in flight, and returns the sum.
func (h *Handlers) count(tenant string, n int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.inFlight[tenant] += n
	return h.inFlight[tenant]
}
