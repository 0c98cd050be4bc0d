package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/telemetry"
)

const (
	maxAuditEvents = 10_000
	// refusalsPerSecond is how many requests are logged that anybody could send without end.
	refusalsPerSecond = 10

	auditKey = "audit"
)

// auditOf returns the request's event, for its handler to add to.
func auditOf(c echo.Context) *api.AuditEvent { return c.Get(auditKey).(*api.AuditEvent) }

// audited logs every change, every refusal, and every read that gives out tokens.
func (g *gateway) audited(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		event := &api.AuditEvent{Status: telemetry.StatusLeft}
		c.Set(auditKey, event)
		defer g.writeAudit(c, event)
		if err := next(c); err != nil {
			c.Error(err)
		}
		if c.Response().Committed {
			event.Status = c.Response().Status
		}
		return nil
	}
}

func (g *gateway) writeAudit(c echo.Context, event *api.AuditEvent) {
	r := c.Request()
	who, _ := c.Get(callerKey).(caller)
	telemetry.Note(r.Context(), "tenant", who.tenant)
	telemetry.Note(r.Context(), "key_id", who.keyID)
	switch {
	case r.Method == http.MethodGet && event.Status == http.StatusOK && c.Path() != "/sandboxes/:id":
		return
	case (who.scope == "" || who.throttled) && !g.refusals.Allow():
		return
	}
	event.Time, event.Client, event.Action = time.Now().UTC(), g.locator.clientIP(r), fmt.Sprintf("%.20s %s", r.Method, c.Path())
	event.Tenant, event.KeyID, event.Scope, event.RequestID = cmp.Or(who.tenant, event.Tenant), who.keyID, who.scope, telemetry.RequestID(r.Context())
	// Somebody may put a key where its ID belongs.
	if id := c.Param("id"); event.Target == "" && !strings.Contains(id, "e2b_") && !strings.Contains(id, "skerry_admin_") {
		event.Target = fmt.Sprintf("%.128s", id)
	}
	if !ids.IsSandbox(event.Target) {
		telemetry.Note(r.Context(), "target", telemetry.Redact(event.Target))
	}
	if err := g.audit.Write(*event); err != nil {
		g.cfg.Logger.Error("writing the audit log", "error", err, "request_id", event.RequestID, "action", event.Action, "tenant", event.Tenant, "key", event.KeyID, "target", event.Target)
	}
}

func (g *gateway) readAudit(c echo.Context) error {
	tenant, err := tenantInView(c, c.QueryParam("tenant"))
	if err != nil {
		return err
	}
	limit, _, err := readPage(c, maxAuditEvents)
	if err != nil {
		return err
	}
	events, err := g.audit.Read(tenant, limit)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, events)
}
