// Package backups serves the operator's routes for taking a backup and going back to one. The
// work is done by package restore.
package backups

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/restore"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
)

// backupTimeout bounds a backup, and each step of a restore.
const backupTimeout = 30 * time.Minute

// Handlers serves the routes.
type Handlers struct {
	Credentials *identity.Credentials
	Directory   func() *directorypb.Directory
	// Voters are asked if the directory lists none.
	Voters []*directorypb.Member
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.POST("/admin/backup", h.backUp, guard.RequireOperator)
	e.POST("/admin/restore", h.restore, guard.RequireOperator)
	e.POST("/admin/restore/finish", h.finishRestore, guard.RequireOperator)
}

func (h *Handlers) deployment() restore.Deployment {
	return restore.Deployment{Credentials: h.Credentials, Directory: h.Directory(), Voters: h.Voters}
}

// readSwitches fills in the query's parameters that are true or false, by their names.
func readSwitches(c echo.Context, switches map[string]*bool) (err error) {
	for name, value := range switches {
		if text := c.QueryParam(name); text != "" {
			if *value, err = strconv.ParseBool(text); err != nil {
				return httpx.BadRequest("%s must be true or false, not %.40q", name, text)
			}
		}
	}
	return nil
}

func (h *Handlers) backUp(c echo.Context) error {
	var partial bool
	if err := readSwitches(c, map[string]*bool{"partial": &partial}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), backupTimeout)
	defer cancel()
	return h.deployment().Save(ctx, c.Request().Header.Get(api.HeaderAPIKey), partial, func() io.Writer {
		c.Response().Header().Set(echo.HeaderContentType, echo.MIMEOctetStream)
		return c.Response()
	})
}

func (h *Handlers) restore(c echo.Context) error {
	var opts api.RestoreOptions
	err := readSwitches(c, map[string]*bool{
		"federation":  &opts.Federation,
		"revokedKeys": &opts.RevokedKeys,
		"hold":        &opts.Hold,
		"dryRun":      &opts.DryRun,
	})
	if err != nil {
		return err
	}
	for _, list := range c.QueryParams()["regions"] {
		for name := range strings.SplitSeq(list, ",") {
			name = api.RegionName(name)
			if name == "" {
				return httpx.BadRequest("regions must be names with commas between them")
			}
			opts.Regions = append(opts.Regions, name)
		}
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), backupTimeout)
	defer cancel()
	result, err := h.deployment().Restore(ctx, c.Request().Body, c.Request().Header.Get(api.HeaderAPIKey), opts)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, result)
}

func (h *Handlers) finishRestore(c echo.Context) error {
	var body api.FinishRestore
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), backupTimeout)
	defer cancel()
	result, err := h.deployment().Finish(ctx, body)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, result)
}
