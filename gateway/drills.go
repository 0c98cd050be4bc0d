package gateway

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// Drills' reports are in the directory, so every gateway has them, also while it is cut off.

func (g *gateway) addDrill(c echo.Context) error {
	var report api.Drill
	if err := readJSON(c, &report); err != nil {
		return err
	}
	switch {
	case report.Format < 1 || report.Format > api.DrillFormat:
		return badRequest("the report has format %d, and this gateway takes 1 to %d; use the same release of skerry", report.Format, api.DrillFormat)
	case report.Name == "" || report.Began.IsZero():
		return badRequest("name and began are required")
	}
	report.Problem = ""
	drill, err := directorypb.NewDrill(report)
	if err != nil {
		return badRequest("%v", err)
	}
	auditOf(c).Target = drill.Id
	if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_AddDrill{AddDrill: drill}}); err != nil {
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
func (g *gateway) listDrills(c echo.Context) error {
	list := []api.Drill{}
	for _, drill := range slices.Backward(g.directory.Current().Drills) {
		report := describeDrill(drill)
		report.Checks, report.Timeline, report.Canaries, report.Load = nil, nil, nil, nil
		list = append(list, report)
	}
	return c.JSON(http.StatusOK, list)
}

func (g *gateway) getDrill(c echo.Context) error {
	for _, drill := range g.directory.Current().Drills {
		if drill.Id == c.Param("id") {
			return c.JSON(http.StatusOK, describeDrill(drill))
		}
	}
	return api.Errorf(http.StatusNotFound, "there is no report %.80q; only the latest %d are kept", c.Param("id"), directorypb.MaxDrills)
}
