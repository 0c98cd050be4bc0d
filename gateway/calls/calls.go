// Package calls makes a handler's calls to the regions and the federation, in the name of the
// request's caller. It is the thin layer between echo and the router.
package calls

import (
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/directory"
)

// Ref names the caller's sandbox or volume whose ID is in the request's path.
func Ref(c echo.Context) *schedulerpb.Ref {
	return &schedulerpb.Ref{Tenant: auth.TenantOf(c), Id: c.Param("id")}
}

// Sandbox makes a call about the sandbox in the request's path, wherever that is.
func Sandbox[Req, Reply any](
	c echo.Context, r *router.Router, req *Req, method router.Method[Req, Reply],
) (*router.Region, *Reply, error) {
	about := router.Subject{Kind: router.KindSandbox, ID: c.Param("id"), Timeout: router.CallTimeout}
	return About(c, r, about, req, method)
}

// SandboxSlowly is Sandbox, for a call that moves a sandbox's memory.
func SandboxSlowly[Req, Reply any](
	c echo.Context, r *router.Router, req *Req, method router.Method[Req, Reply],
) (*router.Region, *Reply, error) {
	about := router.Subject{Kind: router.KindSandbox, ID: c.Param("id"), Timeout: router.SlowTimeout}
	return About(c, r, about, req, method)
}

// GetSandbox returns the record of the sandbox in the request's path.
func GetSandbox(c echo.Context, r *router.Router) (*schedulerpb.Sandbox, error) {
	_, sandbox, err := Sandbox(c, r, Ref(c), schedulerpb.SchedulerClient.Get)
	return sandbox, err
}

// About makes a call about any subject of the caller's.
func About[Req, Reply any](
	c echo.Context, r *router.Router, about router.Subject, req *Req, method router.Method[Req, Reply],
) (*router.Region, *Reply, error) {
	return router.Call(c.Request().Context(), r, auth.TenantOf(c), about, req, method)
}

// AskAll returns the answers of the caller's regions that give one, and names the others
// in a header. It fails only if none does.
func AskAll[Reply any](c echo.Context, r *router.Router, ask router.Question[Reply]) ([]Reply, error) {
	return AskAllOf(c, r, auth.TenantOf(c), ask)
}

// AskAllOf is AskAll, for the regions of a tenant that need not be the caller.
func AskAllOf[Reply any](c echo.Context, r *router.Router, tenant string, ask router.Question[Reply]) ([]Reply, error) {
	answers, missing, err := router.AskAll(c.Request().Context(), r, tenant, ask)
	httpx.AddMissing(c, missing...)
	return answers, err
}

// A Federation commits changes to the directory.
type Federation interface {
	Apply(context.Context, *directorypb.Change) error
}

// Change commits a change to the directory.
func Change(c echo.Context, federation Federation, change *directorypb.Change) error {
	return Apply(c.Request().Context(), federation, change)
}

// Apply is Change, for work that may outlast its request.
func Apply(ctx context.Context, federation Federation, change *directorypb.Change) error {
	if err := change.Validate(); err != nil {
		return httpx.BadRequest("%v", err)
	}
	err := federation.Apply(ctx, change)
	switch {
	case errors.Is(err, directory.ErrUnreachable):
		return api.Errorf(http.StatusServiceUnavailable, "%v", err)
	case connect.CodeOf(err) == connect.CodeFailedPrecondition: // the federation's errors have only codes
		return api.Errorf(http.StatusConflict, "%s", failure.Message(err))
	}
	return err
}

// CatchUp waits a moment for the regions to act on a change that concerns a tenant's sandboxes,
// or for "" anybody's. It names those that do not answer in a header.
func CatchUp(c echo.Context, r *router.Router, tenant string) {
	httpx.AddMissing(c, r.CatchUp(c.Request().Context(), tenant)...)
}
