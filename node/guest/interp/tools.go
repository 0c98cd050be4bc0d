package interp

import (
	"context"
	"net/http"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
	"skerry.dev/skerry/node/guest/interp/toolsocket"
	"skerry.dev/skerry/proto/api"
)

// cellTools is what a cell needs in order to call its client.
type cellTools struct {
	set     *tools.Set
	pending *tools.Pending
	client  *cellapi.Stream
}

func checkTools(declared api.CellTools, lang *language) (*tools.Set, error) {
	if lang.keywords == "" {
		return nil, cellapi.Refuse(http.StatusBadRequest,
			"only cells in python, javascript and typescript can call tools, and this one is in %s", lang.name)
	}
	return tools.NewSet(declared, lang.keywords)
}

// serve takes the calls that k's cell makes, until the server is closed.
func (t *cellTools) serve(ctx context.Context, k *kernel, user User) (*toolsocket.Server, error) {
	return toolsocket.Serve(ctx, t.set, t.pending, int(user.UID), func(call []byte) {
		k.output.drain() // what was printed before the call
		t.client.Line(call)
		t.client.Flush()
	})
}
