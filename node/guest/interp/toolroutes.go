package interp

import (
	"context"
	"net/http"
	"strings"

	"skerry.dev/skerry/node/guest/interp/tools"
	"skerry.dev/skerry/proto/api"
)

// The words that a tool cannot be called by.
const (
	pythonKeywords = `False None True and as assert async await break class continue def del elif else except
		finally for from global if import in is lambda nonlocal not or pass raise return try while with yield`
	javascriptKeywords = `Infinity NaN arguments await break case catch class const continue debugger default delete do
		else enum eval export extends false finally for function globalThis if implements import in instanceof
		interface let new null package private protected public return static super switch this throw true try
		typeof undefined var void while with yield`
)

// cellTools is what a cell needs in order to call its client.
type cellTools struct {
	set     *tools.Set
	pending *tools.Pending
	client  *stream
}

func checkTools(declared api.CellTools, lang *language) (*tools.Set, error) {
	if lang.keywords == "" {
		return nil, refuse(http.StatusBadRequest,
			"only cells in python, javascript and typescript can call tools, and this one is in %s", lang.name)
	}
	set, err := tools.NewSet(declared, strings.Fields(lang.keywords))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "%v", err)
	}
	return set, nil
}

// serve takes the calls that k's cell makes, until the server is closed.
func (t *cellTools) serve(ctx context.Context, k *kernel, user User) (*tools.Server, error) {
	return tools.Serve(ctx, t.set, t.pending, int(user.UID), func(call []byte) {
		k.output.drain() // what was printed before the call
		t.client.line(escapeNonASCII(call))
		t.client.flush()
	})
}

func (s *Service) answerTool(w http.ResponseWriter, r *http.Request) error {
	var result api.ToolResult
	if err := readJSON(w, r, &result); err != nil {
		return err
	}
	switch {
	case result.ID == "":
		return refuse(http.StatusBadRequest, "id is required")
	case result.Error != nil && len(result.Result) > 0 && string(result.Result) != "null":
		return refuse(http.StatusBadRequest, "give result or error, not both")
	case len(result.Result) > api.MaxToolValueBytes:
		return refuse(http.StatusRequestEntityTooLarge,
			"the result is over %d MiB; answer with an error, or upload it as a file", api.MaxToolValueBytes>>20)
	case !s.toolCalls.Answer(result):
		return refuse(http.StatusGone,
			"no call %.100q is waiting: it has been answered or has timed out, or its cell has ended", result.ID)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
