package templates

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/dockerfile"
)

const (
	// maxSecretBytes bounds a build's secrets together.
	maxSecretBytes = 128 << 10
	// maxTemplates bounds those that one Dockerfile reads from, since the directory lists them.
	maxTemplates = 16
)

// readDockerfile is readRecipe's part for a Dockerfile.
func (h *Handlers) readDockerfile(
	c echo.Context, body *api.Recipe, recipe *buildpb.Recipe, start *directorypb.Build,
) error {
	given := body.Dockerfile
	if body.FromImage+body.FromTemplate+body.FromArchive != "" || len(body.Steps) > 0 {
		return httpx.BadRequest("a build with a dockerfile takes no steps, fromImage, fromTemplate or fromArchive")
	}
	if err := checkDockerfile(given); err != nil {
		return httpx.BadRequest("%v", err)
	}
	recipe.Steps = []*buildpb.Step{{Type: buildpb.StepDockerfile, Force: body.Force}}
	recipe.Dockerfile = &buildpb.Dockerfile{
		Text: given.Text, Target: given.Target, Args: given.Args, Files: given.Files, Secrets: given.Secrets,
		Templates: map[string][]byte{},
	}
	r := &references{Handlers: h, c: c, templates: map[string]*directorypb.MachineSpec{}, registries: map[string]bool{}}
	options := dockerfile.Options{Target: given.Target, Args: given.Args}
	if err := dockerfile.ForEachArchitecture(given.Text, options, r.read); err != nil {
		return httpx.BadRequest("the Dockerfile: %v", err)
	}
	if r.origin != nil {
		startFrom(start, r.origin)
	}
	for _, reference := range slices.Sorted(maps.Keys(r.templates)) {
		spec := r.templates[reference]
		recipe.Dockerfile.Templates[reference], _ = proto.Marshal(spec) // it has been through protobuf before
		if spec.Image != nil && spec.Image.Id != start.Base.GetId() {
			start.Sources = append(start.Sources, spec.Image)
		}
	}
	if body.FromImageRegistry == nil {
		return nil
	}
	registry, err := r.registryForCredentials(given.Registry)
	if err != nil || registry == "" {
		return err
	}
	recipe.Dockerfile.Registry = registry
	return readCredentials(body.FromImageRegistry, recipe)
}

func checkDockerfile(given *api.Dockerfile) error {
	for _, hash := range given.Files {
		if err := buildpb.CheckHash(hash); err != nil {
			return err
		}
	}
	for name, value := range given.Args {
		if strings.Contains(name+value, "\x00") {
			return fmt.Errorf("the argument %.80q cannot hold a NUL", name)
		}
	}
	size := 0
	for id, secret := range given.Secrets {
		size += len(id) + len(secret)
	}
	if size > maxSecretBytes {
		return fmt.Errorf("a build's secrets may have at most %d KiB together", maxSecretBytes>>10)
	}
	return nil
}

// references are the images and templates that a Dockerfile needs.
type references struct {
	*Handlers
	c          echo.Context
	templates  map[string]*directorypb.MachineSpec
	registries map[string]bool
	// origin is nil unless the target is built on a template.
	origin *directorypb.MachineSpec
}

func (r *references) read(file *dockerfile.File) error {
	for _, stage := range file.Stages {
		uses, err := file.Uses(stage)
		if err != nil {
			return err
		}
		for _, use := range uses {
			if err := r.add(use.Reference); err != nil {
				return fmt.Errorf("line %d: %w", use.Line, err)
			}
		}
	}
	r.origin = r.templates[file.Origin()]
	return nil
}

func (r *references) add(reference string) error {
	if reference == "" || r.templates[reference] != nil {
		return nil
	}
	if template := templateFor(reference); template != "" {
		if len(r.templates) == maxTemplates {
			return fmt.Errorf("a Dockerfile may read from at most %d templates", maxTemplates)
		}
		spec, err := r.specOf(r.c, template)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			return errors.New(refusal.Message)
		}
		if err == nil {
			r.templates[reference] = spec
		}
		return err
	}
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return fmt.Errorf("%.200q is no stage, and no reference such as python:3.13 or HOST/NAME@sha256:DIGEST", reference)
	}
	r.registries[parsed.Context().RegistryStr()] = true
	return nil
}

// registryForCredentials never lets a password go to two. Beside one other registry, Docker Hub is
// taken to be there for public images. It returns "" if there is no registry.
func (r *references) registryForCredentials(given string) (string, error) {
	if given != "" {
		registry, err := name.NewRegistry(given)
		if err != nil {
			return "", httpx.BadRequest("the registry %.100q is not a host", given)
		}
		return registry.RegistryStr(), nil
	}
	if len(r.registries) > 1 {
		delete(r.registries, name.DefaultRegistry)
	}
	hosts := slices.Sorted(maps.Keys(r.registries))
	if len(hosts) > 1 {
		return "", httpx.BadRequest("say with --registry which of these the credentials are for: %.500s",
			strings.Join(hosts, ", "))
	}
	return strings.Join(hosts, ""), nil
}
