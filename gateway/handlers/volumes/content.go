package volumes

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/transport/graceful"
	"skerry.dev/skerry/region/transport/relay"
)

// refreshTimeout is short, since the old home may be about to answer.
const refreshTimeout = time.Second

// volumeContent streams a call to the volume's home, which answers it.
func (h *Handlers) volumeContent(c echo.Context) error {
	httpx.Distrust(c.Response())
	relay.Serve(c.Response(), c.Request(), func() *api.Error {
		err := h.reachHome(c)
		if refusal, ok := errors.AsType[*api.Error](err); ok || err == nil {
			return refusal
		}
		return api.Errorf(http.StatusServiceUnavailable, "the volume could not be found: %v; try again", err)
	})
	return nil
}

// errNotHome is a node's answer about a volume that it does not serve now.
var errNotHome = errors.New("it does not serve the volume now")

// reachHome tries again only if the call has certainly had no effect. A home that is known
// needs no scheduler, since it says so when the volume has gone elsewhere.
func (h *Handlers) reachHome(c echo.Context) error {
	r := c.Request()
	id := c.Param("id")
	v, err := h.findHome(c)
	if err != nil {
		return err
	}
	began := time.Now()
	maxWait := nodeclient.QuietWait
	for {
		sent, err := h.callHome(c, v)
		isMoving := errors.Is(err, errNotHome)
		switch {
		case err == nil:
			return nil
		case isMoving && !relay.Repeatable(r):
			return api.Errorf(http.StatusServiceUnavailable, "the volume began to move, and nothing was changed; try again")
		case sent && r.Method != http.MethodGet, !relay.Repeatable(r):
			h.homes.Remove(id)
			return api.Errorf(http.StatusServiceUnavailable,
				"the connection to the volume's node, %s, was lost (%v); the call may have taken effect", v.Node, err)
		case isMoving, errors.Is(err, graceful.ErrStopping):
			maxWait = router.MoveWait
		}

		fresh, askErr := h.askVolume(c, refreshTimeout)
		if httpx.HasStatus(askErr, http.StatusNotFound) {
			h.homes.Remove(id)
			return askErr
		}
		hasMoved := askErr == nil && fresh.Epoch != v.Epoch
		if askErr == nil { // its address may be new, too
			v = fresh
			h.homes.Add(id, v)
		}
		isOverdue := !hasMoved && time.Since(began) >= maxWait
		if isOverdue || r.Context().Err() != nil {
			return giveUp(v.Node, isMoving)
		}
		time.Sleep(nodeclient.RetryPause)
	}
}

// findHome returns the volume in the path, from the cache if it can.
func (h *Handlers) findHome(c echo.Context) (*volumepb.Volume, error) {
	if v, ok := h.homes.Get(c.Param("id")); ok {
		return v, nil
	}
	v, err := h.askVolume(c, router.CallTimeout)
	if err == nil {
		h.homes.Add(c.Param("id"), v)
	}
	return v, err
}

func giveUp(node string, isMoving bool) error {
	if isMoving {
		return api.Errorf(http.StatusServiceUnavailable,
			"the volume is not ready on its node, %s; try again. `skerry status` says what it waits for", node)
	}
	return api.Errorf(http.StatusServiceUnavailable,
		"the volume's node, %s, is unreachable; try again. If it stays away, the volume comes back from its copy", node)
}

// callHome makes one attempt. After an error, sent says whether the call may have reached the volume.
func (h *Handlers) callHome(c echo.Context, v *volumepb.Volume) (sent bool, _ error) {
	region, _ := ids.BirthRegion(v.Id)
	node := h.Nodes.Get(nodeclient.Node{Region: region, Name: v.Node, Address: v.Address})
	ctx, watch := node.Watch(c.Request().Context(), false)
	defer watch.Stop()
	req := relay.Request(ctx, c.Request(), "https", v.Address)
	relay.AskFirst(req)
	req.Header.Del(echo.HeaderAuthorization)
	req.Header.Set(volumepb.HeaderVolume, v.Id)
	resp, err := node.RoundTrip(req) //nolint:bodyclose // Respond closes it
	if err != nil {
		return watch.Conn() != nil && !errors.Is(err, graceful.ErrStopping), cmp.Or(context.Cause(ctx), err)
	}
	if resp.StatusCode == http.StatusMisdirectedRequest {
		resp.Body.Close()
		return false, errNotHome
	}
	relay.Respond(c.Response(), resp)
	return true, nil
}
