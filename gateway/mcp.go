package gateway

import (
	"net/http"
	"strings"
	"sync"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
)

// maxMCPRequests is how many one tenant has in flight, since each keeps a message in memory.
const maxMCPRequests = 256

// An MCPHandler answers a request whose key has been checked. Its own calls go through
// self, to this gateway's routes, as those of the same client. After an error it has written nothing.
type MCPHandler func(w http.ResponseWriter, r *http.Request, key string, self http.RoundTripper) error

// mcpRoutes checks the requests for /mcp, and passes them to an MCPHandler.
type mcpRoutes struct {
	handler MCPHandler // nil if the gateway has none
	self    *selfLink

	mu       sync.Mutex
	inFlight map[string]int // by tenant
}

func (m *mcpRoutes) register(e *echo.Echo, guard *auth.Guard) {
	e.POST("/mcp", m.serve, acceptBearer, guard.RequireKey)
	e.DELETE("/mcp", m.serve, acceptBearer, guard.RequireKey)
	e.GET("/mcp", refuseMCPStream, acceptBearer, guard.RequireKey)
}

// refuseMCPStream answers a client that asks for a stream of the server's own, which it can do without.
func refuseMCPStream(c echo.Context) error {
	c.Response().Header().Set(echo.HeaderAllow, "POST, DELETE")
	return api.Errorf(http.StatusMethodNotAllowed, "this is MCP's streamable HTTP transport; send messages by POST")
}

// acceptBearer takes a key in the one header that all MCP clients can send.
func acceptBearer(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		header := c.Request().Header
		scheme, key, _ := strings.Cut(header.Get(echo.HeaderAuthorization), " ")
		if strings.EqualFold(scheme, "Bearer") && header.Get(api.HeaderAPIKey) == "" {
			header.Set(api.HeaderAPIKey, strings.TrimSpace(key))
		}
		return next(c)
	}
}

func (m *mcpRoutes) serve(c echo.Context) error {
	if m.handler == nil {
		return httpx.Unsupported("MCP")
	}
	r := c.Request()
	tenant := auth.TenantOf(c)
	defer m.count(tenant, -1)
	if m.count(tenant, 1) > maxMCPRequests {
		return api.Errorf(http.StatusTooManyRequests,
			"tenant %s has %d MCP requests in flight at this gateway; wait for some to end", tenant, maxMCPRequests)
	}
	return m.handler(c.Response(), r, r.Header.Get(api.HeaderAPIKey), m.self.as(r))
}

// count adds n to a tenant's requests in flight, and returns the sum.
func (m *mcpRoutes) count(tenant string, n int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight[tenant] += n
	return m.inFlight[tenant]
}
