package httpx

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

// Distrust keeps a browser from running what a guest sends as a page of ours.
func Distrust(w http.ResponseWriter) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox")
}

// AddMissing names regions whose part the reply lacks.
func AddMissing(c echo.Context, regions ...string) {
	header := c.Response().Header()
	for _, region := range regions {
		list := header.Get(api.HeaderMissingRegions) + "," + region
		header.Set(api.HeaderMissingRegions, strings.TrimPrefix(list, ","))
	}
}

// ShowStoredBytes tells how much a pause or a snapshot has added to the store.
func ShowStoredBytes(c echo.Context, saved *nodepb.Saved) {
	c.Response().Header().Set(api.HeaderStoredBytes, strconv.FormatInt(saved.GetAddedBytes(), 10))
}
