package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	uploadToken = "upload/v1"
	// uploadTimeout is how long a link is valid, and how long its upload may take.
	uploadTimeout = time.Hour
)

func (g *gateway) signUpload(name, hash string, query url.Values) string {
	return g.token(uploadToken, uploadSubject(name, hash, query))
}

func uploadSubject(name, hash string, query url.Values) string {
	return fmt.Sprintf("%q", []string{name, hash, query.Get("tenant"), query.Get("build"), query.Get("expires")})
}

func (g *gateway) isSignedUpload(name, hash string, query url.Values) bool {
	keys := g.cfg.Credentials.RecentTokenKeys(uploadTimeout)
	return isTokenUnder(keys, query.Get("signature"), uploadToken, uploadSubject(name, hash, query))
}

func filesPath(tenant, hash string) string { return buildpb.FilesPath + tenant + "/" + hash }

// getUploadLink names no build, so it is for the last that waits. A template's builds go to
// the same node.
func (g *gateway) getUploadLink(c echo.Context) error {
	t, _, err := g.findOwnTemplate(c, pathID(c))
	hash := c.Param("hash")
	if err != nil {
		return err
	}
	if err := buildpb.CheckHash(hash); err != nil {
		return badRequest("%v", err)
	}
	var b *directorypb.Build
	for _, b = range slices.Backward(t.Builds) {
		if b.State == directorypb.Build_STATE_WAITING {
			break
		}
	}
	if b.State != directorypb.Build_STATE_WAITING {
		return api.Errorf(http.StatusConflict, "no build of template %s waits for files; request one first", t.Name)
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), callTimeout)
	defer cancel()
	_, err = g.askBuilder(ctx, b, http.MethodGet, filesPath(t.Tenant, hash), nil)
	if refusal, _ := errors.AsType[*api.Error](err); err != nil && (refusal == nil || refusal.Code != http.StatusNotFound) {
		return err
	}

	query := url.Values{"tenant": {t.Tenant}, "build": {b.Id}, "expires": {strconv.FormatInt(time.Now().Add(uploadTimeout).Unix(), 10)}}
	query.Set("signature", g.signUpload(t.Name, hash, query))
	origin := g.cfg.PublicURL
	if origin == g.cfg.OwnURL() { // the operator has given none
		origin = c.Scheme() + "://" + c.Request().Host
	}
	return c.JSON(http.StatusCreated, api.FileUpload{Present: err == nil, URL: fmt.Sprintf("%s/templates/%s/files/%s?%s", origin, t.Name, hash, query.Encode())})
}

// uploadFiles takes no key, since clients send none with it.
func (g *gateway) uploadFiles(c echo.Context) error {
	r, query, name, hash := c.Request(), c.QueryParams(), c.Param("id"), c.Param("hash")
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64) // it is signed
	b := g.directory.Current().OwnTemplate(query.Get("tenant"), name).Build(query.Get("build"))
	switch {
	case !g.isSignedUpload(name, hash, query) || time.Now().Unix() > expires:
		return api.Errorf(http.StatusUnauthorized, "the link is wrong or has expired; get another from GET %s", c.Path())
	case b == nil || b.Outcome != nil:
		return api.Errorf(http.StatusConflict, "the build that the link is for has ended")
	}
	ctx, cancel := context.WithTimeout(r.Context(), uploadTimeout)
	defer cancel()
	_ = http.NewResponseController(c.Response().Writer).SetReadDeadline(time.Now().Add(uploadTimeout))
	if _, err := g.askBuilder(ctx, b, http.MethodPut, filesPath(query.Get("tenant"), hash), io.NopCloser(r.Body)); err != nil {
		return err
	}
	return c.NoContent(http.StatusOK)
}
