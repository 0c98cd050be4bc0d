package proxy

import (
	"net/http"

	"skerry.dev/skerry/proto/api"
)

var errNoTools = api.Errorf(http.StatusNotImplemented,
	"this sandbox cannot call tools, and the cell has not run: it still has the daemon of the older release that "+
		"started it, or that took its snapshot. Create a new sandbox from a template, or pause this one with "+
		"memory=false and resume it, which keeps only its files")

// lacksTools reports whether a response is that of a daemon which has no route for a cell with
// tools. The interpreter's own refusals are JSON.
func lacksTools(path string, resp *http.Response) bool {
	return path == api.ToolCellPath && resp.StatusCode == http.StatusNotFound &&
		resp.Header.Get("Content-Type") != "application/json"
}
