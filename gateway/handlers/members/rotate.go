package members

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
)

// A rotation takes three steps, so that no member is shown a key before it accepts it. Any step
// may be the last: the next rotation then retires what this one has left.

const (
	// stepTimeout is how long a step waits for members that answer, and do not have it.
	stepTimeout = 10 * time.Second
	// stepGrace is for other gateways, which follow the directory and cannot be asked.
	stepGrace = 500 * time.Millisecond
	stepPoll  = 100 * time.Millisecond
)

func (h *Handlers) rotate(c echo.Context) error {
	var body api.NewRotation
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	ctx := c.Request().Context()
	transport := h.Connect(identity.ID{Role: identity.Scheduler})
	defer transport.CloseIdleConnections()
	census := keyCensus{directory: h.Directory.Current, client: &http.Client{Transport: transport}}
	// An old scheduler would halt at the change, and an old node would drop out of gossip.
	if tooOld := census.take(ctx, 0).tooOld; len(tooOld) > 0 {
		return api.Errorf(http.StatusConflict, "%s cannot take new keys; upgrade or remove them first",
			strings.Join(tooOld, ", "))
	}
	d := h.Directory.Current()
	for _, removal := range d.Removals {
		if d.IsLeaving(removal) { // it may still get the federation's log
			return api.Errorf(http.StatusConflict,
				"%s has not left its Raft groups yet, and would learn the new keys; wait, or remove it with --force",
				cmp.Or(removal.Name, removal.Region))
		}
	}
	if err := h.depositFromVault(c); err != nil {
		return err
	}

	result := api.Rotation{Generation: h.Directory.Current().Keyring.Newest().Number + 1}
	for _, step := range []keyringpb.Rotation_Step{
		keyringpb.Rotation_STEP_ANNOUNCE, keyringpb.Rotation_STEP_USE, keyringpb.Rotation_STEP_RETIRE,
	} {
		rotation := &keyringpb.Rotation{
			Step:       step,
			Generation: &keyringpb.Generation{Number: result.Generation},
			NowUnixMs:  time.Now().UnixMilli(),
			Revoke:     body.RevokeTokens,
		}
		change := &directorypb.Change{Kind: &directorypb.Change_Rotate{Rotate: rotation}}
		if err := calls.Change(c, h.Directory, change); err != nil {
			return err
		}
		result.Behind = census.await(ctx, h.Credentials.Keys.Version())
	}
	result.SecretsLeft = h.awaitResealed(ctx)
	return c.JSON(http.StatusOK, result)
}

// depositFromVault does nothing where credentials are issued by hand.
func (h *Handlers) depositFromVault(c echo.Context) error {
	registry, err := h.registry(c)
	if err != nil || registry.Format == 0 {
		return err
	}
	vault, err := join.OpenVault(registry, c.Request().Header.Get(api.HeaderAPIKey))
	if err != nil {
		return err
	}
	return h.depositKeys(c, vault)
}

// awaitResealed returns how many secrets are still sealed for an earlier key.
func (h *Handlers) awaitResealed(ctx context.Context) int {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for {
		d := h.Directory.Current()
		left := 0
		for _, secret := range d.Secrets {
			if !h.Credentials.Keys.IsSealedForCurrentKey(secret.Sealed) {
				left++
			}
		}
		for _, webhook := range d.Webhooks {
			if !h.Credentials.Keys.IsSealedForCurrentKey(webhook.Sealed) {
				left++
			}
		}
		if left == 0 || h.Directory.Await(ctx, d.Version+1) != nil {
			return left
		}
	}
}
