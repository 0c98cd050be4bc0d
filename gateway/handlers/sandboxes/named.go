package sandboxes

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// createNamed answers 201 also with a sandbox that existed, since E2B's SDKs take no other status.
func (h *Handlers) createNamed(
	c echo.Context, req *schedulerpb.CreateRequest, candidates []*router.Region, began time.Time,
) (err error) {
	req.EnvDigest, err = h.digest(req.Env)
	if err != nil {
		return err
	}
	ctx := c.Request().Context()
	outcome, err := h.Names.Create(ctx, req, candidates)
	if err != nil {
		h.Metrics.countFailure(ctx, err)
		return err
	}
	if !outcome.Existed {
		return h.respondCreated(c, req, outcome.Created, began)
	}
	auth.AuditOf(c).Target = outcome.Reply.Sandbox.Id
	c.Response().Header().Set(api.HeaderExisted, "true")
	return h.respond(c, http.StatusCreated, outcome.Region, outcome.Reply.Sandbox)
}

// digest is keyed, since it is stored and envVars may have guessable secrets.
func (h *Handlers) digest(value any) ([]byte, error) {
	mac := hmac.New(sha256.New, h.DigestKey)
	err := json.NewEncoder(mac).Encode(value)
	return mac.Sum(nil), err
}
