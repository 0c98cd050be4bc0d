package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/networkpb"
)

const (
	maxSecretBytes         = 8 << 10
	maxSecretMetadataKeys  = 32
	maxSecretMetadataBytes = 8 << 10
	secretIDPrefix         = "sec_"
)

// plainName is that of a secret, a template or a tag.
var plainName = regexp.MustCompile(`^[a-z0-9_][a-z0-9._-]{0,127}$`)

func describeSecret(s *directorypb.Secret) api.Secret {
	d := api.Secret{
		SecretID: s.Id, Name: s.Name, CurrentVersion: s.Version, Metadata: map[string]string{},
		CreatedAt: time.UnixMilli(s.CreatedUnixMs).UTC(), UpdatedAt: time.UnixMilli(s.UpdatedUnixMs).UTC(),
		Placeholder: networkpb.Placeholder{Name: s.Name}.String(),
	}
	maps.Copy(d.Metadata, s.Metadata)
	return d
}

// secretsOf returns the caller's, oldest first.
func (g *gateway) secretsOf(c echo.Context) (secrets []*directorypb.Secret) {
	for _, s := range g.directory.Current().Secrets {
		if s.Tenant == tenantOf(c) {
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
func (g *gateway) findSecret(c echo.Context) (*directorypb.Secret, error) {
	idOrName := pathID(c)
	for _, s := range g.secretsOf(c) {
		if s.Id == idOrName || s.Name == strings.ToLower(idOrName) {
			return s, nil
		}
	}
	return nil, api.Errorf(http.StatusNotFound, "secret %.80q was not found", idOrName)
}

// seal is for a value that only schedulers, and the node of a sandbox that uses it, may read.
func (g *gateway) seal(use, value string) ([]byte, error) {
	sealed, err := g.cfg.Credentials.Seal(use, value)
	if err != nil {
		return nil, api.Errorf(http.StatusNotImplemented, "this gateway cannot take secrets: %v", err)
	}
	return sealed, nil
}

// sealSecret checks a body, and returns its value and metadata as a secret of that name.
func (g *gateway) sealSecret(c echo.Context, name string, body api.NewSecret) (_ *directorypb.Secret, err error) {
	switch {
	case body.RandomizedPlaceholder:
		return nil, unsupported("randomized placeholders")
	case body.Value == "" || len(body.Value) > maxSecretBytes:
		return nil, badRequest("value must have 1 to %d bytes", maxSecretBytes)
	}
	if err := checkSize("metadata", body.Metadata, maxSecretMetadataKeys, maxSecretMetadataBytes); err != nil {
		return nil, err
	}
	s := &directorypb.Secret{Tenant: tenantOf(c), Name: name, Metadata: body.Metadata, UpdatedUnixMs: time.Now().UnixMilli()}
	s.Sealed, err = g.seal(networkpb.SecretUse(s.Tenant, name), body.Value)
	return s, err
}

// changeSecret returns once the sandboxes that can be reached have the change.
func (g *gateway) changeSecret(c echo.Context, change *directorypb.Change) error {
	err := g.change(c, change)
	if err == nil {
		g.spread(c, tenantOf(c))
	}
	return err
}

func (g *gateway) createSecret(c echo.Context) error {
	var body api.NewSecret
	if err := readJSON(c, &body); err != nil {
		return err
	}
	name := strings.ToLower(body.Name)
	if !plainName.MatchString(name) || strings.HasPrefix(name, secretIDPrefix) {
		return badRequest("a secret's name is 1 to 128 letters, digits and ._- that do not start with %s, a dot or a hyphen", secretIDPrefix)
	}
	s, err := g.sealSecret(c, name, body)
	if err != nil {
		return err
	}
	s.Id, s.Version, s.CreatedUnixMs = secretIDPrefix+ids.Random(), 1, s.UpdatedUnixMs
	if err := g.changeSecret(c, &directorypb.Change{Kind: &directorypb.Change_AddSecret{AddSecret: s}}); err != nil {
		return err
	}
	auditOf(c).Target, auditOf(c).Created = name, []string{s.Id}
	return c.JSON(http.StatusCreated, describeSecret(s))
}

func (g *gateway) updateSecret(c echo.Context) error {
	var body api.NewSecret
	if err := readJSON(c, &body); err != nil {
		return err
	}
	old, err := g.findSecret(c)
	if err != nil {
		return err
	}
	if body.Name != "" && strings.ToLower(body.Name) != old.Name {
		return badRequest("a secret cannot be renamed")
	}
	s, err := g.sealSecret(c, old.Name, body)
	if err != nil {
		return err
	}
	s.Id = old.Id
	update := &directorypb.UpdateSecret{Secret: s, KeepMetadata: body.Metadata == nil}
	if err := g.changeSecret(c, &directorypb.Change{Kind: &directorypb.Change_UpdateSecret{UpdateSecret: update}}); err != nil {
		return err
	}
	return g.getSecret(c)
}

func (g *gateway) getSecret(c echo.Context) error {
	s, err := g.findSecret(c)
	if err != nil {
		return err
	}
	described := describeSecret(s)
	if include, err := strconv.ParseBool(cmp.Or(c.QueryParam("includePlaceholder"), "true")); err != nil {
		return badRequest("includePlaceholder must be true or false")
	} else if !include {
		described.Placeholder = ""
	}
	return c.JSON(http.StatusOK, described)
}

func (g *gateway) deleteSecret(c echo.Context) error {
	s, err := g.findSecret(c)
	if err != nil {
		return err
	}
	which := &directorypb.Secret{Tenant: s.Tenant, Name: s.Name, Id: s.Id}
	if err := g.changeSecret(c, &directorypb.Change{Kind: &directorypb.Change_RemoveSecret{RemoveSecret: which}}); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (g *gateway) listSecrets(c echo.Context) error {
	limit, after, err := readPage(c, maxPageV2)
	if err != nil {
		return err
	}
	secrets := slices.DeleteFunc(g.secretsOf(c), func(s *directorypb.Secret) bool {
		return after != nil && oldestFirst(s, &directorypb.Secret{CreatedUnixMs: after.StartedUnixMs, Id: after.Id}) <= 0
	})
	return writePage(c, secrets, limit, describeSecret)
}
