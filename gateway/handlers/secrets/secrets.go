// Package secrets serves a tenant's routes for secrets, which egress rules put into the headers
// of a sandbox's requests. A value is sealed at once, and never shown again.
package secrets

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/netpolicy"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/networkpb"
)

const (
	maxSecretMetadataKeys  = 32
	maxSecretMetadataBytes = 8 << 10
	secretIDPrefix         = "sec_"
)

// A Directory has the secrets.
type Directory interface {
	Current() *directorypb.Directory
	calls.Federation
}

// Handlers serves the routes.
type Handlers struct {
	Router    *router.Router
	Directory Directory
	// Seal encrypts a value for one use.
	Seal func(use, value string) ([]byte, error)
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.POST("/secrets", h.createSecret, guard.RequireKey)
	e.GET("/secrets", h.listSecrets, guard.RequireKey)
	e.GET("/secrets/:id", h.getSecret, guard.RequireKey)
	e.POST("/secrets/:id", h.updateSecret, guard.RequireKey)
	e.DELETE("/secrets/:id", h.deleteSecret, guard.RequireKey)
}

func describeSecret(s *directorypb.Secret) api.Secret {
	d := api.Secret{
		SecretID: s.Id, Name: s.Name, CurrentVersion: s.Version, Metadata: map[string]string{},
		CreatedAt: describe.Time(s.CreatedUnixMs), UpdatedAt: describe.Time(s.UpdatedUnixMs),
		Placeholder: networkpb.Placeholder{Name: s.Name}.String(),
	}
	maps.Copy(d.Metadata, s.Metadata)
	return d
}

// secretsOf returns the caller's, oldest first.
func (h *Handlers) secretsOf(c echo.Context) (secrets []*directorypb.Secret) {
	for _, s := range h.Directory.Current().Secrets {
		if s.Tenant == auth.TenantOf(c) {
			secrets = append(secrets, s)
		}
	}
	slices.SortFunc(secrets, oldestFirst)
	return secrets
}

func oldestFirst(a, b *directorypb.Secret) int {
	return cmp.Or(cmp.Compare(a.CreatedUnixMs, b.CreatedUnixMs), strings.Compare(a.Id, b.Id))
}

// findSecret returns the one that the path names, by its ID or its name.
func (h *Handlers) findSecret(c echo.Context) (*directorypb.Secret, error) {
	idOrName := httpx.PathID(c)
	for _, s := range h.secretsOf(c) {
		if s.Id == idOrName || s.Name == strings.ToLower(idOrName) {
			return s, nil
		}
	}
	return nil, api.Errorf(http.StatusNotFound, "secret %.80q was not found", idOrName)
}

// sealSecret checks a body, and returns its value and metadata as a secret of that name.
func (h *Handlers) sealSecret(c echo.Context, name string, body api.NewSecret) (_ *directorypb.Secret, err error) {
	switch {
	case body.RandomizedPlaceholder:
		return nil, httpx.Unsupported("randomized placeholders")
	case body.Value == "" || len(body.Value) > netpolicy.MaxSecretBytes:
		return nil, httpx.BadRequest("value must have 1 to %d bytes", netpolicy.MaxSecretBytes)
	}
	if err := httpx.CheckSize("metadata", body.Metadata, maxSecretMetadataKeys, maxSecretMetadataBytes); err != nil {
		return nil, err
	}
	s := &directorypb.Secret{
		Tenant:        auth.TenantOf(c),
		Name:          name,
		Metadata:      body.Metadata,
		UpdatedUnixMs: time.Now().UnixMilli(),
	}
	s.Sealed, err = h.Seal(networkpb.SecretUse(s.Tenant, name), body.Value)
	return s, err
}

// changeSecret returns once the sandboxes that can be reached have the change.
func (h *Handlers) changeSecret(c echo.Context, change *directorypb.Change) error {
	err := calls.Change(c, h.Directory, change)
	if err == nil {
		calls.CatchUp(c, h.Router, auth.TenantOf(c))
	}
	return err
}

func (h *Handlers) createSecret(c echo.Context) error {
	var body api.NewSecret
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	name := strings.ToLower(body.Name)
	if !httpx.PlainName.MatchString(name) || strings.HasPrefix(name, secretIDPrefix) {
		return httpx.BadRequest(
			"a secret's name is 1 to 128 letters, digits and ._- that do not start with %s, a dot or a hyphen", secretIDPrefix)
	}
	s, err := h.sealSecret(c, name, body)
	if err != nil {
		return err
	}
	s.Id = secretIDPrefix + ids.Random()
	s.Version = 1
	s.CreatedUnixMs = s.UpdatedUnixMs
	change := &directorypb.Change{Kind: &directorypb.Change_AddSecret{AddSecret: s}}
	if err := h.changeSecret(c, change); err != nil {
		return err
	}
	auth.AuditOf(c).Target = name
	auth.AuditOf(c).Created = []string{s.Id}
	return c.JSON(http.StatusCreated, describeSecret(s))
}

func (h *Handlers) updateSecret(c echo.Context) error {
	var body api.NewSecret
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	old, err := h.findSecret(c)
	if err != nil {
		return err
	}
	if body.Name != "" && strings.ToLower(body.Name) != old.Name {
		return httpx.BadRequest("a secret cannot be renamed")
	}
	s, err := h.sealSecret(c, old.Name, body)
	if err != nil {
		return err
	}
	s.Id = old.Id
	update := &directorypb.UpdateSecret{Secret: s, KeepMetadata: body.Metadata == nil}
	change := &directorypb.Change{Kind: &directorypb.Change_UpdateSecret{UpdateSecret: update}}
	if err := h.changeSecret(c, change); err != nil {
		return err
	}
	return h.getSecret(c)
}

func (h *Handlers) getSecret(c echo.Context) error {
	s, err := h.findSecret(c)
	if err != nil {
		return err
	}
	include, err := httpx.QueryBool(c, "includePlaceholder", true)
	if err != nil {
		return err
	}
	described := describeSecret(s)
	if !include {
		described.Placeholder = ""
	}
	return c.JSON(http.StatusOK, described)
}

func (h *Handlers) deleteSecret(c echo.Context) error {
	s, err := h.findSecret(c)
	if err != nil {
		return err
	}
	which := &directorypb.Secret{Tenant: s.Tenant, Name: s.Name, Id: s.Id}
	change := &directorypb.Change{Kind: &directorypb.Change_RemoveSecret{RemoveSecret: which}}
	if err := h.changeSecret(c, change); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (h *Handlers) listSecrets(c echo.Context) error {
	limit, after, err := httpx.ReadPage(c, httpx.MaxPage)
	if err != nil {
		return err
	}
	secrets := slices.DeleteFunc(h.secretsOf(c), func(s *directorypb.Secret) bool {
		return after != nil && oldestFirst(s, &directorypb.Secret{CreatedUnixMs: after.StartedUnixMs, Id: after.Id}) <= 0
	})
	return httpx.WritePage(c, secrets, limit, describeSecret)
}
