package templates

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
)

// uploadTimeout is how long a link is valid, and how long its upload may take.
const uploadTimeout = time.Hour

// uploadSubject is what a link's signature covers.
func uploadSubject(name, hash string, query url.Values) string {
	return fmt.Sprintf("%q", []string{name, hash, query.Get("tenant"), query.Get("build"), query.Get("expires")})
}

func filesPath(tenant, hash string) string { return buildpb.FilesPath + tenant + "/" + hash }

// getUploadLink names no build, so it is for the last that waits. A template's builds go to
// the same node.
func (h *Handlers) getUploadLink(c echo.Context) error {
	t, _, err := h.findOwnTemplate(c, httpx.PathID(c))
	if err != nil {
		return err
	}
	hash := c.Param("hash")
	if err := buildpb.CheckHash(hash); err != nil {
		return httpx.BadRequest("%v", err)
	}
	b := lastWaiting(t.OwnTemplate)
	if b == nil {
		return api.Errorf(http.StatusConflict, "no build of template %s waits for files; request one first", t.Name)
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), router.CallTimeout)
	defer cancel()
	_, err = h.askBuilder(ctx, b, http.MethodGet, filesPath(t.Tenant, hash), nil)
	isPresent := err == nil
	if !isPresent && !httpx.HasStatus(err, http.StatusNotFound) {
		return err
	}

	expires := strconv.FormatInt(time.Now().Add(uploadTimeout).Unix(), 10)
	query := url.Values{"tenant": {t.Tenant}, "build": {b.Id}, "expires": {expires}}
	query.Set("signature", h.Tokens.Upload(uploadSubject(t.Name, hash, query)))
	origin := cmp.Or(h.UploadOrigin, c.Scheme()+"://"+c.Request().Host)
	link := fmt.Sprintf("%s/templates/%s/files/%s?%s", origin, t.Name, hash, query.Encode())
	return c.JSON(http.StatusCreated, api.FileUpload{Present: isPresent, URL: link})
}

// lastWaiting returns nil if no build waits to be started.
func lastWaiting(t *directorypb.OwnTemplate) *directorypb.Build {
	for _, b := range slices.Backward(t.GetBuilds()) {
		if b.State == directorypb.Build_STATE_WAITING {
			return b
		}
	}
	return nil
}

// uploadFiles takes no key, since clients send none with it.
func (h *Handlers) uploadFiles(c echo.Context) error {
	r := c.Request()
	query := c.QueryParams()
	name := c.Param("id")
	hash := c.Param("hash")
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64) // it is signed
	t := h.Directory.Templates().Get(query.Get("tenant"), name)
	b := t.Build(query.Get("build"))
	if b == nil || b.Outcome != nil { // it may have been another client's
		b = lastWaiting(t)
	}
	isSigned := h.Tokens.IsUpload(query.Get("signature"), uploadSubject(name, hash, query), uploadTimeout)
	switch {
	case !isSigned || time.Now().Unix() > expires:
		return api.Errorf(http.StatusUnauthorized, "the link is wrong or has expired; get another from GET %s", c.Path())
	case b == nil:
		return api.Errorf(http.StatusConflict, "the build that the link is for has ended")
	}
	ctx, cancel := context.WithTimeout(r.Context(), uploadTimeout)
	defer cancel()
	_ = http.NewResponseController(c.Response().Writer).SetReadDeadline(time.Now().Add(uploadTimeout))
	path := filesPath(query.Get("tenant"), hash)
	if _, err := h.askBuilder(ctx, b, http.MethodPut, path, io.NopCloser(r.Body)); err != nil {
		return err
	}
	return c.NoContent(http.StatusOK)
}
