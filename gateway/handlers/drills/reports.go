package drills

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

func (h *Handlers) addDrill(c echo.Context) error {
	var report api.Drill
	if err := httpx.ReadJSON(c, &report); err != nil {
		return err
	}
	switch {
	case report.Format < 1 || report.Format > api.DrillFormat:
		return httpx.BadRequest("the report has format %d, and this gateway takes 1 to %d; use the same release of skerry",
			report.Format, api.DrillFormat)
	case report.Name == "" || report.Began.IsZero():
		return httpx.BadRequest("name and began are required")
	}
	report.Problem = ""
	drill, err := directorypb.NewDrill(report)
	if err != nil {
		return httpx.BadRequest("%v", err)
	}
	auth.AuditOf(c).Target = drill.Id
	change := &directorypb.Change{Kind: &directorypb.Change_AddDrill{AddDrill: drill}}
	if err := calls.Change(c, h.Directory, change); err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, describeDrill(drill))
}

func describeDrill(drill *directorypb.Drill) api.Drill {
	report, err := drill.Open()
	if err != nil {
		return api.Drill{Format: report.Format, ID: drill.Id, Problem: err.Error()}
	}
	return report
}

// listDrills gives the latest first.
func (h *Handlers) listDrills(c echo.Context) error {
	list := []api.Drill{}
	for _, drill := range slices.Backward(h.Directory.Current().Drills) {
		report := describeDrill(drill)
		report.Checks = nil
		report.Timeline = nil
		report.Canaries = nil
		report.Load = nil
		list = append(list, report)
	}
	return c.JSON(http.StatusOK, list)
}

func (h *Handlers) getDrill(c echo.Context) error {
	for _, drill := range h.Directory.Current().Drills {
		if drill.Id == c.Param("id") {
			return c.JSON(http.StatusOK, describeDrill(drill))
		}
	}
	return api.Errorf(http.StatusNotFound, "there is no report %.80q; only the latest %d are kept",
		c.Param("id"), directorypb.MaxDrills)
}
