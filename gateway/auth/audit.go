package auth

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
	// refusalsPerSecond is how many requests are logged that anybody could send without end.
	refusalsPerSecond = 10

	auditKey = "audit"
)

// An AuditLog records who did what.
type AuditLog interface {
	Write(api.AuditEvent) error
}

// AuditOf returns the request's event, for its handler to add to.
func AuditOf(c echo.Context) *api.AuditEvent { return c.Get(auditKey).(*api.AuditEvent) }

// audited logs every change, every refusal, and every read that gives out tokens.
func (g *Guard) audited(next echo.HandlerFunc) echo.HandlerFunc {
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

func (g *Guard) writeAudit(c echo.Context, event *api.AuditEvent) {
	r := c.Request()
	who, _ := c.Get(callerKey).(Caller)
	telemetry.Note(r.Context(), "tenant", who.Tenant)
	telemetry.Note(r.Context(), "key_id", who.KeyID)
	isRead := r.Method == http.MethodGet && event.Status == http.StatusOK
	if isRead && c.Path() != "/sandboxes/:id" {
		return
	}
	mayBeFlood := who.Scope == "" || who.throttled
	if mayBeFlood && !g.refusals.Allow() {
		return
	}
	event.Time = time.Now().UTC()
	event.Client = g.cfg.ClientIP(r)
	event.Action = fmt.Sprintf("%.20s %s", r.Method, c.Path())
	event.Tenant = cmp.Or(who.Tenant, event.Tenant)
	event.KeyID = who.KeyID
	event.Scope = who.Scope
	event.RequestID = telemetry.RequestID(r.Context())
	// Somebody may put a key where its ID belongs.
	id := c.Param("id")
	mayBeKey := strings.Contains(id, "e2b_") || strings.Contains(id, "skerry_admin_")
	if event.Target == "" && !mayBeKey {
		event.Target = fmt.Sprintf("%.128s", id)
	}
	if !ids.IsSandbox(event.Target) {
		telemetry.Note(r.Context(), "target", telemetry.Redact(event.Target))
	}
	if err := g.cfg.Audit.Write(*event); err != nil {
		g.cfg.Logger.Error("writing the audit log", "error", err, "request_id", event.RequestID,
			"action", event.Action, "tenant", event.Tenant, "key", event.KeyID, "target", event.Target)
	}
}
