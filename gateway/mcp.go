package gateway

import (
	"net/http"
	"strings"
	"sync"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
)

// maxMCPRequests is how many one tenant has in flight, since each holds a message in memory.
const maxMCPRequests = 256

// An MCPHandler answers a request whose key has been checked. Its own calls go through
// self, to this gateway's routes, as those of the same client. After an error it has written nothing.
type MCPHandler func(w http.ResponseWriter, r *http.Request, key string, self http.RoundTripper) error

func (g *gateway) routeMCP(e *echo.Echo) {
	serve := g.serveMCP(&inFlight{counts: map[string]int{}})
	e.POST("/mcp", serve, acceptBearer, g.requireKey)
	e.DELETE("/mcp", serve, acceptBearer, g.requireKey)
	// Clients ask for a stream of the server's own, and take this for a no.
	e.GET("/mcp", func(c echo.Context) error {
		c.Response().Header().Set(echo.HeaderAllow, "POST, DELETE")
		return api.Errorf(http.StatusMethodNotAllowed, "this is MCP's streamable HTTP transport; send messages by POST")
	}, acceptBearer, g.requireKey)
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

func (g *gateway) serveMCP(requests *inFlight) echo.HandlerFunc {
	return func(c echo.Context) error {
		if g.cfg.MCP == nil {
			return unsupported("MCP")
		}
		r, tenant := c.Request(), tenantOf(c)
		defer requests.add(tenant, -1)
		if requests.add(tenant, 1) > maxMCPRequests {
			return api.Errorf(http.StatusTooManyRequests, "tenant %s has %d MCP requests in flight at this gateway; wait for some to end", tenant, maxMCPRequests)
		}
		return g.cfg.MCP(c.Response(), r, r.Header.Get(api.HeaderAPIKey), g.self.as(r))
	}
}

// inFlight counts requests by tenant.
type inFlight struct {
	mu     sync.Mutex
	counts map[string]int
}

func (f *inFlight) add(tenant string, n int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts[tenant] += n
	return f.counts[tenant]
}
