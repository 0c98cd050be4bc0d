package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/console/terminal"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
)

// The gateway itself is the client of a console's terminal. So a sandbox's token never
// reaches the page, and the terminal ends with the key that has opened it.

const (
	// maxTerminals is for each tenant at one gateway, and again for the operator.
	maxTerminals = 32
	// actionOpenTerminal is in the audit log before the shell starts. The route follows when it has ended.
	actionOpenTerminal = "OPEN terminal"
)

var (
	errRevoked      = errors.New("the key has been revoked")
	errGatewayStops = api.Errorf(http.StatusServiceUnavailable, "the gateway is stopping; open the terminal again")
)

// terminals are those that are open. An http.Server does not know of them.
type terminals struct {
	mu      sync.Mutex
	open    map[*openTerminal]bool
	closed  bool
	closing sync.WaitGroup
}

type openTerminal struct {
	user   string // a tenant, or "" for the operator
	cancel context.CancelCauseFunc
}

func (ts *terminals) add(t *openTerminal) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	count := 0
	for other := range ts.open {
		if other.user == t.user {
			count++
		}
	}
	if ts.closed {
		return errGatewayStops
	}
	if count >= maxTerminals {
		return api.Errorf(http.StatusTooManyRequests, "%d terminals are open at this gateway; close one", maxTerminals)
	}
	if ts.open == nil {
		ts.open = map[*openTerminal]bool{}
	}
	ts.open[t] = true
	ts.closing.Add(1)
	return nil
}

func (ts *terminals) remove(t *openTerminal) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.open, t)
	ts.closing.Done()
}

func (ts *terminals) closeAll() {
	ts.mu.Lock()
	ts.closed = true
	for t := range ts.open {
		t.cancel(errGatewayStops)
	}
	ts.mu.Unlock()
	ts.closing.Wait()
}

// acceptKeyAsProtocol takes a key in the one header that a page can set for a WebSocket.
func acceptKeyAsProtocol(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		header := c.Request().Header
		for offered := range strings.SplitSeq(header.Get("Sec-WebSocket-Protocol"), ",") {
			if key, ok := strings.CutPrefix(strings.TrimSpace(offered), api.TerminalKeyPrefix); ok {
				header.Set(api.HeaderAPIKey, key)
			}
		}
		return next(c)
	}
}

func (h *Handlers) terminal(c echo.Context) error {
	// No cookie opens a terminal, so the origin proves nothing; and a proxy may have changed the host.
	options := &websocket.AcceptOptions{Subprotocols: []string{api.TerminalProtocol}, InsecureSkipVerify: true}
	socket, err := websocket.Accept(c.Response(), c.Request(), options)
	if err != nil {
		return nil // it has answered
	}
	// A page is not told why a handshake has failed, so refusals come after it.
	refusal := h.runTerminal(c, socket)
	if visible, ok := errors.AsType[*api.Error](refusal); ok {
		c.Response().Status = visible.Code // for the audit log
		terminal.End(socket, visible)
	} else if refusal != nil {
		h.Logger.Error("opening a terminal", "error", refusal)
		c.Response().Status = http.StatusInternalServerError
		terminal.End(socket, errors.New("internal error; the gateway's log has the cause"))
	}
	return nil
}

// runTerminal returns an error only if it has left the socket alone.
func (h *Handlers) runTerminal(c echo.Context, socket *websocket.Conn) error {
	r := c.Request()
	who := auth.CallerOf(c)
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(r.Context()))
	defer cancel(nil)
	open := &openTerminal{user: who.Tenant, cancel: cancel}
	if who.Scope == api.ScopeOperator {
		open.user = ""
	}
	if err := h.terminals.add(open); err != nil {
		return err
	}
	defer h.terminals.remove(open)

	sandbox, err := calls.GetSandbox(c, h.Router)
	if err != nil {
		return err
	}
	if sandbox.Asleep() {
		return api.Errorf(http.StatusConflict, "%s", httpx.PausedReason)
	}
	opening := api.AuditEvent{
		Time: time.Now().UTC(), Tenant: who.Tenant, KeyID: who.KeyID, Scope: who.Scope, Client: h.ClientIP(r),
		Action: actionOpenTerminal, Target: sandbox.Id, Status: http.StatusSwitchingProtocols,
	}
	if err := h.Audit.Write(opening); err != nil {
		return fmt.Errorf("writing the audit log: %w", err)
	}
	var watching sync.WaitGroup
	if who.Scope != api.ScopeOperator {
		keyHash := api.HashKey(r.Header.Get(api.HeaderAPIKey))
		watching.Go(func() { h.awaitRevocation(ctx, keyHash, cancel) })
	}
	link := daemonLink{self: h.Self(r), id: sandbox.Id, token: h.Tokens.Access(sandbox.Id)}
	terminal.Serve(ctx, socket, terminal.Guest{
		Processes: processpb.NewProcessClient(link, "http://self", terminal.ClientOption),
		Runs: func(ctx context.Context) bool {
			route, _, err := h.Router.AskRoute(ctx, sandbox.Id)
			return err == nil && !route.Paused
		},
	})
	cancel(nil)
	watching.Wait()
	return nil
}

// awaitRevocation cancels a terminal once its key is revoked, and returns when ctx ends.
func (h *Handlers) awaitRevocation(ctx context.Context, keyHash string, cancel context.CancelCauseFunc) {
	for {
		changed := h.Directory.SettingsChanged()
		if h.Directory.Current().Keys[keyHash] == nil {
			cancel(errRevoked)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// A daemonLink is a connect.HTTPClient that calls into one sandbox.
type daemonLink struct {
	self      http.RoundTripper
	id, token string
}

func (l daemonLink) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set(api.HeaderSandboxID, l.id)
	r.Header.Set(api.HeaderAccessToken, l.token)
	return l.self.RoundTrip(r)
}
