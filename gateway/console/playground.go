package console

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/transport/relay"
)

// The gateway itself moves the playground's snapshots, since the page is never given a sandbox's token.

// isolateSeconds is the life of an isolate that the playground has sent.
const isolateSeconds = 15 * 60

func (h *Handlers) importIsolate(starter Starter) echo.HandlerFunc {
	return func(c echo.Context) error {
		if tenant := auth.TenantOf(c); h.Directory.Current().Tenants[tenant] == nil { // the operator has typed it
			return api.Errorf(http.StatusNotFound, "there is no tenant %q", tenant)
		}
		body := api.NewSandbox{
			TemplateID:          api.TemplateIsolateJS,
			Timeout:             new(int64(isolateSeconds)),
			AllowInternetAccess: new(false), // as in the playground
		}
		id, err := starter.CreateFilled(c, body, func(id string) error {
			resp, err := h.callSnapshot(c, id, http.MethodPut, c.Request().Body)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		})
		if err != nil {
			return err
		}
		return c.JSON(http.StatusCreated, api.ForkedSandbox{SandboxID: id})
	}
}

// exportIsolate is a POST, so that the audit log has it.
func (h *Handlers) exportIsolate(c echo.Context) error {
	sandbox, err := calls.GetSandbox(c, h.Router) // which only its owner finds
	if err != nil {
		return err
	}
	resp, err := h.callSnapshot(c, sandbox.Id, http.MethodGet, http.NoBody)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	relay.Respond(c.Response(), resp)
	return nil
}

// callSnapshot returns a response only if it is a success.
func (h *Handlers) callSnapshot(c echo.Context, id, method string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(c.Request().Context(), method, "http://self"+api.IsolateSnapshotPath, body)
	if err != nil {
		return nil, err
	}
	if body != http.NoBody {
		req.ContentLength = c.Request().ContentLength
	}
	resp, err := daemonLink{self: h.Self(c.Request()), id: id, token: h.Tokens.Access(id)}.Do(req)
	if err != nil || resp.StatusCode < http.StatusMultipleChoices {
		return resp, err
	}
	defer resp.Body.Close()
	refusal := &api.Error{Message: resp.Status}
	_ = json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(refusal) // without it, the status says enough
	refusal.Code = resp.StatusCode
	return nil, refusal
}
