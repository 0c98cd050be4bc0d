package sandboxes

import (
	"context"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// CreateFilled makes a sandbox for the request's tenant, keeps it only if fill succeeds, and returns its ID.
func (h *Handlers) CreateFilled(c echo.Context, body api.NewSandbox, fill func(id string) error) (string, error) {
	req, candidates, err := h.checkCreate(c, body)
	if err != nil {
		return "", err
	}
	made, err := h.Router.Create(c.Request().Context(), req, candidates)
	if err != nil {
		return "", err
	}
	id := made.Reply.Sandbox.Id
	auth.AuditOf(c).Target = req.TemplateId
	auth.AuditOf(c).Created = []string{id}
	if err := fill(id); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Request().Context()), router.CallTimeout)
		defer cancel()
		ref := &schedulerpb.Ref{Tenant: req.Tenant, Id: id}
		_, _, _ = router.Follow(ctx, h.Router, id, ref, schedulerpb.SchedulerClient.Delete) // or its timeout ends it
		h.Router.Routes.Forget(id)
		return "", err
	}
	return id, nil
}
