package tools

import (
	"net/http"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/proto/api"
)

// ServeResult is the cellapi.Handler of api.ToolResultPath.
func (p *Pending) ServeResult(w http.ResponseWriter, r *http.Request) error {
	var result api.ToolResult
	if err := cellapi.ReadJSON(w, r, &result); err != nil {
		return err
	}
	switch {
	case result.ID == "":
		return cellapi.Refuse(http.StatusBadRequest, "id is required")
	case result.Error != nil && len(result.Result) > 0 && string(result.Result) != "null":
		return cellapi.Refuse(http.StatusBadRequest, "give result or error, not both")
	case len(result.Result) > api.MaxToolValueBytes:
		return cellapi.Refuse(http.StatusRequestEntityTooLarge,
			"the result is over %d MiB; answer with an error, or upload it as a file", api.MaxToolValueBytes>>20)
	case !p.answer(result):
		return cellapi.Refuse(http.StatusGone,
			"no call %.100q is waiting: it has been answered or has timed out, or its cell has ended", result.ID)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
