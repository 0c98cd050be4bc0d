package templates

import (
	"net/http"

	"github.com/labstack/echo/v4"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

const maxCancelsAtOnce = 32

// cancelBuilds only changes the directory. The region's leader then tells the builds' node.
func (h *Handlers) cancelBuilds(c echo.Context) error {
	t, tag, err := h.findOwnTemplate(c, httpx.PathID(c))
	if err != nil {
		return err
	}
	var body api.Cancellation
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	auth.AuditOf(c).Target = t.Name
	builds := t.Unfinished()
	switch only := t.Build(body.BuildID); {
	case tag != "":
		return httpx.BadRequest("this cancels a template's builds whatever their tags; leave the tag out, or name a build")
	case body.BuildID == "" && len(builds) == 0:
		return api.Errorf(http.StatusConflict, "template %s has no build that is queued or running", t.Name)
	case body.BuildID == "":
	case only == nil:
		return api.Errorf(http.StatusNotFound, "template %s has no build %.80q", t.Name, body.BuildID)
	case only.Outcome != nil:
		return api.Errorf(http.StatusConflict, "build %s has ended already", only.Id)
	default:
		builds = []*directorypb.Build{only}
	}

	ctx := c.Request().Context()
	var cancelled api.CancelledBuilds
	var group errgroup.Group
	group.SetLimit(maxCancelsAtOnce)
	for _, b := range builds {
		cancelled.BuildIDs = append(cancelled.BuildIDs, b.Id)
		group.Go(func() error {
			if b.State == directorypb.Build_STATE_WAITING {
				// It may have been started since, so it is also finished below.
				if err := h.withdraw(ctx, t.OwnTemplate, b); err != nil {
					return err
				}
			}
			if h.Directory.Templates().Get(t.Tenant, t.Name).Build(b.Id) == nil {
				return nil
			}
			finish := &directorypb.TemplateChange_Finish{Finish: &directorypb.Outcome{Failure: "the build was cancelled"}}
			return h.apply(ctx, t.OwnTemplate, &directorypb.TemplateChange{BuildId: b.Id, Kind: finish})
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, cancelled)
}
