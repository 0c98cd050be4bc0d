package history

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// askNode returns what a node remembers of a sandbox, or nil.
func askNode[Item any](
	ctx context.Context, nodes *nodeclient.Pool, to *router.Route, id, path string,
) (items []Item, _ error) {
	ctx, cancel := context.WithTimeout(ctx, nodeclient.QuietWait)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+to.Address+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set(nodepb.HeaderSandbox, id)
	resp, err := nodes.Get(nodeclient.NodeOf(to)).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(&items)
		return items, err
	case http.StatusNotFound:
		return nil, nil
	}
	return nil, fmt.Errorf("it answered %s", resp.Status)
}

// readHistory asks the node where the sandbox in the request's path runs, or last ran.
func readHistory[Item any](h *Handlers, c echo.Context, path string) ([]Item, error) {
	_, to, err := calls.Sandbox(c, h.Router, calls.Ref(c), schedulerpb.SchedulerClient.LastRoute)
	if err != nil {
		return nil, err
	}
	items, err := askNode[Item](c.Request().Context(), h.Nodes, to, c.Param("id"), path)
	switch {
	case items != nil && err == nil:
		return items, nil
	case to.Epoch != 0 && err != nil:
		return nil, api.Errorf(http.StatusServiceUnavailable, "the sandbox's node, %s, is unreachable; try again", to.Node)
	case to.Epoch == 0 && !to.Paused: // all that is left of it is why it has ended
		_, err = calls.GetSandbox(c, h.Router)
		return []Item{}, err
	}
	return []Item{}, nil
}
