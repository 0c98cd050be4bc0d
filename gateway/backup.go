package gateway

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/restore"
	"skerry.dev/skerry/proto/api"
)

// backupTimeout bounds a backup, and each step of a restore.
const backupTimeout = 30 * time.Minute

func (g *gateway) routeBackups(e *echo.Echo) {
	e.POST("/admin/backup", g.backUp, g.requireOperator)
	e.POST("/admin/restore", g.restore, g.requireOperator)
	e.POST("/admin/restore/finish", g.finishRestore, g.requireOperator)
}

func (g *gateway) deployment() restore.Deployment {
	return restore.Deployment{Credentials: g.cfg.Credentials, Directory: g.directory.Current(), Voters: g.cfg.Federation}
}

// readSwitches fills in the query's parameters that are true or false, by their names.
func readSwitches(c echo.Context, switches map[string]*bool) (err error) {
	for name, value := range switches {
		if text := c.QueryParam(name); text != "" {
			if *value, err = strconv.ParseBool(text); err != nil {
				return badRequest("%s must be true or false, not %.40q", name, text)
			}
		}
	}
	return nil
}

func (g *gateway) backUp(c echo.Context) error {
	var partial bool
	if err := readSwitches(c, map[string]*bool{"partial": &partial}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), backupTimeout)
	defer cancel()
	return g.deployment().Save(ctx, c.Request().Header.Get(api.HeaderAPIKey), partial, func() io.Writer {
		c.Response().Header().Set(echo.HeaderContentType, echo.MIMEOctetStream)
		return c.Response()
	})
}

func (g *gateway) restore(c echo.Context) error {
	var opts api.RestoreOptions
	err := readSwitches(c, map[string]*bool{"federation": &opts.Federation, "revokedKeys": &opts.RevokedKeys, "hold": &opts.Hold, "dryRun": &opts.DryRun})
	if err != nil {
		return err
	}
	for _, list := range c.QueryParams()["regions"] {
		for name := range strings.SplitSeq(list, ",") {
			name = api.RegionName(name)
			if name == "" {
				return badRequest("regions must be names with commas between them")
			}
			opts.Regions = append(opts.Regions, name)
		}
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), backupTimeout)
	defer cancel()
	result, err := g.deployment().Restore(ctx, c.Request().Body, c.Request().Header.Get(api.HeaderAPIKey), opts)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, result)
}

func (g *gateway) finishRestore(c echo.Context) error {
	var body api.FinishRestore
	if err := readJSON(c, &body); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), backupTimeout)
	defer cancel()
	result, err := g.deployment().Finish(ctx, body)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, result)
}
