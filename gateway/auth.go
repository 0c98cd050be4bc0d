package gateway

import (
	"net/http"
	"sync"

	"github.com/labstack/echo/v4"
	"golang.org/x/time/rate"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

const callerKey = "caller"

// A caller is whoever holds a request's key. The operator has no tenant and no key ID.
type caller struct {
	tenant, keyID, scope string
	throttled            bool
}

// callerOf is for a request that has come through one of the guards below.
func callerOf(c echo.Context) caller { return c.Get(callerKey).(caller) }

func tenantOf(c echo.Context) string { return callerOf(c).tenant }

// tenantInView returns the tenant that an admin route is about. The operator can name
// any, or leave it empty. A tenant's admin has only its own.
func tenantInView(c echo.Context, named string) (string, error) {
	own := tenantOf(c)
	if own == "" {
		return named, nil
	}
	if named != "" && named != own {
		return "", api.Errorf(http.StatusForbidden, "this key is for tenant %s alone", own)
	}
	return own, nil
}

func scopeOf(key *directorypb.Key) string {
	if key.Admin {
		return api.ScopeAdmin
	}
	return api.ScopeUser
}

// identify finds a tenant's key, and counts the request against that tenant's rate.
func (g *gateway) identify(c echo.Context) error {
	secret := c.Request().Header.Get(api.HeaderAPIKey)
	directory := g.directory.Current()
	key := directory.Keys[directorypb.HashKey(secret)]
	switch {
	case secret == "":
		return api.Errorf(http.StatusUnauthorized, "no API key: send one in the %s header", api.HeaderAPIKey)
	case directory.Version == 0:
		return errNoDirectory
	case key == nil:
		return api.Errorf(http.StatusUnauthorized, "the API key is wrong or revoked; an operator makes one with `skerry keys create`")
	}
	return g.admit(c, key)
}

// admit makes a key's holder the caller.
func (g *gateway) admit(c echo.Context, key *directorypb.Key) error {
	perSecond := g.directory.Current().Tenants[key.Tenant].GetRequestsPerSecond()
	who := caller{tenant: key.Tenant, keyID: key.Id, scope: scopeOf(key), throttled: !isDerived(c.Request()) && !g.rates.allow(key.Tenant, perSecond)}
	c.Set(callerKey, who)
	if who.throttled {
		return api.Errorf(http.StatusTooManyRequests, "tenant %s is over its limit of %d requests a second; slow down, or ask for a higher limit", key.Tenant, perSecond)
	}
	return nil
}

// requireKey lets in any of a tenant's keys.
func (g *gateway) requireKey(next echo.HandlerFunc) echo.HandlerFunc {
	return g.audited(func(c echo.Context) error {
		if err := g.identify(c); err != nil {
			return err
		}
		return next(c)
	})
}

// requireAdmin lets in the operator, and a tenant's keys of the admin scope.
func (g *gateway) requireAdmin(next echo.HandlerFunc) echo.HandlerFunc {
	return g.audited(func(c echo.Context) error {
		if g.cfg.Credentials.IsAdminKey(c.Request().Header.Get(api.HeaderAPIKey)) {
			c.Set(callerKey, caller{scope: api.ScopeOperator})
			if g.directory.Current().Version == 0 {
				return errNoDirectory
			}
		} else if err := g.identify(c); err != nil {
			return err
		} else if callerOf(c).scope != api.ScopeAdmin {
			return api.Errorf(http.StatusForbidden, "this route needs an admin key in the %s header, and this key's scope is %s", api.HeaderAPIKey, api.ScopeUser)
		}
		return next(c)
	})
}

// requireOperator lets in only the deployment's own admin key.
func (g *gateway) requireOperator(next echo.HandlerFunc) echo.HandlerFunc {
	return g.requireAdmin(func(c echo.Context) error {
		if callerOf(c).scope != api.ScopeOperator {
			return api.Errorf(http.StatusForbidden, "this route needs the operator's admin key (SKERRY_ADMIN_KEY), and not a tenant's")
		}
		return next(c)
	})
}

// rates has a bucket for each tenant that has a limit. One holds a second's requests.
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
