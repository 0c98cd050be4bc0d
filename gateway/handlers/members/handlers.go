// Package members serves the operator's routes for the processes that make up a deployment:
// letting them join, listing and removing them, rotating their keys, and asking whether one more
// can safely be stopped.
package members

import (
	"context"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
)

// A Directory says who belongs.
type Directory interface {
	Current() *directorypb.Directory
	// Await returns once Current has at least that version.
	Await(ctx context.Context, version uint64) error
	// Registry asks the federation for the members that have joined, and the open invitations.
	Registry(context.Context) (*joinpb.Registry, error)
	calls.Federation
}

// Handlers serves the routes.
type Handlers struct {
	Router      *router.Router
	Directory   Directory
	Credentials *identity.Credentials
	// Connect is for calls to single schedulers, whether or not they lead.
	Connect identity.Connector
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.GET("/admin/settled", h.settled, guard.RequireOperator)
	e.POST("/admin/join-tokens", h.createJoinToken, guard.RequireOperator)
	e.GET("/admin/join-tokens", h.listJoinTokens, guard.RequireOperator)
	e.DELETE("/admin/join-tokens/:id", h.revokeJoinToken, guard.RequireOperator)
	e.POST("/admin/credentials/rotate", h.rotate, guard.RequireOperator)
	e.GET("/admin/members", h.listMembers, guard.RequireOperator)
	e.DELETE("/admin/members/:id", h.removeMember, guard.RequireOperator)
	e.DELETE("/admin/regions/:id", h.removeRegion, guard.RequireOperator)
}
