package admin

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// maxOwnKeys is how many a tenant can have and still make another itself.
const maxOwnKeys = 100

func describeKey(k *directorypb.Key) api.Key {
	return api.Key{
		ID:        k.Id,
		Name:      k.Name,
		Tenant:    k.Tenant,
		Scope:     auth.ScopeOf(k),
		Hint:      k.Hint,
		CreatedAt: describe.Time(k.CreatedUnixMs),
	}
}

// keysInView returns the keys that the caller may see.
func (h *Handlers) keysInView(c echo.Context) []api.Key {
	own := auth.TenantOf(c)
	return slices.DeleteFunc(httpx.ListOf(h.Directory.Current().Keys, describeKey), func(k api.Key) bool {
		return own != "" && k.Tenant != own
	})
}

func (h *Handlers) listKeys(c echo.Context) error {
	keys := h.keysInView(c)
	slices.SortStableFunc(keys, func(a, b api.Key) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return c.JSON(http.StatusOK, keys)
}

func (h *Handlers) createKey(c echo.Context) error {
	var body api.NewKey
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	tenant, err := auth.TenantInView(c, body.Tenant)
	if err != nil {
		return err
	}
	random := make([]byte, 20)
	rand.Read(random)
	switch byTenant := auth.TenantOf(c) != ""; {
	case body.Scope != "" && body.Scope != api.ScopeUser && body.Scope != api.ScopeAdmin:
		return httpx.BadRequest("scope must be %s or %s", api.ScopeUser, api.ScopeAdmin)
	case byTenant && body.Secret != "": // it could tell another tenant's key from a wrong one
		return api.Errorf(http.StatusForbidden, "only the operator can bring a key; leave it out to have one made")
	case byTenant && len(h.keysInView(c)) >= maxOwnKeys:
		return api.Errorf(http.StatusConflict, "tenant %s has %d keys; revoke one, or ask the operator for more",
			tenant, maxOwnKeys)
	case body.Secret != "" && !api.KeyPattern.MatchString(body.Secret):
		return httpx.BadRequest("key must be e2b_ and 40 random hex digits; leave it out to have one made")
	case h.Directory.Current().Keys[api.HashKey(body.Secret)] != nil:
		return api.Errorf(http.StatusConflict, "that key exists already")
	}
	secret := cmp.Or(body.Secret, api.FormatKey(random))
	key := &directorypb.Key{
		Id: ids.Random(), Tenant: cmp.Or(tenant, api.DefaultTenant), Name: body.Name, Admin: body.Scope == api.ScopeAdmin,
		Sha256: api.HashKey(secret), Hint: secret[len(secret)-4:], CreatedUnixMs: time.Now().UnixMilli(),
	}
	change := &directorypb.Change{Kind: &directorypb.Change_PutKey{PutKey: key}}
	if err := calls.Change(c, h.Directory, change); err != nil {
		return err
	}
	auth.AuditOf(c).Tenant = key.Tenant
	auth.AuditOf(c).Created = []string{key.Id}
	reply := describeKey(key)
	reply.Secret = secret
	return c.JSON(http.StatusCreated, reply)
}

func (h *Handlers) revokeKey(c echo.Context) error {
	kill, err := httpx.QueryBool(c, "killSandboxes", false)
	if err != nil {
		return err
	}
	id := c.Param("id")
	keys := h.keysInView(c)
	notFound := api.Errorf(http.StatusNotFound, "no key has the ID %.80q; `skerry keys list` shows them", id)
	if len(id) == 2*sha256.Size { // named by its hash
		id = h.Directory.Current().Keys[id].GetId()
		notFound = api.Errorf(http.StatusNotFound, "there is no such key; it may have been revoked already")
	}
	i := slices.IndexFunc(keys, func(k api.Key) bool { return k.ID == id })
	// The operator's is sent even if unknown here: another gateway may have just made the key.
	if i < 0 && (id == "" || auth.TenantOf(c) != "") {
		return notFound
	}
	change := &directorypb.Change{Kind: &directorypb.Change_RevokeKeyId{RevokeKeyId: id}}
	if kill {
		change.Kind = &directorypb.Change_KillKeyId{KillKeyId: id}
	}
	if err := calls.Change(c, h.Directory, change); err != nil {
		return err
	}
	if kill {
		calls.CatchUp(c, h.Router, "")
	}
	if i < 0 && kill {
		notFound.Message += ". If it was revoked earlier, its sandboxes have been killed now"
	}
	if i < 0 {
		return notFound
	}
	auth.AuditOf(c).Tenant = keys[i].Tenant
	auth.AuditOf(c).Target = id
	return c.NoContent(http.StatusNoContent)
}
