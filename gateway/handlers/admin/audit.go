package admin

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
)

const maxAuditEvents = 10_000

func (h *Handlers) readAudit(c echo.Context) error {
	tenant, err := auth.TenantInView(c, c.QueryParam("tenant"))
	if err != nil {
		return err
	}
	limit, _, err := httpx.ReadPage(c, maxAuditEvents)
	if err != nil {
		return err
	}
	events, err := h.Audit.Read(tenant, limit)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, events)
}
