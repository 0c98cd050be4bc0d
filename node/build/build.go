package build

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

// A build is one run of a recipe.
type build struct {
	*Builder
	id      string
	recipe  *buildpb.Recipe
	log     *log
	ctx     context.Context
	cancel  context.CancelCauseFunc
	outcome *directorypb.Outcome

	requestMu sync.Mutex
	request   *nodepb.RunBuild  // the leader's latest
	sandbox   *sandbox          // nil until a step is not in the cache
	pulled    map[string]string // images' digests, by their references

	stage    *stage            // the one that steps change
	args     map[string]string // variables that only steps see
	forced   bool
	cleanups []func()
}

// setRequest also passes a change of the tenant's ceiling on to the sandbox.
func (j *build) setRequest(request *nodepb.RunBuild) (isFirst bool) {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	old := j.request
	j.request = request
	if j.sandbox != nil && request.Built.EgressConfig.GetDigest() != old.Built.EgressConfig.GetDigest() {
		_ = j.sandbox.OpenFor(request.Built) // after an error it is shut
	}
	return old == nil
}

func (j *build) currentRequest() *nodepb.RunBuild {
	j.requestMu.Lock()
	defer j.requestMu.Unlock()
	return j.request
}

func (j *build) run() error {
	defer func() {
		j.endSandbox()
		for _, cleanup := range slices.Backward(j.cleanups) {
			cleanup()
		}
		j.stage = nil
		j.cleanups = nil
	}()
	began := time.Now()
	built := j.currentRequest().Built
	// A template that differs from its base only in size has the same image.
	if image := built.Template.Spec.GetImage(); proto.Equal(image, directorypb.ImageOf(built.Tenant, j.id)) {
		if err := j.makeImageIfChanged(image); err != nil {
			j.cfg.Pool.DropImages([]string{image.Id})
			j.cfg.Archive.Drop(image.Id)
			return err
		}
	} else if err := j.prepare(); err != nil {
		return err
	}
	j.log.note(levelInfo, "Build finished in %s", time.Since(began).Round(100*time.Millisecond))
	return nil
}

func (j *build) makeImage(image *directorypb.Image) error {
	j.log.enter(buildpb.PhaseBase)
	makeStage := j.takeSteps
	if j.recipe.Dockerfile != nil {
		makeStage = j.buildDockerfile
	}
	if err := makeStage(); err != nil {
		return err
	}
	if err := j.stage.finalize(j.log); err != nil {
		return err
	}
	if err := j.stage.image.Finish(j.ctx, image); err != nil {
		return err
	}
	if err := j.prepare(); err != nil {
		return err
	}
	j.log.note(levelInfo, "Storing the image")
	return j.stage.image.Store(j.ctx, image, j.outcome)
}

func (j *build) prepare() error {
	j.log.enter(buildpb.PhaseFinalize)
	j.log.note(levelInfo, "Starting the template")
	if j.stage != nil && j.stage.settings.StartCommand != "" {
		j.log.note(levelInfo, "Running the start command: %s", j.stage.settings.StartCommand)
	}
	return j.cfg.Pool.Prepare(j.ctx, j.currentRequest().Built, j.log)
}

// own closes an image when the build ends.
func (j *build) own(m *image) *image {
	j.cleanups = append(j.cleanups, m.Close)
	return m
}
