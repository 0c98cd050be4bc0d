package templates

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
)

func (h *Handlers) startBuild(c echo.Context) error {
	t, b, err := h.findBuild(c)
	if err != nil {
		return err
	}
	auth.AuditOf(c).Target = t.Name
	if b.State == directorypb.Build_STATE_BUILDING { // a repeat
		return c.JSON(http.StatusAccepted, struct{}{})
	}
	if b.State != directorypb.Build_STATE_WAITING {
		return api.Errorf(http.StatusConflict, "the build has ended; request another")
	}
	err = h.readAndSubmit(c, t.OwnTemplate, b)
	// After any other error the build goes on waiting, since E2B's SDKs send the recipe again.
	if refusal, ok := errors.AsType[*api.Error](err); ok && isFinal(refusal) {
		// The refusal matters more than a failure of this, which the region makes up for in some hours.
		_ = h.withdraw(context.WithoutCancel(c.Request().Context()), t.OwnTemplate, b)
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusAccepted, struct{}{})
}

func isFinal(refusal *api.Error) bool {
	return refusal.Code != http.StatusServiceUnavailable && refusal.Code != http.StatusTooManyRequests
}

func (h *Handlers) readAndSubmit(c echo.Context, t *directorypb.OwnTemplate, b *directorypb.Build) error {
	var body api.Recipe
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	recipe, start, err := h.readRecipe(c, &body, b)
	if err != nil {
		return err
	}
	return h.submit(c.Request().Context(), t, b, recipe, start)
}

// submit gives a waiting build's node the recipe, and then has the directory show the build as started.
func (h *Handlers) submit(
	ctx context.Context, t *directorypb.OwnTemplate, b *directorypb.Build, recipe *buildpb.Recipe,
	start *directorypb.Build,
) error {
	ctx, cancel := context.WithTimeout(ctx, router.CallTimeout)
	defer cancel()
	makesImage := proto.Equal(start.Spec.Image, directorypb.ImageOf(t.Tenant, b.Id))
	recipe.Context = contextOf(start, makesImage)
	if previous := t.LastReady(); previous != nil && makesImage {
		start.PreviousId = previous.Id
		recipe.PreviousInputs = previous.Outcome.GetInputs()
		recipe.PreviousPulled = previous.Outcome.GetPulled()
		recipe.PreviousImage = previous.Spec.GetImage().GetId()
	}
	data, err := proto.Marshal(recipe)
	if err != nil {
		return err
	}
	data, err = h.askBuilder(ctx, b, http.MethodPut, buildpb.RecipePath+b.Id, bytes.NewReader(data))
	if err != nil {
		return err
	}
	accepted := &buildpb.Accepted{}
	if err := proto.Unmarshal(data, accepted); err != nil {
		return err
	}
	start.Queued = accepted.Queued
	start.Joins = accepted.Joins
	if accepted.Joins != "" && makesImage {
		start.Spec.Image = directorypb.ImageOf(t.Tenant, accepted.Joins)
	}
	kind := &directorypb.TemplateChange_Start{Start: start}
	return h.apply(ctx, t, &directorypb.TemplateChange{BuildId: b.Id, Kind: kind})
}

// contextOf returns what tells two builds apart whose recipes are the same.
func contextOf(start *directorypb.Build, makesImage bool) []byte {
	start = proto.CloneOf(start)
	if makesImage { // which is named after the build
		start.Spec.Image = nil
	}
	text, _ := proto.MarshalOptions{Deterministic: true}.Marshal(start) // it has only IDs for text
	sum := sha256.Sum256(text)
	return sum[:]
}

// withdraw takes back a build that has not been started, so that nothing is left of it.
func (h *Handlers) withdraw(ctx context.Context, t *directorypb.OwnTemplate, b *directorypb.Build) error {
	kind := &directorypb.TemplateChange_Withdraw{Withdraw: true}
	return h.apply(ctx, t, &directorypb.TemplateChange{BuildId: b.Id, Kind: kind})
}

// apply reads only the template's tenant and name.
func (h *Handlers) apply(ctx context.Context, t *directorypb.OwnTemplate, change *directorypb.TemplateChange) error {
	change.Tenant = t.Tenant
	change.Name = t.Name
	change.Limits = directorypb.NewTemplateLimits()
	change.NowUnixMs = time.Now().UnixMilli()
	return calls.Apply(ctx, h.Directory, &directorypb.Change{Kind: &directorypb.Change_Template{Template: change}})
}
