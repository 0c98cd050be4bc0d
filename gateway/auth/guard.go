// Package auth decides who a request is from, and what it may do. A Guard is middleware for API
// keys, which also limits each tenant's rate and keeps the audit log. Tokens makes and checks
// what stands in for a key: a sandbox's tokens, a volume's, and signed URLs.
package auth

import (
	"log/slog"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"
	"golang.org/x/time/rate"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

const callerKey = "caller"

// A Caller is whoever has sent a request's key. The operator has no tenant and no key ID.
type Caller struct {
	Tenant, KeyID, Scope string
	throttled            bool
}

// CallerOf is for a request that a Guard has let in.
func CallerOf(c echo.Context) Caller { return c.Get(callerKey).(Caller) }

// TenantOf returns the caller's tenant, which is "" for the operator.
func TenantOf(c echo.Context) string { return CallerOf(c).Tenant }

// TenantInView returns the tenant that an admin route is about. The operator can name
// any, or leave it empty. A tenant's admin has only its own.
func TenantInView(c echo.Context, named string) (string, error) {
	own := TenantOf(c)
	if own == "" {
		return named, nil
	}
	if named != "" && named != own {
		return "", api.Errorf(http.StatusForbidden, "this key is for tenant %s alone", own)
	}
	return own, nil
}

// ScopeOf returns the scope of a tenant's key.
func ScopeOf(key *directorypb.Key) string {
	if key.Admin {
		return api.ScopeAdmin
	}
	return api.ScopeUser
}

// Config is what a Guard needs.
type Config struct {
	// Directory returns the gateway's copy, which has the tenants and their hashed keys.
	Directory  func() *directorypb.Directory
	IsAdminKey func(key string) bool
	Tokens     Tokens
	Audit      AuditLog
	ClientIP   func(*http.Request) string
	Logger     *slog.Logger
	// Prepare, if not nil, is given each request once its caller is known, before the handler.
	Prepare func(echo.Context) error
}

// A Guard's Require methods are middleware. It is safe for concurrent use.
type Guard struct {
	cfg      Config
	rates    rates
	refusals *rate.Limiter // of those that are audited
}

// NewGuard returns a Guard.
func NewGuard(cfg Config) *Guard {
	return &Guard{
		cfg:      cfg,
		rates:    rates{buckets: map[string]*rate.Limiter{}},
		refusals: rate.NewLimiter(refusalsPerSecond, 10*refusalsPerSecond),
	}
}

// IsOperator reports whether a request has the deployment's own admin key.
func (g *Guard) IsOperator(r *http.Request) bool {
	return g.cfg.IsAdminKey(r.Header.Get(api.HeaderAPIKey))
}

// IsKey reports whether a secret is the operator's key, or any tenant's.
func (g *Guard) IsKey(secret string) bool {
	return g.cfg.Directory().Keys[api.HashKey(secret)] != nil || g.cfg.IsAdminKey(secret)
}

// RequireKey lets in any of a tenant's keys.
func (g *Guard) RequireKey(next echo.HandlerFunc) echo.HandlerFunc {
	return g.require(g.identifyTenant, next)
}

// RequireAdmin lets in the operator, and a tenant's keys of the admin scope.
func (g *Guard) RequireAdmin(next echo.HandlerFunc) echo.HandlerFunc {
	return g.require(g.identifyAdmin, next)
}

// RequireOperator lets in only the deployment's own admin key.
func (g *Guard) RequireOperator(next echo.HandlerFunc) echo.HandlerFunc {
	return g.require(g.identifyOperator, next)
}

// RequireVolumeToken lets in the token of the volume in the path, as the key that it was given to.
func (g *Guard) RequireVolumeToken(next echo.HandlerFunc) echo.HandlerFunc {
	return g.require(g.identifyByVolumeToken, next)
}

func (g *Guard) require(identify func(echo.Context) error, next echo.HandlerFunc) echo.HandlerFunc {
	return g.audited(func(c echo.Context) error {
		if err := identify(c); err != nil {
			return err
		}
		if g.cfg.Prepare != nil {
			if err := g.cfg.Prepare(c); err != nil {
				return err
			}
		}
		return next(c)
	})
}

func (g *Guard) identifyTenant(c echo.Context) error {
	secret := c.Request().Header.Get(api.HeaderAPIKey)
	d := g.cfg.Directory()
	key := d.Keys[api.HashKey(secret)]
	switch {
	case secret == "":
		return api.Errorf(http.StatusUnauthorized, "no API key: send one in the %s header", api.HeaderAPIKey)
	case d.Version == 0:
		return httpx.ErrNoDirectory
	case key == nil:
		return api.Errorf(http.StatusUnauthorized,
			"the API key is wrong or revoked; an operator makes one with `skerry keys create`")
	}
	return g.admit(c, key)
}

func (g *Guard) identifyAdmin(c echo.Context) error {
	if g.IsOperator(c.Request()) {
		c.Set(callerKey, Caller{Scope: api.ScopeOperator})
		if g.cfg.Directory().Version == 0 {
			return httpx.ErrNoDirectory
		}
		return nil
	}
	if err := g.identifyTenant(c); err != nil {
		return err
	}
	if CallerOf(c).Scope != api.ScopeAdmin {
		return api.Errorf(http.StatusForbidden, "this route needs an admin key in the %s header, and this key's scope is %s",
			api.HeaderAPIKey, api.ScopeUser)
	}
	return nil
}

func (g *Guard) identifyOperator(c echo.Context) error {
	if g.IsOperator(c.Request()) {
		return g.identifyAdmin(c)
	}
	if err := g.identifyTenant(c); err != nil {
		return err
	}
	return api.Errorf(http.StatusForbidden,
		"this route needs the operator's admin key (SKERRY_ADMIN_KEY), and not a tenant's")
}

func (g *Guard) identifyByVolumeToken(c echo.Context) error {
	token := strings.TrimPrefix(c.Request().Header.Get(echo.HeaderAuthorization), "Bearer ")
	keyID, ok := g.cfg.Tokens.checkVolume(token, c.Param("id"))
	if !ok {
		return api.Errorf(http.StatusUnauthorized,
			`send this volume's token as "Authorization: Bearer TOKEN"; GET /volumes/{id} gives one`)
	}
	d := g.cfg.Directory()
	if d.Version == 0 {
		return httpx.ErrNoDirectory
	}
	for _, key := range d.Keys {
		if key.Id == keyID {
			return g.admit(c, key)
		}
	}
	return api.Errorf(http.StatusUnauthorized,
		"the API key that this token was given to has been revoked; connect to the volume with another")
}

// admit makes a key's owner the caller, and counts the request against that tenant's rate.
func (g *Guard) admit(c echo.Context, key *directorypb.Key) error {
	perSecond := g.cfg.Directory().Tenants[key.Tenant].GetRequestsPerSecond()
	who := Caller{Tenant: key.Tenant, KeyID: key.Id, Scope: ScopeOf(key)}
	if !isDerived(c.Request()) {
		who.throttled = !g.rates.allow(key.Tenant, perSecond)
	}
	c.Set(callerKey, who)
	if who.throttled {
		return api.Errorf(http.StatusTooManyRequests,
			"tenant %s is over its limit of %d requests a second; slow down, or ask for a higher limit", key.Tenant, perSecond)
	}
	return nil
}

// AsOwner is middleware, for after a Guard's, that lets the operator stand in for the tenant that
// a request names. The audit log then has both, so the tenant can read what was done.
func AsOwner(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) (err error) {
		who := CallerOf(c)
		who.Tenant, err = TenantInView(c, c.QueryParam("tenant"))
		if err != nil {
			return err
		}
		if err := ids.CheckName("tenant", who.Tenant); err != nil {
			return httpx.BadRequest("name the sandbox's owner in the query parameter tenant: %v", err)
		}
		c.Set(callerKey, who)
		return next(c)
	}
}
