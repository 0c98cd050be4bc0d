package templates

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

const maxTagsAtOnce = 32

// readTags returns them in lower case, in order, and each once.
func readTags(given []string) (tags []string, _ error) {
	if len(given) == 0 || len(given) > maxTagsAtOnce {
		return nil, httpx.BadRequest("tags must have 1 to %d entries", maxTagsAtOnce)
	}
	for _, tag := range given {
		tag = strings.ToLower(tag)
		// A build's ID can stand where a tag does.
		looksLikeID := uuid.Validate(tag) == nil && strings.Contains(tag, "-")
		if !httpx.PlainName.MatchString(tag) || looksLikeID {
			return nil, httpx.BadRequest(
				"the tag %.80q must be 1 to 128 letters, digits and ._- that do not start with a dot or a hyphen, and not a UUID",
				tag)
		}
		tags = append(tags, tag)
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

func (h *Handlers) listTags(c echo.Context) error {
	t, _, err := h.Catalog.Template(c, httpx.PathID(c))
	if err != nil {
		return err
	}
	tags := []api.Tag{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		tags = append(tags, api.Tag{
			Tag:       name,
			BuildID:   t.Tags[name].BuildId,
			CreatedAt: describe.Time(t.Tags[name].CreatedUnixMs),
		})
	}
	return c.JSON(http.StatusOK, tags)
}

func (h *Handlers) assignTags(c echo.Context) error {
	var body api.NewTags
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	tags, err := readTags(body.Tags)
	if err != nil {
		return err
	}
	t, tag, err := h.findOwnTemplate(c, body.Target)
	if err != nil {
		return err
	}
	b, err := t.Ready(tag)
	if err != nil {
		return err
	}
	change := &directorypb.TemplateChange{
		BuildId: b.Id,
		Kind:    &directorypb.TemplateChange_Tag{Tag: &directorypb.Tags{Tags: tags}},
	}
	if err := h.changeTemplate(c, t.Name, change); err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, api.AssignedTags{BuildID: b.Id, Tags: tags})
}

func (h *Handlers) removeTags(c echo.Context) error {
	var body api.RemovedTags
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	tags, err := readTags(body.Tags)
	if err != nil {
		return err
	}
	t, _, err := h.findOwnTemplate(c, body.Name)
	if err != nil {
		return err
	}
	if slices.Contains(tags, directorypb.DefaultTag) {
		return httpx.BadRequest("the tag %s cannot be removed; give it to another build, or delete the template",
			directorypb.DefaultTag)
	}
	change := &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Untag{Untag: &directorypb.Tags{Tags: tags}}}
	if err := h.changeTemplate(c, t.Name, change); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}
