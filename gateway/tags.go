package gateway

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

const maxTagsAtOnce = 32

// readTags returns them in lower case, in order, and each once.
func readTags(given []string) (tags []string, _ error) {
	if len(given) == 0 || len(given) > maxTagsAtOnce {
		return nil, badRequest("tags must have 1 to %d entries", maxTagsAtOnce)
	}
	for _, tag := range given {
		// A build's ID can stand where a tag does.
		tag = strings.ToLower(tag)
		if !plainName.MatchString(tag) || uuid.Validate(tag) == nil && strings.Contains(tag, "-") {
			return nil, badRequest("the tag %.80q must be 1 to 128 letters, digits and ._- that do not start with a dot or a hyphen, and not a UUID", tag)
		}
		tags = append(tags, tag)
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

func (g *gateway) listTags(c echo.Context) error {
	t, _, err := g.findTemplate(c, pathID(c))
	if err != nil {
		return err
	}
	tags := []api.Tag{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		tags = append(tags, api.Tag{Tag: name, BuildID: t.Tags[name].BuildId, CreatedAt: timeOf(t.Tags[name].CreatedUnixMs)})
	}
	return c.JSON(http.StatusOK, tags)
}

func (g *gateway) assignTags(c echo.Context) error {
	var body api.NewTags
	if err := readJSON(c, &body); err != nil {
		return err
	}
	tags, err := readTags(body.Tags)
	if err != nil {
		return err
	}
	t, tag, err := g.findOwnTemplate(c, body.Target)
	if err != nil {
		return err
	}
	b, err := t.ready(tag)
	if err != nil {
		return err
	}
	if err := g.changeTemplate(c, t.Name, &directorypb.TemplateChange{BuildId: b.Id, Kind: &directorypb.TemplateChange_Tag{Tag: &directorypb.Tags{Tags: tags}}}); err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, api.AssignedTags{BuildID: b.Id, Tags: tags})
}

func (g *gateway) removeTags(c echo.Context) error {
	var body api.RemovedTags
	if err := readJSON(c, &body); err != nil {
		return err
	}
	tags, err := readTags(body.Tags)
	if err != nil {
		return err
	}
	t, _, err := g.findOwnTemplate(c, body.Name)
	if err != nil {
		return err
	}
	if slices.Contains(tags, directorypb.DefaultTag) {
		return badRequest("the tag %s cannot be removed; give it to another build, or delete the template", directorypb.DefaultTag)
	}
	if err := g.changeTemplate(c, t.Name, &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Untag{Untag: &directorypb.Tags{Tags: tags}}}); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}
