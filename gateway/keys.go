package gateway

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// maxOwnKeys is how many a tenant can have and still make another itself.
const maxOwnKeys = 100

func describeKey(k *directorypb.Key) api.Key {
	return api.Key{ID: k.Id, Name: k.Name, Tenant: k.Tenant, Scope: scopeOf(k), Hint: k.Hint, CreatedAt: time.UnixMilli(k.CreatedUnixMs).UTC()}
}

// keysInView returns the keys that the caller may see.
func (g *gateway) keysInView(c echo.Context) []api.Key {
	own := tenantOf(c)
	return slices.DeleteFunc(listOf(g.directory.Current().Keys, describeKey), func(k api.Key) bool { return own != "" && k.Tenant != own })
}

func (g *gateway) listKeys(c echo.Context) error {
	keys := g.keysInView(c)
	slices.SortStableFunc(keys, func(a, b api.Key) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return c.JSON(http.StatusOK, keys)
}

func (g *gateway) createKey(c echo.Context) error {
	var body api.NewKey
	if err := readJSON(c, &body); err != nil {
		return err
	}
	tenant, err := tenantInView(c, body.Tenant)
	if err != nil {
		return err
	}
	random := make([]byte, 20)
	rand.Read(random)
	switch byTenant := tenantOf(c) != ""; {
	case body.Scope != "" && body.Scope != api.ScopeUser && body.Scope != api.ScopeAdmin:
		return badRequest("scope must be %s or %s", api.ScopeUser, api.ScopeAdmin)
	case byTenant && body.Secret != "": // it could tell another tenant's key from a wrong one
		return api.Errorf(http.StatusForbidden, "only the operator can bring a key; leave it out to have one made")
	case byTenant && len(g.keysInView(c)) >= maxOwnKeys:
		return api.Errorf(http.StatusConflict, "tenant %s has %d keys; revoke one, or ask the operator for more", tenant, maxOwnKeys)
	case body.Secret != "" && !api.KeyPattern.MatchString(body.Secret):
		return badRequest("key must be e2b_ and 40 random hex digits; leave it out to have one made")
	case g.directory.Current().Keys[directorypb.HashKey(body.Secret)] != nil:
		return api.Errorf(http.StatusConflict, "that key exists already")
	}
	secret := cmp.Or(body.Secret, api.FormatKey(random))
	key := &directorypb.Key{
		Id: ids.Random(), Tenant: cmp.Or(tenant, api.DefaultTenant), Name: body.Name, Admin: body.Scope == api.ScopeAdmin,
		Sha256: directorypb.HashKey(secret), Hint: secret[len(secret)-4:], CreatedUnixMs: time.Now().UnixMilli(),
	}
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_PutKey{PutKey: key}}); err != nil {
		return err
	}
	auditOf(c).Tenant, auditOf(c).Created = key.Tenant, []string{key.Id}
	reply := describeKey(key)
	reply.Secret = secret
	return c.JSON(http.StatusCreated, reply)
}

func (g *gateway) revokeKey(c echo.Context) error {
	kill, err := strconv.ParseBool(cmp.Or(c.QueryParam("killSandboxes"), "false"))
	if err != nil {
		return badRequest("killSandboxes must be true or false")
	}
	id, keys := c.Param("id"), g.keysInView(c)
	notFound := api.Errorf(http.StatusNotFound, "no key has the ID %.80q; `skerry keys list` shows them", id)
	if len(id) == 2*sha256.Size { // named by its hash
		id, notFound = g.directory.Current().Keys[id].GetId(), api.Errorf(http.StatusNotFound, "there is no such key; it may have been revoked already")
	}
	i := slices.IndexFunc(keys, func(k api.Key) bool { return k.ID == id })
	// The operator's is sent even if unknown here: another gateway may have just made the key.
	if i < 0 && (id == "" || tenantOf(c) != "") {
		return notFound
	}
	change := &directorypb.Change{Kind: &directorypb.Change_RevokeKeyId{RevokeKeyId: id}}
	if kill {
		change.Kind = &directorypb.Change_KillKeyId{KillKeyId: id}
	}
	if err := g.change(c, change); err != nil {
		return err
	}
	if kill {
		g.spread(c, "")
	}
	if i < 0 && kill {
		notFound.Message += ". If it was revoked earlier, its sandboxes have been killed now"
	}
	if i < 0 {
		return notFound
	}
	auditOf(c).Tenant, auditOf(c).Target = keys[i].Tenant, id
	return c.NoContent(http.StatusNoContent)
}
