package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/transport/graceful"
	"skerry.dev/skerry/region/transport/relay"
)

// volumeToken names the key that it was given to. A volume can outlive any number of
// keys, so the token ends with that one.
func (g *gateway) volumeToken(volumeID, keyID string) string {
	return keyID + "." + g.token("volume/v1", volumeID+"/"+keyID)
}

// requireVolumeToken lets in a volume's token, as the key that it was given to.
func (g *gateway) requireVolumeToken(next echo.HandlerFunc) echo.HandlerFunc {
	return g.audited(func(c echo.Context) error {
		token, _ := strings.CutPrefix(c.Request().Header.Get(echo.HeaderAuthorization), "Bearer ")
		keyID, _, _ := strings.Cut(token, ".")
		directory := g.directory.Current()
		if !g.isVolumeToken(token, c.Param("id")) {
			return api.Errorf(http.StatusUnauthorized, "send this volume's token as \"Authorization: Bearer TOKEN\"; GET /volumes/{id} gives one")
		}
		if directory.Version == 0 {
			return errNoDirectory
		}
		for _, key := range directory.Keys {
			if key.Id != keyID {
				continue
			}
			if err := g.admit(c, key); err != nil {
				return err
			}
			return next(c)
		}
		return api.Errorf(http.StatusUnauthorized, "the API key that this token was given to has been revoked; connect to the volume with another")
	})
}

// volumeContent streams a call to the volume's home, which answers it.
func (g *gateway) volumeContent(c echo.Context) error {
	distrust(c.Response())
	relay.Serve(c.Response(), c.Request(), func() *api.Error {
		err := g.reachHome(c)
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
func (g *gateway) reachHome(c echo.Context) (err error) {
	id := c.Param("id")
	v, known := g.routes.volumes.Get(id)
	if !known {
		if v, err = g.askVolume(c); err != nil {
			return err
		}
		g.routes.volumes.Add(id, v)
	}
	for began, patience := time.Now(), nodeWait; ; time.Sleep(nodeRetry) {
		sent, err := g.callHome(c, v)
		isMoving := errors.Is(err, errNotHome)
		switch {
		case err == nil:
			return nil
		case isMoving && !relay.Repeatable(c.Request()):
			return api.Errorf(http.StatusServiceUnavailable, "the volume began to move, and nothing was changed; try again")
		case sent && c.Request().Method != http.MethodGet, !relay.Repeatable(c.Request()):
			g.routes.volumes.Remove(id)
			return api.Errorf(http.StatusServiceUnavailable, "the connection to the volume's node, %s, was lost (%v); the call may have taken effect", v.Node, err)
		case isMoving, errors.Is(err, graceful.ErrStopping):
			patience = moveWait
		}

		fresh, askErr := g.askHomeAgain(c)
		if refusal, ok := errors.AsType[*api.Error](askErr); ok && refusal.Code == http.StatusNotFound {
			g.routes.volumes.Remove(id)
			return askErr
		}
		hasMoved := askErr == nil && fresh.Epoch != v.Epoch
		if askErr == nil { // its address may be new, too
			v = fresh
			g.routes.volumes.Add(id, v)
		}
		switch {
		case c.Request().Context().Err() == nil && (hasMoved || time.Since(began) < patience):
		case isMoving:
			return api.Errorf(http.StatusServiceUnavailable,
				"the volume is not ready on its node, %s; try again. `skerry status` says what it waits for", v.Node)
		default:
			return api.Errorf(http.StatusServiceUnavailable,
				"the volume's node, %s, is unreachable; try again. If it stays away, the volume comes back from its copy", v.Node)
		}
	}
}

// askHomeAgain does not wait long for the region, since the old home may be about to answer.
func (g *gateway) askHomeAgain(c echo.Context) (*volumepb.Volume, error) {
	_, v, err := callAbout(g, c, subject{"volume", c.Param("id"), time.Second}, refOf(c), schedulerpb.SchedulerClient.GetVolume)
	return v, err
}

func (g *gateway) callHome(c echo.Context, v *volumepb.Volume) (sent bool, _ error) {
	region, _ := ids.BirthRegion(v.Id)
	node := g.routes.node(&route{Region: region, Node: v.Node, Address: v.Address})
	ctx, conn, stop := node.watch(c.Request().Context())
	defer stop()
	req := relay.Request(ctx, c.Request(), "https", v.Address)
	relay.AskFirst(req)
	req.Header.Del(echo.HeaderAuthorization)
	req.Header.Set(volumepb.HeaderVolume, v.Id)
	resp, err := node.transport.RoundTrip(req) //nolint:bodyclose // Respond closes it
	if err != nil {
		return conn.Load() != nil && !errors.Is(err, graceful.ErrStopping), cmp.Or(context.Cause(ctx), err)
	}
	if resp.StatusCode == http.StatusMisdirectedRequest {
		resp.Body.Close()
		return false, errNotHome
	}
	relay.Respond(c.Response(), resp)
	return true, nil
}
