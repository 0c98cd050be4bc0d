package templates

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
)

const maxSteps = 256

// stockImages are E2B's own, which its SDKs start from by default. Ours stand in for them.
var stockImages = map[string]string{"e2bdev/base": api.TemplateBase, "e2bdev/code-interpreter": api.TemplateInterpreter}

// readRecipe returns what the node is to know, and what the directory is.
func (h *Handlers) readRecipe(
	c echo.Context, body *api.Recipe, b *directorypb.Build,
) (*buildpb.Recipe, *directorypb.Build, error) {
	recipe := &buildpb.Recipe{Tenant: auth.TenantOf(c), StartCommand: body.StartCmd, ReadyCommand: body.ReadyCmd}
	start := &directorypb.Build{Spec: proto.CloneOf(b.Spec)}
	start.Spec.Image = directorypb.ImageOf(recipe.Tenant, b.Id)
	if len(body.Steps) > maxSteps {
		return nil, nil, httpx.BadRequest("a build has at most %d steps", maxSteps)
	}
	if strings.Contains(body.StartCmd+body.ReadyCmd, "\x00") {
		return nil, nil, httpx.BadRequest("startCmd and readyCmd cannot hold a NUL")
	}
	if body.Dockerfile != nil {
		return recipe, start, h.readDockerfile(c, body, recipe, start)
	}
	recipe.ImageDefaults = body.ImageDefaults
	for i, s := range body.Steps {
		step := &buildpb.Step{
			Type:      strings.ToUpper(s.Type),
			Args:      s.Args,
			FilesHash: s.FilesHash,
			Force:     s.Force || body.Force,
			Quoted:    s.Quoted,
		}
		if err := step.Validate(); err != nil {
			return nil, nil, httpx.BadRequest("step %d: %v", i+1, err)
		}
		recipe.Steps = append(recipe.Steps, step)
	}

	baseName, err := readSource(body, recipe)
	if err != nil || baseName == "" {
		return recipe, start, err
	}
	base, err := h.specOf(c, baseName)
	if err != nil {
		return nil, nil, err
	}
	startFrom(start, base)
	if len(body.Steps) == 0 && body.StartCmd+body.ReadyCmd == "" {
		start.Spec.Image = start.Base
	}
	return recipe, start, nil
}

// specOf returns the spec of the build that a template's name stands for.
func (h *Handlers) specOf(c echo.Context, template string) (*directorypb.MachineSpec, error) {
	t, tag, err := h.Catalog.Template(c, template)
	if err != nil {
		return nil, err
	}
	ready, err := t.Ready(tag)
	if ready.GetSpec().IsIsolate() {
		return nil, httpx.BadRequest("%s; to start isolates with your own files and variables, snapshot one",
			api.NotInIsolate("image to build on"))
	}
	return ready.GetSpec(), err
}

// startFrom gives a build what it takes from its base.
func startFrom(start *directorypb.Build, base *directorypb.MachineSpec) {
	start.Base = base.Image
	start.Spec.PreloadInterpreter = base.PreloadInterpreter
	start.Spec.ExtraImage = base.ExtraImage
}

// templateFor returns the template that an image's reference stands for, or "" if it is a registry's.
func templateFor(reference string) string {
	if named, ok := strings.CutPrefix(reference, api.TemplateImagePrefix); ok {
		return cmp.Or(named, reference)
	}
	return stockImages[strings.TrimSuffix(reference, ":latest")]
}

// readSource returns the template that a build starts from, or else tells recipe its image.
func readSource(body *api.Recipe, recipe *buildpb.Recipe) (template string, _ error) {
	sources := slices.DeleteFunc([]string{body.FromImage, body.FromTemplate, body.FromArchive}, func(s string) bool {
		return s == ""
	})
	if len(sources) != 1 {
		return "", httpx.BadRequest("a build starts from exactly one of fromImage, fromTemplate and fromArchive")
	}
	template = cmp.Or(body.FromTemplate, templateFor(body.FromImage))
	switch {
	case template != "":
		return template, nil
	case body.FromArchive != "":
		recipe.Archive = body.FromArchive
		if buildpb.CheckHash(recipe.Archive) != nil {
			return "", httpx.BadRequest("fromArchive must be the hash of an upload")
		}
		return "", nil
	}
	if _, err := name.ParseReference(body.FromImage); err != nil {
		return "", httpx.BadRequest("fromImage %.200q is not a reference such as python:3.13 or HOST/NAME@sha256:DIGEST",
			body.FromImage)
	}
	recipe.Image = body.FromImage
	return "", readCredentials(body.FromImageRegistry, recipe)
}

// readCredentials takes nil for none.
func readCredentials(r *api.Registry, recipe *buildpb.Recipe) error {
	switch {
	case r == nil:
	case r.Type == "registry":
		recipe.Username = r.Username
		recipe.Password = r.Password
	case r.Type == "gcp":
		recipe.Username = "_json_key"
		recipe.Password = r.ServiceAccountJSON
	case r.Type == "aws":
		return httpx.Unsupported(
			"AWS keys for a registry; give the username AWS, and the password from `aws ecr get-login-password`")
	default:
		return httpx.BadRequest("fromImageRegistry.type must be registry or gcp")
	}
	return nil
}
